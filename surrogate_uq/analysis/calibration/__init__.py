"""Inferring a simulator's parameters from measurements."""
