"""Layers trained by doubly stochastic variational inference."""
