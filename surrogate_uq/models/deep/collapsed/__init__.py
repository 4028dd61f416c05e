"""Fully Bayesian layers, trained by the partially collapsed variational bound."""
