"""The Bayesian Gaussian process latent variable model."""
