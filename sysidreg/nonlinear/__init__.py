"""Nonlinear models built from regularized FIR parts."""
