import numpy as np
import pandas as pd
import pytest

import surrogate_uq as suq
from surrogate_uq.io.runs import select_runs
from surrogate_uq.io.tables import table_of
from surrogate_uq.studies.fidelities import at_finest_level
from surrogate_uq.testing.contract import design, rmse, smooth


def fine(X):
    return 100 * smooth(X) + 20 * np.sin(25 * X[:, 0] * X[:, 1]) + 30


@pytest.fixture(scope="module")
def fitted():
    """The fine level has a ripple that 12 runs cannot resolve. One coarse run is wrong."""
    X = np.vstack([design(150), design(12, seed=1)])
    stress = np.r_[100 * smooth(X[:150]), fine(X[150:])] + 300 * (np.arange(162) == 40)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(mesh=["coarse"] * 150 + ["fine"] * 12)
    runs = select_runs(table_of(table.assign(stress=stress)), ["stress"], fidelity="mesh")
    quick = suq.AutoSurrogate(candidates={"levels": suq.MultiFidelityGP("map")})
    finest, model = at_finest_level(runs, quick)
    return runs, finest, model.fit(*finest.training_data())


def test_validation_and_predictions_are_of_the_finest_level(fitted):
    _, finest, model = fitted
    X = design(500, seed=2)
    error = rmse(model.predict(X), fine(X))
    assert len(model.validation_.rows) == 12
    assert 0.5 < model.validation_.rmse.value / error < 2
    assert model.predict(X).mean() == pytest.approx(fine(X).mean(), abs=10)  # the coarse is 30 less
    assert "150 at coarse, 12 at fine" in finest.notes[-1]


def test_an_unconverged_coarse_run_is_named_and_left_out(fitted):
    runs, finest, model = fitted
    assert f"row {runs.rows[40]}." in finest.guesses[-1].text
    assert len(model.best_.runs_.X) == 161
