"""The nearest-neighbour Gaussian process."""

import numpy as np
import torch

from surrogate_uq.core.options import require_choice, require_count, require_flag
from surrogate_uq.core.process import IndependentOutputs, Process
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.models.exact.summaries import by_input, mode_and_draws
from surrogate_uq.models.replicates import distinct_rows
from surrogate_uq.models.standardised import StandardData, StandardisedSurrogate
from surrogate_uq.models.vecchia.fitting import Fitted, fit_vecchia
from surrogate_uq.models.vecchia.local import Sites
from surrogate_uq.numerics.linalg import cholesky, solve_upper
from surrogate_uq.numerics.random import RandomState, normal
from surrogate_uq.records import record

MAX_NEIGHBOURS = 1024
_DRAWS = 256  # of the hyperparameters, behind each Estimate


@record("vecchia_gp")
class VecchiaGP(StandardisedSurrogate):
    """A Gaussian process that predicts from the nearest runs, for thousands to millions of runs.

    It keeps all the detail of a large table without noise. A sparse polynomial trend carries what
    the neighbours alone cannot see, and is dropped if it does harm. The width of the bands follows
    the roughness and the noise of each neighbourhood.

    Parameters
    ----------
    n_neighbours : int, default 128
        How many runs each prediction is conditioned on. More are more accurate, and the time of a
        prediction grows with their square or faster.
    kernel : {"auto", "rbf", "matern52", "matern32"}, default "auto"
        Each has a lengthscale per input. "auto" takes the one with the least held-out error.
    trend : bool, default True
        Whether to try the trend. Fewer than 256 runs have none.
    device : str or torch.device, default "cpu"
        Where to compute: "cpu", "cuda" or "cuda:N".
    random_state : int, numpy.random.Generator or None, default 0
        The seed of the fit. None takes a fresh one, which `seed_` records.

    Attributes
    ----------
    hyperparameters_ : dict of str to Estimate
        "lengthscale", and the typical "signal_std" and "noise_std" about the trend, in the data's
        units. With several outputs, each key starts with "output.".

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> X = np.random.default_rng(0).random((200, 2))
    >>> model = suq.VecchiaGP(n_neighbours=20).fit(X, np.sin(6 * X[:, 0]) * X[:, 1])
    >>> mean, std = model.predict([[0.25, 0.5]], return_std=True)
    >>> print(mean.round(2), std < 0.01)
    [0.5] [ True]
    """

    def __init__(
        self,
        n_neighbours: int = 128,
        kernel: str = "auto",
        trend: bool = True,
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.n_neighbours = n_neighbours
        self.kernel = kernel
        self.trend = trend
        self.device = device
        self.random_state = random_state

    def _check_options(self, rows: int, outputs: int) -> None:
        require_count("n_neighbours", self.n_neighbours, minimum=2)
        if self.n_neighbours > MAX_NEIGHBOURS:
            raise ValueError(
                f"n_neighbours must be at most {MAX_NEIGHBOURS}, not {self.n_neighbours}"
            )
        require_choice("kernel", self.kernel, ("auto", *FAMILIES))
        require_flag("trend", self.trend)

    def _fit_standard(self, data: StandardData, rng: np.random.Generator) -> Process:
        families = list(FAMILIES) if self.kernel == "auto" else [self.kernel]
        processes = []
        for k, y in enumerate(data.y.T):
            rows = distinct_rows(data.x, y)[0]
            sites = Sites.of(data.x[rows], y[rows])
            if len(sites.y) < 2:
                raise ValueError("VecchiaGP needs runs at two or more different inputs")
            fitted = fit_vecchia(sites, families, self.n_neighbours, self.trend, rng)
            self._report_fit(fitted, data, k, rng)
            processes.append(fitted.process)
        return IndependentOutputs(tuple(processes))

    def _report_fit(
        self, fitted: Fitted, data: StandardData, k: int, rng: np.random.Generator
    ) -> None:
        """Laplace's approximation, with the signal variance of a typical neighbourhood."""
        scores = normal(rng, (len(fitted.vector) + 1, _DRAWS + 1), fitted.vector)
        scores[:, 0] = 0  # the mode comes first
        values = (fitted.vector + solve_upper(cholesky(fitted.hessian)[0], scores[1:]).T).exp()
        signal = fitted.signal.mean() * data.output_scale[k] ** 2
        signal = signal * (scores[0] * (2 / len(fitted.signal)) ** 0.5).exp()
        estimates = {
            "lengthscale": by_input(values[:, :-1] * data.inputs.scale, data),
            "signal_std": mode_and_draws(signal.sqrt()),
            "noise_std": mode_and_draws((signal * values[:, -1]).sqrt()),
        }
        self._report(data.output_names[k], estimates)
