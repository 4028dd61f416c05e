"""The deep Gaussian process, with a folder for each way to infer its layers."""
