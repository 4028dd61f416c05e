"""The sparse Gaussian process."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.options import require_choice, require_count
from surrogate_uq.core.process import IndependentOutputs, Process
from surrogate_uq.core.scaling import snap
from surrogate_uq.kernels.ard import KERNEL_NAMES, ArdModel
from surrogate_uq.models.exact.estimator import fit_exact
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import find_mode, laplace_hyperparameters
from surrogate_uq.models.exact.process import ExactProcess
from surrogate_uq.models.exact.summaries import gp_estimates
from surrogate_uq.models.replicates import distinct_among
from surrogate_uq.models.sparse.process import InducingProcess
from surrogate_uq.models.sparse.training import SparseProblem, train_collapsed, train_minibatch
from surrogate_uq.models.standardised import ScalableSurrogate, StandardData
from surrogate_uq.numerics.clusters import cluster_centres
from surrogate_uq.numerics.random import RandomState, permutation
from surrogate_uq.numerics.runtime.ranks import ALONE, SAMPLE_ROWS
from surrogate_uq.records import record

MAX_INDUCING = 8192
_TRAINED_INDUCING = 256  # more inducing points than this are placed, not trained
_EXACT_ROWS = 900  # an exact GP on this many rows gives the first hyperparameters
_COLLAPSED_ROWS = 3000  # "auto" takes minibatches past this
_MOST_COLLAPSED_ROWS = 100_000
_TRIAL_ROWS = 4096  # the bound on this many rows compares settings


def _pilot(problem: SparseProblem) -> Evidence:
    """An exact GP on a sample of the rows."""
    sample = problem.sample(_EXACT_ROWS)
    x, y = problem.ranks.gather(sample.x), problem.ranks.gather(sample.y)
    return Evidence(problem.model, x, y, torch.ones_like(x[:, :1]))


@record("sparse_gp")
class SparseGP(ScalableSurrogate):
    """A variational Gaussian process for each output, for thousands to millions of runs.

    Parameters
    ----------
    n_inducing
        How many points summarise the data. Time grows with its square. With no more rows
        than this, the model is the exact GP.
    kernel
        "auto", "rbf", "matern52" or "matern32", as for ExactGP.
    inference
        "collapsed" maximises Titsias's bound over all rows by L-BFGS. "minibatch" takes natural
        gradient and Adam steps. "auto" picks by the number of rows. Either way the posterior is
        the optimal one for all the rows.
    device
        Where the model computes: "cpu", "cuda" or a `torch.device`.
    random_state
        The seed of the fit, a NumPy generator, or None for a fresh seed.

    Attributes
    ----------
    hyperparameters_ : dict of Estimate
        Lengthscales, signal and noise, in the units of the data.
    jitter_ : float
        The largest fraction added to the diagonal of an inducing covariance.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((200, 1))
    >>> y = np.sin(6 * X[:, 0]) + 0.1 * rng.standard_normal(200)
    >>> model = suq.SparseGP(n_inducing=12, kernel="rbf").fit(X, y)
    >>> mean, std = model.predict([[0.25]], return_std=True)
    >>> mean.round(1).tolist(), std.round(1).tolist()
    ([1.0], [0.1])
    """

    jitter_: float

    def __init__(
        self,
        n_inducing: int = 1024,
        kernel: str = "auto",
        inference: str = "auto",
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.n_inducing = n_inducing
        self.kernel = kernel
        self.inference = inference
        self.device = device
        self.random_state = random_state

    def _check_options(self, rows: int, outputs: int) -> None:
        require_count("n_inducing", self.n_inducing)
        require_choice("kernel", self.kernel, KERNEL_NAMES)
        require_choice("inference", self.inference, ("auto", "collapsed", "minibatch"))
        if min(rows, self.n_inducing) > MAX_INDUCING:
            raise ValueError(f"n_inducing must be at most {MAX_INDUCING}, not {self.n_inducing}")
        self.jitter_ = 0.0

    def _fit_standard(self, data: StandardData, rng: np.random.Generator) -> Process:
        rows = max(data.ranks.each(len(data.x)))
        if self.inference == "collapsed" and rows > _MOST_COLLAPSED_ROWS:
            raise ValueError(
                f"inference='collapsed' takes at most {_MOST_COLLAPSED_ROWS:,} rows in each "
                f"process, not {rows:,}; use 'minibatch'"
            )
        processes = []
        for k, name in enumerate(data.output_names):
            process, estimates = self._fit_output(data, k, rng)
            self._report(name, estimates)
            processes.append(process)
        self.jitter_ = max(process.jitter for process in processes)
        return IndependentOutputs(tuple(processes))

    def _fit_output(
        self, data: StandardData, k: int, rng: np.random.Generator
    ) -> tuple[InducingProcess | ExactProcess, dict[str, Estimate]]:
        ranks, rows = data.ranks, distinct_among(data.ranks, data.x, data.y[:, k])
        gatherable = ranks.alone or ranks.total(len(data.x)) <= SAMPLE_ROWS
        if ranks.total(len(rows)) <= self.n_inducing and gatherable:  # the bound would be exact
            whole = replace(data, x=ranks.gather(data.x), y=ranks.gather(data.y), ranks=ALONE)
            exact = fit_exact(whole, k, self.kernel, rng)
            # How many numbers a sampler draws can depend on a machine's rounding.
            rng.bit_generator.state = ranks.gather_json(rng.bit_generator.state)[0]
            return exact
        rows = rows[permutation(ranks.own_generator(rng), len(rows), rows)]
        model, once = ArdModel.named(self.kernel, data.x), data.checkpoint.once
        x, y = snap(data.x[rows]), snap(data.y[rows, k])
        problem = SparseProblem(model, x, y, ranks, data.checkpoint)
        evidence = _pilot(problem)

        def trained() -> tuple[Tensor, ...]:
            (setting,) = once(lambda: [self._best_setting(problem, evidence, rng)], rng)
            vector, fit = problem.with_best_variances(setting)
            return vector, fit.mean, fit.factor

        vector, mean, factor = once(trained, rng)
        layer, count = problem.layer(vector), problem.hyperparameter_count
        signal, noise = vector[count - 2].exp(), 1 / layer.moments.precision
        mode = torch.cat([vector[: count - 2], (noise / signal).log()[None]])
        spread = evidence.laplace_spread(mode) * math.sqrt(len(evidence.y) / problem.size)
        found = laplace_hyperparameters(evidence, mode, signal, spread, rng)
        process = InducingProcess(layer.covariance, layer.z, mean, factor, signal, noise)
        return process, gp_estimates(model, found, data, k)

    def _best_setting(
        self, problem: SparseProblem, pilot: Evidence, rng: np.random.Generator
    ) -> Tensor:
        """Hyperparameters and inducing inputs: trained, unless the start has the better bound."""
        ranks = problem.ranks
        mode = find_mode(pilot, rng, restarts=3 if len(pilot.y) < _EXACT_ROWS else 1).vector
        signal = pilot.signal_variance(mode[None])
        start = ranks.first(torch.cat([mode[:-1], signal.log(), mode[-1:]]))
        pool = ranks.gather(problem.sample(max(_TRIAL_ROWS, 10 * self.n_inducing)).x).unique(dim=0)

        def filled(vector: Tensor, total: int) -> Tensor:
            theta = vector[None, : len(problem.model.prior_mean)]
            scale = problem.model.covariance(theta).effective_lengthscales
            missing = total - (len(vector) - len(start)) // pool.shape[1]
            z = ranks.first(snap(cluster_centres(pool / scale, missing, rng) * scale))
            return torch.cat([vector, z.flatten()])

        trial = problem.sample(_TRIAL_ROWS)
        first = trial.with_best_variances(filled(start, min(self.n_inducing, _TRAINED_INDUCING)))[0]
        small = self.inference == "auto" and problem.size <= _COLLAPSED_ROWS
        if small or self.inference == "collapsed":
            trained = train_collapsed(problem, first)
        else:
            trained = train_minibatch(problem, first, rng)
        settings = [filled(v, self.n_inducing) for v in (start, trained) if v.isfinite().all()]
        return max(
            settings, key=lambda v: float(ranks.first(trial.with_best_variances(v)[1].bound))
        )
