"""The deep GP whose output layer is exact, and whose hidden layers are sampled."""
