"""Hammerstein-Wiener models."""
