"""Analyses. Each uses only posteriors and sample paths, so each works on every model."""
