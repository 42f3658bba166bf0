"""Nonparametric estimates of frequency responses."""
