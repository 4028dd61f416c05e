import numpy as np
import pandas as pd
import pytest

import surrogate_uq as suq
from experiments.benchmarks.scoring import our_scores
from experiments.deep.common import collapsed
from experiments.deep.regression import TRUTH, draw_data
from problems.step import STEP
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import to_html
from surrogate_uq.testing.contract import ModelContract, design, rmse, smooth


class TestContract(ModelContract):
    def make(self):
        return collapsed(1, n_inducing=16, n_starts=2, max_iter=100)

    def make_quick(self):
        return collapsed(1, n_inducing=8, n_starts=1, max_iter=30)

    def test_no_cliff_at_800_rows(self, points, monkeypatch):
        monkeypatch.setattr(self, "make_quick", self.make)  # the quick one is far from converged
        super().test_no_cliff_at_800_rows(points)


@pytest.fixture(scope="module")
def step():
    split, model = STEP.split(1), collapsed(2)
    return model, split, our_scores(model, split)["crps"]


def test_hidden_layers_resolve_a_step(step):
    _, split, crps = step
    assert crps < min(0.029, our_scores(collapsed(0), split)["crps"] / 2)


def test_free_hidden_noise_makes_the_jump_bimodal():
    model = collapsed(2, n_inducing=15, n_starts=1, free_hidden_noise=True).fit(*STEP.runs(seed=1))
    grid = np.linspace(-0.2, 0.2, 41)[:, None]
    middle = grid[np.abs(model.predict(grid) - 0.5).argmin()]
    low, centre, high = model.posterior(np.tile(middle, (3, 1))).log_prob([0.0, 0.5, 1.0])
    assert centre < min(low, high) - 0.5


def test_every_layer_has_intervals_and_a_place_in_the_report(step):
    model = step[0]
    kinds = ("weight", "signal_std", "noise_std")
    layers = ("layer1.", "layer2.", "")
    assert set(model.hyperparameters_) == {layer + kind for layer in layers for kind in kinds}
    assert model.hyperparameters_["weight"].labels == ("x0", "layer2.h0")
    assert model.stop_reason_ in ("objective_stalled", "state_stalled", "iteration_limit")
    assert "Training stopped after" in to_html(describe(model))


def test_intervals_cover_the_true_hyperparameters():
    covered = []
    for seed in range(8):
        found = collapsed(0, n_inducing=25, n_starts=1).fit(*draw_data(60, seed)[:2])
        ends = [np.ravel(found.hyperparameters_[name].interval()) for name in TRUTH]
        covered.append([a < true < b for (a, b), true in zip(ends, TRUTH.values(), strict=True)])
    assert np.sum(covered, 0).min() >= 6


def test_each_output_has_its_own_noise():
    X, noise = design(80), np.array([0.01, 0.2])
    Y = smooth(X)[:, None] + noise * np.random.default_rng(0).standard_normal((80, 2))
    model = collapsed(0, n_inducing=20).fit(X, pd.DataFrame(Y, columns=["a", "b"]))
    found = [model.hyperparameters_[f"{name}.noise_std"].value for name in "ab"]
    np.testing.assert_allclose(found, noise, rtol=0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "cg", "n_starts": 1},
        {"connect_inputs": False, "pretrain": True, "n_starts": 2},
    ],
)
def test_other_ways_to_train(options):
    X, new = design(50), design(30, seed=1)
    model = collapsed(1, n_inducing=15, max_iter=120, **options).fit(X, smooth(X))
    assert rmse(model.predict(new), smooth(new)) < 0.08


def test_row_order_does_not_matter():
    X = design(20)
    first, second = (collapsed(1, max_iter=20).fit(rows, smooth(rows)) for rows in (X, X[::-1]))
    np.testing.assert_allclose(first.predict(X + 0.1), second.predict(X + 0.1), atol=1e-6)
    assert (first.stop_reason_, first.n_iter_) == ("iteration_limit", 20)


@pytest.mark.parametrize(
    "option",
    [{"hidden_layers": -1}, {"n_inducing": 5000}, {"optimizer": "adam"}, {"pretrain": "yes"}],
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        suq.DeepGP(inference="collapsed", **option).fit(design(5), np.arange(5.0))
