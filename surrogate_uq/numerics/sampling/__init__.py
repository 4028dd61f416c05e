"""Markov chain and sequential Monte Carlo samplers, and their diagnostics."""
