"""The sparse Gaussian process."""

import math

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.models.estimate import Estimate
from surrogate_uq.models.exact_gp import fit_exact
from surrogate_uq.models.exact_process import ExactProcess
from surrogate_uq.models.inducing import InducingProcess
from surrogate_uq.models.options import require_choice, require_count
from surrogate_uq.models.process import IndependentOutputs, Process
from surrogate_uq.models.replicates import distinct_rows
from surrogate_uq.models.scaling import snap
from surrogate_uq.models.standardised import StandardData, StandardisedSurrogate
from surrogate_uq.models.summaries import gp_estimates
from surrogate_uq.numerics.ard import KERNEL_NAMES, ArdModel
from surrogate_uq.numerics.clusters import cluster_centres
from surrogate_uq.numerics.evidence import Evidence
from surrogate_uq.numerics.hyperparameters import find_mode, laplace_hyperparameters
from surrogate_uq.numerics.random import RandomState, permutation
from surrogate_uq.numerics.sparse import SparseProblem, train_collapsed, train_minibatch
from surrogate_uq.records import record

MAX_INDUCING = 8192
_TRAINED_INDUCING = 256  # more inducing points than this are placed, not trained
_EXACT_ROWS = 900  # an exact GP on this many rows gives the first hyperparameters
_COLLAPSED_ROWS = 3000  # "auto" takes minibatches past this
_MOST_COLLAPSED_ROWS = 100_000
_TRIAL_ROWS = 4096  # the bound on this many rows compares settings


@record("sparse_gp")
class SparseGP(StandardisedSurrogate):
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
    """

    jitter_: float  # the largest fraction added to the diagonal of an inducing covariance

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
        if self.inference == "collapsed" and rows > _MOST_COLLAPSED_ROWS:
            raise ValueError(
                f"inference='collapsed' takes at most {_MOST_COLLAPSED_ROWS:,} rows, not {rows:,}; "
                "use 'minibatch'"
            )
        self.jitter_ = 0.0

    def _fit_standard(self, data: StandardData, rng: np.random.Generator) -> Process:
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
        rows = distinct_rows(data.x, data.y[:, k])[0]
        if len(rows) <= self.n_inducing:  # with every row an inducing point, the bound is exact
            return fit_exact(data, k, self.kernel, rng)
        rows = rows[permutation(rng, len(rows), rows)]  # so that the first rows are a fair sample
        model = ArdModel.named(self.kernel, data.x)
        problem = SparseProblem(model, snap(data.x[rows]), snap(data.y[rows, k]))
        x, y = problem.x[:_EXACT_ROWS], problem.y[:_EXACT_ROWS]
        evidence = Evidence(model, x, y, torch.ones_like(x[:, :1]))
        exact = find_mode(evidence, rng, restarts=3 if len(x) < _EXACT_ROWS else 1).vector
        start = torch.cat([exact[:-1], evidence.signal_variance(exact[None]).log(), exact[-1:]])
        vector, fit = problem.with_best_variances(self._best_setting(problem, start, rng))

        layer, count = problem.layer(vector), problem.hyperparameter_count
        signal, noise = vector[count - 2].exp(), 1 / layer.moments.precision
        mode = torch.cat([vector[: count - 2], (noise / signal).log()[None]])
        spread = evidence.laplace_spread(mode) * math.sqrt(len(x) / len(rows))
        found = laplace_hyperparameters(evidence, mode, signal, spread, rng)
        process = InducingProcess(layer.covariance, layer.z, fit.mean, fit.factor, signal, noise)
        return process, gp_estimates(model, found, data, k)

    def _best_setting(
        self, problem: SparseProblem, start: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """Hyperparameters and inducing inputs: trained, unless the start has the better bound."""
        pool = problem.x[: max(_TRIAL_ROWS, 10 * self.n_inducing)].unique(dim=0)

        def filled(vector: Tensor, total: int) -> Tensor:
            theta = vector[None, : len(problem.model.prior_mean)]
            scale = problem.model.covariance(theta).effective_lengthscales
            missing = total - (len(vector) - len(start)) // pool.shape[1]
            return torch.cat(
                [vector, snap(cluster_centres(pool / scale, missing, rng) * scale).flatten()]
            )

        trial = problem.rows(slice(_TRIAL_ROWS))
        first = trial.with_best_variances(filled(start, min(self.n_inducing, _TRAINED_INDUCING)))[0]
        small = self.inference == "auto" and len(problem.x) <= _COLLAPSED_ROWS
        if small or self.inference == "collapsed":
            trained = train_collapsed(problem, first)
        else:
            trained = train_minibatch(problem, first, rng)
        settings = [filled(v, self.n_inducing) for v in (start, trained) if v.isfinite().all()]
        return max(settings, key=lambda v: float(trial.with_best_variances(v)[1].bound))
