"""The contract (Surrogate, Posterior, Paths, Estimate) and the models that keep it."""
