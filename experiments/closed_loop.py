"""A campaign on the four-branch system, and the calibration of a biased simulator."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import surrogate_uq as suq
from experiments.publish import publish
from problems import cooling
from problems.limit_states import FOUR_BRANCH
from surrogate_uq.report.describe import describe


def four_branch(folder: Path) -> None:
    """The offline loop: the campaign suggests runs, and is told their results."""
    with tempfile.TemporaryDirectory() as scratch:
        campaign = suq.Campaign(None, FOUR_BRANCH.inputs, scratch, outputs="margin", below=0)
        for size in (20, 10, 10, 10, 10, 10):
            batch = campaign.suggest(size)
            campaign.tell(batch.runs, FOUR_BRANCH.simulate(batch.X))
            outcome = campaign.outcome()
    publish(outcome, describe(outcome), folder)
    print(f"By quadrature: {FOUR_BRANCH.reference['failure_probability']!s:.8}\n")


def biased_cooling(folder: Path) -> None:
    X, y = cooling.COOLING.runs(60)
    runs = pd.DataFrame(X, columns=list(cooling.COOLING.inputs))
    model = suq.ExactGP().fit(runs, pd.Series(y, name="temperature"))
    times = np.linspace(0.5, 9.5, 15)
    measured = cooling.measure(cooling.with_heater, times, cooling.TRUE, np.random.default_rng(0))
    found = suq.calibrate(
        model, (times, measured), cooling.PRIORS, noise=cooling.NOISE, discrepancy=True
    )
    publish(found, describe(found), folder)


def main() -> None:
    four_branch(Path("out/four_branch"))
    biased_cooling(Path("out/cooling"))


if __name__ == "__main__":
    main()
