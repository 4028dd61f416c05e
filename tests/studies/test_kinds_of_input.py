"""Studies with coded materials, and with levels that a fold lacks."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import surrogate_uq as suq

MATERIAL = np.array([1, 2, 3] * 10)
T = stats.qmc.LatinHypercube(1, rng=0).random(30)[:, 0]
RUNS = pd.DataFrame({"t": T, "material": MATERIAL, "y": np.array([12, 2, 10.75])[MATERIAL - 1] + T})


def quick():
    return suq.ExactGP("rbf", hyperparameters="map")


@pytest.mark.parametrize("declared", [[], ["material"]])
def test_coded_materials_are_not_averaged_over_codes_between_them(declared):
    model = suq.AutoSurrogate(candidates={"GP": quick()})
    study = suq.run_study(RUNS, "y", {"t": stats.uniform()}, categorical=declared, model=model)
    assert float(study.statistics["y"].mean) == pytest.approx(8.75, abs=0.02)
    suggested = pd.DataFrame(suq.suggest(study.model, study.inputs, n=2))
    assert set(suggested.iloc[:, 1]) <= {1, 2, 3}


def test_a_level_with_one_run_is_validated_with_a_wide_band():
    X = pd.DataFrame({"t": T, "alloy": ["rare", *np.array(["a", "b", "c"])[MATERIAL[1:] - 1]]})
    scores = suq.cross_validate(quick(), X, RUNS.y, folds=3)
    rare = scores.rows == 0
    assert scores.std[rare] > RUNS.y.std() and scores.std[~rare].max() < 0.1
