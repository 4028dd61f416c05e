"""The `surrogate-uq` command."""
