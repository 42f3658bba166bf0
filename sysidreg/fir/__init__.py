"""Regularized FIR models. The path from a record to a model is in `estimation`."""
