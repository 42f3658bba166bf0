"""ARX, OE, ARMAX and Box-Jenkins models."""
