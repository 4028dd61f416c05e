"""The Gaussian process on values and derivatives."""
