"""What a record shows before any model is chosen. Estimators act on these findings, and `advice` prints them."""
