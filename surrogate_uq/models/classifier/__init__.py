"""Outputs that are one of two labels."""
