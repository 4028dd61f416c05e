import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import surrogate_uq as suq
from problems.curves import HEATING
from surrogate_uq.analysis.calibration.measurements import Measurements
from surrogate_uq.analysis.calibration.reduction import Reduction
from surrogate_uq.io.measurements import read_noise
from surrogate_uq.io.tables import table_of


@pytest.mark.parametrize("known", [True, False])
def test_a_reduction_keeps_the_likelihood(known):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 300)
    systems = np.exp(-np.outer(rng.uniform(1, 3, 40), t))
    noise = 0.01 * (1 + known * t)
    y = rng.normal(systems[0], noise)
    found = Reduction.of(systems / 40**0.5, y, noise if known else None, 20)
    assert found.adequate and len(found.kept) < 8 and found.spare == 300 - len(found.kept)
    for system in systems[0], 0.99 * systems[0] + 0.01 * systems[1]:
        gap = found.estimate - system[found.kept]
        squares = (found.squares + gap @ np.linalg.solve(found.covariance, gap)) / (
            1 if known else 1e-4
        )
        assert squares == pytest.approx(np.sum(((y - system) / noise) ** 2), abs=1.0)


def test_the_command_agrees_with_the_simulator_on_readings_off_the_grid(command, tmp_path):
    rng, (X, y) = np.random.default_rng(0), HEATING.runs(50)
    frame = pd.DataFrame(X, columns=list(HEATING.inputs))
    model = suq.FieldSurrogate(folds=0).fit(frame, {"T": y}, coordinates={"time": HEATING.grid})
    suq.save(model, tmp_path / "model.h5")
    t, true = rng.uniform(0, 10, 2000), np.array([1.2, 1.6, 0.2])
    readings = rng.normal(HEATING.curve(true[None], t)[0], 0.1)
    pd.DataFrame({"time": t, "T": readings, "power": 1.6}).to_csv(
        tmp_path / "data.csv", index=False
    )
    line = "calibrate", tmp_path / "model.h5", tmp_path / "data.csv", "-o", tmp_path / "out"
    assert "'rate' and 'decay' needs a column" in command(*line)[2]

    entries = {"rate": (0.8, 2.0), "decay": (0.05, 0.4)}
    (tmp_path / "priors.toml").write_text(
        "".join(
            f'[{n}]\ndistribution="uniform"\nlower={a}\nupper={b}\n'
            for n, (a, b) in entries.items()
        )
    )
    status, out, err = command(*line, "--priors", tmp_path / "priors.toml", "--json")
    assert status == 0, err
    found = json.loads(out)
    fit = optimize.least_squares(
        lambda x: (HEATING.curve(np.array([[x[0], 1.6, x[1]]]), t)[0] - readings) / 0.1, true[::2]
    )
    std = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    value, width = (
        [found["parameters"][name][key] for name in entries] for key in ("value", "std")
    )
    assert (np.abs(value - fit.x) < 0.4 * std).all()
    np.testing.assert_allclose(width, std, rtol=0.2)
    assert found["noise_std"]["T"]["value"] == pytest.approx(0.1, rel=0.05)
    predicted = suq.load(tmp_path / "out/calibration.h5").predict(
        {"time": 2.0, "power": 1.6}, False
    )
    assert predicted.value[0] == pytest.approx(HEATING.curve(true[None], 2.0)[0, 0], abs=0.01)


def test_noise_is_a_number_or_a_column_for_each_output():
    table = table_of(pd.DataFrame({"sigma": [0.1, 0.2]}))
    noise = read_noise(["0.5", "i=sigma"], ["v", "i"], table)
    assert noise["v"] == 0.5 and noise["i"].tolist() == [0.1, 0.2]
    with pytest.raises(ValueError, match="for 'i' too"):
        read_noise(["v=1"], ["v", "i"], table)


def test_a_number_stands_for_the_noise_of_every_reading():
    model = suq.ExactGP("rbf", hyperparameters="map").fit([[0], [1], [2]], [0, 1, 2])
    data = Measurements.of(model, [0], {"y": [1.0, 1.1, 0.9]}, {"y": 0.5})
    assert data.noise_std.tolist() == [[0.5]] * 3
