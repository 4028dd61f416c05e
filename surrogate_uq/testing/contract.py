"""What every regression model must do. A model's tests subclass `ModelContract`."""

import inspect
import pickle
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.stats import qmc
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import surrogate_uq as suq
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.testing.devices import NoDefaultDevice

Data = tuple[Array, Array]
_SQUARE = {"a": stats.uniform(), "b": stats.uniform()}


def smooth(X: Array) -> Array:
    return np.sin(3 * X[:, 0]) + X[:, 1] ** 2


def design(n: int, d: int = 2, seed: int = 0) -> Array:
    return qmc.LatinHypercube(d, rng=seed).random(n)


def rmse(a: Array, b: Array) -> float:
    return float(np.sqrt(np.mean((a - b) ** 2)))


def global_state() -> tuple[Any, ...]:
    return (
        torch.get_default_dtype(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        torch.random.get_rng_state().tolist(),
        pickle.dumps(np.random.get_state()),  # noqa: NPY002
        random.getstate(),
        np.geterr(),
    )


class ModelContract:
    """The pytest tests that every model passes. Subclass it as `Test...`, and define `make`.

    Most tests fit sin(3a) + b² on the unit square, from 40 runs with a little noise. Override a
    test that does not apply to your model.

    Attributes
    ----------
    tolerance
        The RMSE that the model must reach on those data.
    expected_failed_checks
        The names of scikit-learn's estimator checks that do not apply, each with the reason.

    Examples
    --------
    >>> import surrogate_uq as suq
    >>> from surrogate_uq.testing import ModelContract
    >>> class TestExactGP(ModelContract):
    ...     def make(self):
    ...         return suq.ExactGP()
    """

    tolerance = 0.1
    expected_failed_checks: dict[str, str] | None = None

    def make(self) -> Surrogate:
        """A new, unfitted model."""
        raise NotImplementedError

    def make_quick(self) -> Surrogate:
        """For tests that fit many times or on many rows, and ask little of the accuracy."""
        return self.make()

    @pytest.fixture(scope="class")
    @classmethod
    def data(cls) -> Data:
        X = design(40)
        return X, smooth(X) + 0.02 * np.random.default_rng(0).standard_normal(len(X))

    @pytest.fixture(scope="class")
    @classmethod
    def fitted(cls, data: Data) -> Surrogate:
        return cls().make().fit(*data)

    @pytest.fixture(scope="class")
    @classmethod
    def points(cls) -> Array:
        return 0.05 + 0.9 * design(20, seed=1)

    def test_passes_scikit_learn_checks(self) -> None:
        results = check_estimator(
            self.make_quick(), expected_failed_checks=self.expected_failed_checks, on_skip=None
        )
        assert sum(result["status"] == "passed" for result in results) > 30

    def test_predicts_the_function(self, fitted: Surrogate, points: Array) -> None:
        mean, std = fitted.predict(points, return_std=True)
        assert mean.shape == std.shape == (20,)
        assert rmse(mean, smooth(points)) < self.tolerance
        np.testing.assert_allclose(fitted.predict(points), mean, atol=1e-8)

    def test_posterior_is_one_distribution(self, fitted: Surrogate, points: Array) -> None:
        posterior = fitted.posterior(points)
        low, high = posterior.interval(0.9)
        np.testing.assert_allclose(posterior.cdf(low), 0.05, atol=1e-8)
        np.testing.assert_allclose(posterior.quantile(0.95), high)
        step = 1e-4 * posterior.std
        slope = (posterior.cdf(low + step) - posterior.cdf(low - step)) / (2 * step)
        np.testing.assert_allclose(np.exp(posterior.log_prob(low)), slope, rtol=1e-3)
        samples = posterior.sample(2000)
        assert samples.shape == (2000, 20)
        assert np.mean((low < samples) & (samples < high)) == pytest.approx(0.9, abs=0.03)

    def test_function_and_observation_bands_differ(self) -> None:
        X = design(80, d=1)
        y = np.sin(6 * X[:, 0]) + 0.2 * np.random.default_rng(1).standard_normal(80)
        model = self.make().fit(X, y)
        assert np.median(model.posterior(X).std) == pytest.approx(0.2, rel=0.35)
        assert np.median(model.posterior(X, noise=False).std) < 0.15

    def test_paths_match_the_posterior(self, fitted: Surrogate, points: Array) -> None:
        values, posterior = fitted.sample_paths(2048)(points), fitted.posterior(points, noise=False)
        assert values.shape == (2048, 20)
        assert np.abs((values.mean(0) - posterior.mean) / posterior.std).max() < 0.2
        np.testing.assert_allclose(values.std(0), posterior.std, rtol=0.2)

    def test_paths_are_functions(self, fitted: Surrogate, points: Array) -> None:
        paths = fitted.sample_paths(5)
        singly = np.hstack([paths(point[None]) for point in points])
        np.testing.assert_allclose(singly, paths(points), atol=1e-7)
        assert not np.allclose(fitted.sample_paths(5, random_state=7)(points), singly)

    def test_paths_are_differentiable(self, fitted: Surrogate, points: Array) -> None:
        paths, x = fitted.sample_paths(3), torch.tensor(points, requires_grad=True)
        (gradient,) = torch.autograd.grad(paths(x).sum(), x)
        shift = np.array([1e-5, 0])
        slope = (paths(points + shift) - paths(points - shift)).sum(0) / 2e-5
        np.testing.assert_allclose(gradient[:, 0], slope, rtol=1e-2, atol=1e-2)

    def test_rows_are_predicted_alike_together_and_singly(
        self, fitted: Surrogate, points: Array
    ) -> None:
        singly = np.hstack([fitted.predict(point[None], return_std=True) for point in points])
        np.testing.assert_allclose(singly, fitted.predict(points, return_std=True), atol=1e-7)
        assert (fitted.posterior(fitted.X_train_, noise=False).variance >= 0).all()

    def test_hyperparameters_are_estimates(self, fitted: Surrogate) -> None:
        assert fitted.hyperparameters_
        for estimate in fitted.hyperparameters_.values():
            low, high = estimate.interval(0.95)
            assert np.isfinite([low, estimate.value, high]).all()
            assert np.all(low <= high)

    def test_units_and_offsets_do_not_matter(
        self, data: Data, fitted: Surrogate, points: Array
    ) -> None:
        scale, offset = np.array([1e10, 1e-7]), np.array([-3e10, 2e-6])
        other = self.make().fit(data[0] * scale + offset, 1e-6 * data[1] + 1e-4)
        mean, std = other.predict(points * scale + offset, return_std=True)
        np.testing.assert_allclose((mean - 1e-4) / 1e-6, fitted.predict(points), atol=1e-5)
        np.testing.assert_allclose(std / 1e-6, fitted.posterior(points).std, rtol=1e-3)

    def test_row_order_does_not_matter(self, data: Data, fitted: Surrogate, points: Array) -> None:
        order = np.random.default_rng(6).permutation(40)
        other = self.make().fit(data[0][order], data[1][order])
        found, expected = (m.predict(points, return_std=True) for m in (other, fitted))
        np.testing.assert_allclose(found, expected, atol=1e-5)

    def test_integers_float32_tensors_and_frames_agree(self) -> None:
        X = (100 * design(15)).astype(np.int64)
        y = (100 * smooth(X / 100)).astype(np.int64)
        expected = self.make_quick().fit(X.astype(float), y.astype(float)).predict(X + 1)
        for convert in (np.asarray, lambda a: torch.tensor(a, dtype=torch.float32)):
            model = self.make_quick().fit(convert(X), convert(y))
            np.testing.assert_allclose(model.predict(convert(X + 1)), expected, atol=1e-6)
        frame = pd.DataFrame(X, columns=["a", "b"])
        model = self.make_quick().fit(frame, pd.Series(y, name="lift"))
        shuffled = (frame + 1).assign(note="text")[["note", "b", "a"]]
        np.testing.assert_allclose(model.predict(shuffled), expected, atol=1e-6)
        assert (model.input_names_, model.output_names_) == (("a", "b"), ("lift",))
        with pytest.raises(ValueError, match="lacks the columns"):
            model.predict(frame[["a"]])

    def test_outputs_of_very_different_scale(self, data: Data, points: Array) -> None:
        def both(X: Array) -> Array:
            return np.c_[1e6 * smooth(X), np.full(len(X), 4.0), 1e-6 * X.sum(1) ** 2]

        noise = 0.02 * np.random.default_rng(2).standard_normal((40, 3)) * [1e6, 0, 1e-6]
        model = self.make().fit(data[0], both(data[0]) + noise)
        posterior = model.posterior(points, noise=False)
        error = (posterior.mean - both(points)) / [1e6, 1, 1e-6]
        assert np.sqrt(np.mean(error**2, 0)).max() < 2 * self.tolerance
        values = model.sample_paths(2048)(points)
        assert values.shape == (2048, 20, 3)
        np.testing.assert_allclose(values.std(0), posterior.std, rtol=0.25)

    def test_nearly_coincident_points(self, points: Array) -> None:
        X = design(40)
        X[:10] = X[0] + 1e-9 * design(10, seed=3)
        mean, std = self.make().fit(X, smooth(X)).predict(points, return_std=True)
        assert rmse(mean, smooth(points)) < 1.5 * self.tolerance
        assert np.isfinite(std).all()

    def test_five_points(self, points: Array) -> None:
        X = design(5)
        mean, std = self.make().fit(X, smooth(X)).predict(points, return_std=True)
        assert np.mean(np.abs(mean - smooth(points)) < 3 * std) > 0.7

    def test_equal_repeats_do_no_harm(self, data: Data, fitted: Surrogate, points: Array) -> None:
        model = self.make().fit(np.tile(data[0], (2, 1)), np.tile(data[1], 2))
        assert rmse(model.predict(points), smooth(points)) < self.tolerance
        ratio = model.posterior(points).std / fitted.posterior(points).std
        assert 0.6 < np.median(ratio) < 1.5

    def test_unequal_repeats_inform_the_noise(self) -> None:
        X = np.repeat(design(12), 5, 0)
        y = smooth(X) + 0.1 * np.random.default_rng(3).standard_normal(60)
        assert np.median(self.make().fit(X, y).posterior(X).std) == pytest.approx(0.11, rel=0.4)

    @pytest.mark.parametrize("rows", [1, 12])
    def test_constant_output(self, rows: int, points: Array) -> None:
        model = self.make().fit(design(rows), np.full(rows, 0.3))
        posterior = model.posterior(points)
        np.testing.assert_allclose([posterior.mean, *posterior.interval()], 0.3)
        np.testing.assert_allclose(model.sample_paths(3)(points), 0.3)
        assert np.isfinite(posterior.log_prob(np.full(20, 0.3))).all()
        assert model.notices_

    def test_no_cliff_at_800_rows(self, points: Array) -> None:
        X = design(801)
        y = smooth(X) + 0.03 * np.random.default_rng(4).standard_normal(801)
        stds = [self.make_quick().fit(X[:n], y[:n]).posterior(points).std for n in (800, 801)]
        np.testing.assert_allclose(stds[0], stds[1], rtol=0.25)

    def test_many_test_rows_need_no_covariance(self, data: Data) -> None:
        X = np.random.default_rng(5).random((70_000, 2))  # their covariance would take 39 GB
        model = self.make_quick().fit(*data)
        std = model.posterior(X).std
        np.testing.assert_allclose(std[-5:], model.posterior(X[-5:]).std, rtol=1e-6)

    def test_analyses_work(self, fitted: Surrogate) -> None:
        with NoDefaultDevice(inspect.getfile(type(fitted))):
            mean = suq.propagate(fitted, _SQUARE, n=512, paths=16).mean
            first = suq.sobol(fitted, _SQUARE, n=512, paths=16).first
        assert mean.value == pytest.approx((1 - np.cos(3)) / 3 + 1 / 3, abs=self.tolerance)
        np.testing.assert_allclose(first.value, [0.48, 0.52], atol=0.15)

    def test_archive_loads_in_a_new_process(
        self, fitted: Surrogate, points: Array, tmp_path: Path
    ) -> None:
        suq.save({"model": fitted, "points": points}, tmp_path / "in.h5")
        module = type(fitted).__module__  # `load` finds only the library's own models by itself
        script = (
            f"import sys; sys.path[:] = {[str(Path(p).resolve()) for p in sys.path]!r};"
            f"import {'surrogate_uq' if module.startswith('surrogate_uq.') else module};"
            "import surrogate_uq as suq; saved = suq.load('in.h5');"
            "model, X = saved['model'], saved['points'];"
            "suq.save([*model.predict(X, return_std=True), *model.sample_paths(2)(X)], 'out.h5')"
        )
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
        expected = [*fitted.predict(points, return_std=True), *fitted.sample_paths(2)(points)]
        np.testing.assert_allclose(suq.load(tmp_path / "out.h5"), expected, atol=1e-9)

    def test_leaves_no_trace_and_names_every_device(self, data: Data, points: Array) -> None:
        before = global_state()
        with NoDefaultDevice(inspect.getfile(type(self.make()))):
            model = self.make().set_params(random_state=None).fit(*data)
            posterior = model.posterior(points)
            results = [*posterior.interval(), *posterior.sample(2), *model.sample_paths(2)(points)]
        assert np.isfinite(results).all()
        assert global_state() == before

    def test_failed_fit_keeps_the_earlier_one(self, data: Data, points: Array) -> None:
        with pytest.raises(NotFittedError):
            self.make().posterior(points)
        model = self.make_quick().fit(*data)
        posterior, paths = model.posterior(points), model.sample_paths(2)
        expected, drawn = model.predict(points), paths(points)
        with pytest.raises(ValueError, match="NaN"):
            model.fit(np.ones((3, 5)), [1, np.nan, 2])
        np.testing.assert_array_equal(model.predict(points), expected)
        model.fit(data[0], -data[1])
        np.testing.assert_allclose(posterior.mean, expected, atol=1e-8)
        np.testing.assert_array_equal(paths(points), drawn)

    def test_missing_gpu_is_named(self, data: Data) -> None:
        absent = f"cuda:{torch.cuda.device_count()}"
        with pytest.raises(ValueError, match="not available"):
            self.make().set_params(device=absent).fit(*data)

    @pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
    def test_cuda(self, data: Data, fitted: Surrogate, points: Array, tmp_path: Path) -> None:
        suq.save(fitted, tmp_path / "model.h5")
        moved = suq.load(tmp_path / "model.h5", device="cuda")
        for name in ("mean", "std"):
            found, expected = (getattr(m.posterior(points), name) for m in (moved, fitted))
            np.testing.assert_allclose(found, expected, atol=1e-6)
        found, expected = (m.sample_paths(4)(points) for m in (moved, fitted))
        np.testing.assert_allclose(found, expected, atol=1e-6)
        found, expected = (suq.sobol(m, _SQUARE, n=512).total.value for m in (moved, fitted))
        np.testing.assert_allclose(found, expected, atol=1e-6)
        refitted = clone(fitted).set_params(device="cuda").fit(*data)
        suq.save(refitted, tmp_path / "back.h5")
        assert rmse(suq.load(tmp_path / "back.h5").predict(points), smooth(points)) < self.tolerance
