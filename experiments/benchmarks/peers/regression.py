"""Exact and sparse GP regression by scikit-learn, GPy, BoTorch, SMT and GPyTorch."""

import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Prediction = tuple[Any, Any]  # the mean and variance of a new observation
Predictor = Callable[[Any], Prediction]


def standardised(
    train: Callable[[Any, Any], Predictor],
    X: Any,
    y: Any,
    X_test: Any,
    unit_cube: bool,
    repeats: int = 1,
) -> dict[str, Any]:
    """Fit on scaled data and predict in the original units. Seconds are medians over `repeats`."""
    warnings.simplefilter("ignore")
    offset, scale = (X.min(0), np.ptp(X, axis=0)) if unit_cube else (X.mean(0), X.std(0))
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        predict = train((X - offset) / scale, (y - y.mean()) / y.std())
        seconds.append(time.perf_counter() - start)
    start = time.perf_counter()
    mean, variance = predict((X_test - offset) / scale)
    return {
        "mean": np.ravel(mean) * y.std() + y.mean(),
        "std": np.sqrt(np.maximum(np.ravel(variance), 1e-20)) * y.std(),
        "seconds": np.median(seconds),
        "predict_seconds": time.perf_counter() - start,
    }


def scikit_learn(
    X: Any, y: Any, X_test: Any, kernel: str, restarts: int = 0, repeats: int = 1
) -> dict[str, Any]:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    def train(x: Any, t: Any) -> Predictor:
        ones = np.ones(x.shape[1])
        shape = (
            kernels.RBF(ones, (1e-2, 1e5))
            if kernel == "rbf"
            else kernels.Matern(ones, (1e-2, 1e5), nu=2.5)
        )
        covariance = kernels.ConstantKernel() * shape + kernels.WhiteKernel(1e-2, (1e-10, 1e1))
        model = GaussianProcessRegressor(covariance, n_restarts_optimizer=restarts, random_state=0)
        model.fit(x, t)

        def predict(new: Any) -> Prediction:
            mean, std = model.predict(new, return_std=True)
            return mean, std**2

        return predict

    return standardised(train, X, y, X_test, False, repeats)


def gpy(X: Any, y: Any, X_test: Any, repeats: int = 1) -> dict[str, Any]:
    import GPy

    def train(x: Any, t: Any) -> Predictor:
        model = GPy.models.GPRegression(x, t[:, None], GPy.kern.RBF(x.shape[1], ARD=True))
        model.optimize()
        return model.predict

    return standardised(train, X, y, X_test, False, repeats)


def botorch(X: Any, y: Any, X_test: Any, repeats: int = 1) -> dict[str, Any]:
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    def train(x: Any, t: Any) -> Predictor:
        model = SingleTaskGP(torch.tensor(x), torch.tensor(t[:, None]))
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))

        def predict(new: Any) -> Prediction:
            posterior = model.posterior(torch.tensor(new), observation_noise=True)
            return posterior.mean.detach().numpy(), posterior.variance.detach().numpy()

        return predict

    return standardised(train, X, y, X_test, True, repeats)


def smt(X: Any, y: Any, X_test: Any) -> dict[str, Any]:
    from smt.surrogate_models import KRG

    def train(x: Any, t: Any) -> Predictor:
        model = KRG(corr="matern52", print_global=False, seed=0)
        model.set_training_values(x, t)
        model.train()
        return lambda new: (model.predict_values(new), model.predict_variances(new))

    return standardised(train, X, y, X_test, True)


def timed_batches(x: Any, adam: Any, seconds: float, batch: int, rate: float) -> Iterator[Any]:
    """Random rows of `x` until the time is up. Adam's rate falls to zero over its last 40%."""
    import torch

    start = time.perf_counter()
    while (left := 1 - (time.perf_counter() - start) / seconds) > 0:
        adam.param_groups[0]["lr"] = rate * min(1, 2.5 * left)
        yield torch.randint(len(x), (batch,), device=x.device)


