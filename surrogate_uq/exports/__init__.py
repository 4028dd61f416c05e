"""A fitted predictor as one traced graph, and a small writer for each target."""
