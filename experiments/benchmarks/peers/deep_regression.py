"""Two-layer deep GP regression by dgpsi and GPyTorch."""

from typing import Any

import numpy as np

from experiments.benchmarks.peers.regression import (
    Prediction,
    Predictor,
    standardised,
    timed_batches,
)


def dgpsi(X: Any, y: Any, X_test: Any, kernel: str) -> dict[str, Any]:
    """One hidden node per input, inputs connected to the output layer, 500 iterations."""
    import dgpsi

    def fit(x: Any, t: Any, iterations: int) -> Predictor:
        d = x.shape[1]
        hidden = [dgpsi.kernel(length=np.ones(1), name=kernel) for _ in range(d)]
        last = dgpsi.kernel(length=np.ones(1), name=kernel, scale_est=True, connect=np.arange(d))
        model = dgpsi.dgp(x, [t[:, None]], dgpsi.combine(hidden, [last]))
        model.train(N=iterations, disable=True)
        return lambda new: dgpsi.emulator(model.estimate()).predict(new, method="mean_var")

    np.random.seed(0)  # noqa: NPY002
    dgpsi.nb_seed(0)
    few = (X[:10] - X.min(0)) / np.ptp(X, axis=0)
    fit(few, few.sum(1), 4)(few)  # compiles its kernels, outside the timing
    return standardised(lambda x, t: fit(x, t, 500), X, y, X_test, True)


def gpytorch_deep(
    X: Any, y: Any, X_test: Any, steps: int = 3000, device: str = "cpu", **timed: Any
) -> dict[str, Any]:
    """The model of GPyTorch's deep GP tutorial, with one hidden unit per input (at least two).

    128 inducing points (50 on small designs), ten samples, Adam at 0.01 on batches of 1024, in
    float32. It also returns the predictive mixture's components, as "means" and "stds".
    `timed` are arguments of `timed_batches`, which then takes the place of `steps`.
    """
    import gpytorch
    import torch
    from gpytorch.models import deep_gps

    class Layer(deep_gps.DeepGPLayer):
        def __init__(self, inputs: int, outputs: int | None, inducing: int) -> None:
            batch = torch.Size([outputs] if outputs else [])
            q = gpytorch.variational.CholeskyVariationalDistribution(inducing, batch)
            z = torch.randn(*batch, inducing, inputs)
            super().__init__(gpytorch.variational.VariationalStrategy(self, z, q), inputs, outputs)
            means = gpytorch.means
            self.mean = means.LinearMean(inputs, batch) if outputs else means.ConstantMean()
            rbf = gpytorch.kernels.RBFKernel(batch_shape=batch, ard_num_dims=inputs)
            self.kernel = gpytorch.kernels.ScaleKernel(rbf, batch_shape=batch)

        def forward(self, x: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    class Model(deep_gps.DeepGP):
        def __init__(self, inputs: int, inducing: int) -> None:
            super().__init__()
            self.hidden = Layer(inputs, max(inputs, 2), inducing)
            self.last = Layer(max(inputs, 2), None, inducing)
            self.likelihood = gpytorch.likelihoods.GaussianLikelihood()

        def forward(self, x: Any) -> Any:
            return self.last(self.hidden(x))

    components: dict[str, Any] = {}

    def train(inputs: Any, outputs: Any) -> Predictor:
        torch.manual_seed(0)
        x, t = torch.tensor(inputs).float().to(device), torch.tensor(outputs).float().to(device)
        model = Model(x.shape[1], 128 if len(x) > 1024 else min(len(x), 50)).to(device)
        bound = gpytorch.mlls.VariationalELBO(model.likelihood, model, len(x))
        bound = gpytorch.mlls.DeepApproximateMLL(bound)
        adam = torch.optim.Adam(model.parameters(), lr=0.01)
        batches = (torch.randperm(len(x), device=device)[:1024] for _ in range(steps))
        for rows in timed_batches(x, adam, **timed) if timed else batches:
            adam.zero_grad()
            (-bound(model(x[rows]), t[rows])).backward()
            adam.step()
        model.eval()

        def predict(new: Any) -> Prediction:
            with torch.no_grad(), gpytorch.settings.num_likelihood_samples(100):
                parts = [
                    model.likelihood(model(b))
                    for b in torch.tensor(new).float().to(device).split(128)
                ]
                means = torch.cat([part.mean for part in parts], 1).cpu().numpy()
                variances = torch.cat([part.variance for part in parts], 1).cpu().numpy()
            components.update(means=means * y.std() + y.mean(), stds=np.sqrt(variances) * y.std())
            return means.mean(0), variances.mean(0) + means.var(0)

        return predict

    return standardised(train, X, y, X_test, False) | components
