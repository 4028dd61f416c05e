"""The sparse Gaussian process, on inducing points."""
