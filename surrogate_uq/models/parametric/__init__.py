"""Functions of named parameters, fitted by least squares or Bayesian regression."""
