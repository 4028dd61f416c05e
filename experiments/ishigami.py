"""Sobol indices of the Ishigami function, against their analytic values."""

from experiments.main_job import study_problem
from problems.ishigami import ISHIGAMI

if __name__ == "__main__":
    study_problem(ISHIGAMI)
