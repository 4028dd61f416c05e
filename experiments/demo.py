"""The main job on Kraichnan-Orszag runs: fit, report, then predict across the bifurcation."""

import numpy as np

from experiments.main_job import command, study_problem, write_table
from problems.kraichnan_orszag import KRAICHNAN_ORSZAG

if __name__ == "__main__":
    folder = study_problem(KRAICHNAN_ORSZAG, "demo")
    new = np.column_stack([[-0.8, -0.2, -0.01, 0.01, 0.2, 0.8, 1.5], np.full(7, 0.3)])
    write_table(folder / "new.csv", list(KRAICHNAN_ORSZAG.inputs), new)
    command("predict", folder / "study.h5", folder / "new.csv")
    print("\nThe simulator gives", KRAICHNAN_ORSZAG.simulate(new).round(3))
    print("Beside xi1 = 0 it has a spike narrower than the gaps between the runs, which a")
    print("surrogate can miss, error bars and all. The last row lies outside the runs.")
    print(f"\nOpen {folder / 'report.html'} in a browser.")
