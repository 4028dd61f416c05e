"""Sparse Bayesian polynomial chaos."""
