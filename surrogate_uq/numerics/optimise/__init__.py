"""Minimising functions, and finding their roots."""
