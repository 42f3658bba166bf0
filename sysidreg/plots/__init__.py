"""Drawing from arrays and labels. This is the one package that imports matplotlib, and it does so on first use."""
