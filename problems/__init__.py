"""Test problems behind one interface: their inputs, a simulator or data, and reference values."""

from problems.problem import Problem, Simulated, Split

__all__ = ["Problem", "Simulated", "Split"]
