"""A Gaussian process that conditions on nearest neighbours, around a global trend."""