def gpytorch_svgp(
    X: Any, y: Any, X_test: Any, inducing: int, epochs: int = 0, device: str = "cpu", **timed: Any
) -> dict[str, Any]:
    """Matérn 5/2 with a lengthscale per input, float32, Adam at 0.01 on batches of 1024.

    `timed` are arguments of `timed_batches`, which then takes the place of `epochs`.
    """
    import gpytorch
    import torch

    class Model(gpytorch.models.ApproximateGP):
        def __init__(self, z: Any) -> None:
            q = gpytorch.variational.CholeskyVariationalDistribution(len(z))
            super().__init__(gpytorch.variational.VariationalStrategy(self, z, q))
            self.mean = gpytorch.means.ConstantMean()
            matern = gpytorch.kernels.MaternKernel(2.5, ard_num_dims=z.shape[1])
            self.kernel = gpytorch.kernels.ScaleKernel(matern)

        def forward(self, x: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    def train(inputs: Any, outputs: Any) -> Predictor:
        torch.manual_seed(0)
        x, t = torch.tensor(inputs).float().to(device), torch.tensor(outputs).float().to(device)
        model = Model(x[torch.randperm(len(x))[:inducing]])
        likelihood = gpytorch.likelihoods.GaussianLikelihood()
        bound = gpytorch.mlls.VariationalELBO(likelihood, model, len(x)).to(device)
        adam = torch.optim.Adam(bound.parameters(), lr=0.01)
        batches = (rows for _ in range(epochs) for rows in torch.randperm(len(x)).split(1024))
        for rows in timed_batches(x, adam, **timed) if timed else batches:
            adam.zero_grad()
            (-bound(model(x[rows]), t[rows])).backward()
            adam.step()
        bound.eval()

        def predict(new: Any) -> Prediction:
            with torch.no_grad():
                predictive = likelihood(model(torch.tensor(new).float().to(device)))
                return predictive.mean.cpu().numpy(), predictive.variance.cpu().numpy()

        return predict

    return standardised(train, X, y, X_test, False)


def gpytorch_exact(X: Any, y: Any, X_test: Any, device: str) -> dict[str, Any]:
    """RBF with a lengthscale per input, float32, its default solvers, 50 Adam steps at 0.1."""
    import gpytorch
    import torch

    class Model(gpytorch.models.ExactGP):
        def __init__(self, x: Any, t: Any) -> None:
            super().__init__(x, t, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ConstantMean()
            rbf = gpytorch.kernels.RBFKernel(ard_num_dims=x.shape[1])
            self.kernel = gpytorch.kernels.ScaleKernel(rbf)

        def forward(self, x: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    def train(inputs: Any, outputs: Any) -> Predictor:
        x, t = torch.tensor(inputs).float().to(device), torch.tensor(outputs).float().to(device)
        model = Model(x, t).to(device)
        evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        adam = torch.optim.Adam(model.parameters(), lr=0.1)
        for _ in range(50):
            adam.zero_grad()
            (-evidence(model(x), t)).backward()
            adam.step()
        model.eval()

        def predict(new: Any) -> Prediction:
            with torch.no_grad(), gpytorch.settings.fast_pred_var():
                predictive = model.likelihood(model(torch.tensor(new).float().to(device)))
                return predictive.mean.cpu().numpy(), predictive.variance.cpu().numpy()

        return predict

    return standardised(train, X, y, X_test, False)


def scikit_learn_one_row(X: Any, y: Any) -> dict[str, Any]:
    """Seconds for one call of `predict` on one row."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel() * kernels.Matern(X.std(0), nu=2.5) + kernels.WhiteKernel()
    model = GaussianProcessRegressor(kernel, normalize_y=True, optimizer=None).fit(X, y)
    return {"seconds": min(timeit.repeat(lambda: model.predict(X[:1]), number=50, repeat=20)) / 50}


def botorch_salib(X: Any, y: Any, bounds: Any, n: int, paths: int) -> dict[str, Any]:
    """Sobol indices of Matheron paths. The fit is not timed."""
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.sampling.pathwise import draw_matheron_paths
    from gpytorch.mlls import ExactMarginalLogLikelihood
    from SALib.analyze import sobol as analyse
    from SALib.sample import sobol as sample

    unit = (X - bounds[0]) / (bounds[1] - bounds[0])
    model = SingleTaskGP(torch.tensor(unit), torch.tensor(y[:, None]))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    d = X.shape[1]
    problem = {"num_vars": d, "names": [f"x{k}" for k in range(d)], "bounds": [[0, 1]] * d}
    start = time.perf_counter()
    points = torch.tensor(sample.sample(problem, n, calc_second_order=False, seed=0))
    with torch.no_grad():
        functions = draw_matheron_paths(model, torch.Size([paths]))
        values = torch.cat([functions(block) for block in points.split(1024)], -1).numpy()
    found = [analyse.analyze(problem, row, calc_second_order=False, seed=1) for row in values]
    first = np.mean([each["S1"] for each in found], 0)
    return {"seconds": time.perf_counter() - start, "first": first}
