"""Measurements of this library beside its peers. Each module has a `main`."""
