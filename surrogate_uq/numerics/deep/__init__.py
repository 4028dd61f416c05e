"""The fully Bayesian sparse GP layer, and stacks of it: the deep GP and the GP-LVM."""
