"""Covariance functions, their gradients and their spectra."""
