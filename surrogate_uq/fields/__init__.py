"""Surrogates whose inputs or outputs are fields or time series."""
