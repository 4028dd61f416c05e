"""The borehole function from ten runs for each input."""

from experiments.main_job import study_problem
from problems.borehole import BOREHOLE

if __name__ == "__main__":
    study_problem(BOREHOLE)
