"""Choosing a design on a fitted model."""
