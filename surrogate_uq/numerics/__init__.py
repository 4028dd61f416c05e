"""Numerical building blocks: tensors in, tensors out."""
