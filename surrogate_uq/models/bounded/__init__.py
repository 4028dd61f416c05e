"""Models of outputs that cannot pass a bound."""
