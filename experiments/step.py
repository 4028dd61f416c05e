"""The main job on a unit step, which no stationary kernel suits."""

from experiments.main_job import study_problem
from problems.step import STEP

if __name__ == "__main__":
    study_problem(STEP)
