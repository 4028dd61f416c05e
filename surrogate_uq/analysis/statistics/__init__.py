"""Moments, quantiles, sensitivity indices and effects."""
