"""The exact Gaussian process."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.options import require_choice
from surrogate_uq.core.process import IndependentOutputs, Process
from surrogate_uq.core.scaling import snap
from surrogate_uq.core.surrogate import noise_stds
from surrogate_uq.kernels.ard import KERNEL_NAMES, ArdModel
from surrogate_uq.kernels.gpytorch_covariance import GPyTorchModel
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import Hyperparameters, infer_hyperparameters
from surrogate_uq.models.exact.pilot import with_varying_noise
from surrogate_uq.models.exact.process import ExactProcess
from surrogate_uq.models.exact.summaries import gp_estimates
from surrogate_uq.models.replicates import distinct_rows, refuse_contradictions
from surrogate_uq.models.standardised import StandardData, StandardisedSurrogate
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.records import record

MAX_ROWS = 20_000
_RESTARTED_ROWS_PER_INPUT = 20  # with more, one search finds the mode of a single kernel


def is_gpytorch_kernel(value: object) -> bool:
    gpytorch = sys.modules.get("gpytorch")  # nobody holds one of its kernels before importing it
    return gpytorch is not None and isinstance(value, gpytorch.kernels.Kernel)


def fitted_output(
    evidence: Evidence,
    found: Hyperparameters,
    data: StandardData,
    k: int,
    rows: Tensor,
    given_rows: Tensor,
    rng: np.random.Generator,
    mix_amplitudes: bool = True,
) -> tuple[ExactProcess, dict[str, Estimate]]:
    """The process for column `k` of `data.y`, and its hyperparameters in the user's units.

    `rows` and `given_rows` come from `distinct_rows`. The evidence holds those rows rounded by
    `snap`; the process is conditioned on their exact values. Without `mix_amplitudes` it is the
    plain GP.
    """
    process = ExactProcess.of(evidence, found.vectors, rng)
    if mix_amplitudes:
        process = process.with_amplitude_mixture(rng)
    process = replace(process, x=data.x[rows], y=data.y[rows, k], given_rows=given_rows)
    return process, gp_estimates(evidence.model, found, data, k)


def fit_exact(
    data: StandardData,
    k: int,
    kernel: Any,
    rng: np.random.Generator,
    noise_std: Tensor | None = None,
    sample: bool = True,
    varying_noise: bool = False,
) -> tuple[ExactProcess, dict[str, Estimate]]:
    """The process for column `k` of `data.y`, and its hyperparameters in the user's units."""
    rows, given_rows = distinct_rows(data.x, data.y[:, k], noise_std)
    x, y, known = data.x[rows], data.y[rows, k], None
    if noise_std is not None:
        if (exact := noise_std == 0).any():
            refuse_contradictions(data.x[exact], data.y[exact, k], data.output_names[k])
        if not exact.all():  # rounded for the same reason that the data are snapped
            known = noise_std[rows].float().double().square()
    named = isinstance(kernel, str)
    model = ArdModel.named(kernel, x) if named else GPyTorchModel(kernel, x)
    learned = x.new_ones(len(x), int(noise_std is None))
    evidence = Evidence(model, snap(x), snap(y), learned, known)
    if varying_noise:
        evidence = with_varying_noise(evidence, rng)
    simple = named and kernel != "auto" and not varying_noise
    easy = simple and len(x) > _RESTARTED_ROWS_PER_INPUT * x.shape[1]
    found = infer_hyperparameters(evidence, rng, sample, restarts=1 if easy else 3)
    return fitted_output(evidence, found, data, k, rows, given_rows, rng, mix_amplitudes=sample)


@record("exact_gp")
class ExactGP(StandardisedSurrogate):
    """A Gaussian process for each output, for up to a few thousand runs.

    By default predictions average over the kernel's hyperparameters, and over a log-normal
    amplitude that allows for responses which vary more in some places than in others.

    Parameters
    ----------
    kernel : str or gpytorch.kernels.Kernel, default "auto"
        "rbf", "matern52" or "matern32", each with a lengthscale per input; "auto", a learned sum
        of the three on gently warped inputs; or a GPyTorch kernel, which sees standardised inputs.
    noise : array_like, "varying" or None, default None
        None to learn it, or "varying" to learn it as a function of the inputs. Otherwise its
        standard deviation: 0, a number, one per row, or an array of shape (rows, outputs).
    hyperparameters : {"posterior", "map"}, default "posterior"
        "posterior" averages predictions over the hyperparameters and the amplitude. "map" is the
        plain Gaussian process at their mode: much faster, but with narrower bands.
    device : str or torch.device, default "cpu"
        Where to compute: "cpu", "cuda" or "cuda:N".
    random_state : int, numpy.random.Generator or None, default 0
        The seed of the fit. None takes a fresh one, which `seed_` records.

    Attributes
    ----------
    hyperparameters_ : dict of str to Estimate
        "lengthscale", "signal_std" and any learned "noise_std", in the data's units, and any
        further parameters of the kernel. With several outputs, each key starts with "output.".
    jitter_ : float
        The largest fraction added to a diagonal to make it positive definite.
    notices_ : list of str
        What the user should know about the fit, such as a constant column.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> X = np.linspace(0, 3, 12)[:, None]
    >>> model = suq.ExactGP("rbf").fit(X, np.sin(X[:, 0]))
    >>> mean, std = model.predict([[1.0]], return_std=True)
    >>> print(mean.round(2), std < 0.01)
    [0.84] [ True]
    """

    jitter_: float

    def __init__(
        self,
        kernel: Any = "auto",
        noise: ArrayLike | None = None,
        hyperparameters: str = "posterior",
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.hyperparameters = hyperparameters
        self.device = device
        self.random_state = random_state

    def _check_options(self, rows: int, outputs: int) -> None:
        if not is_gpytorch_kernel(self.kernel):
            require_choice("kernel, unless it is a GPyTorch kernel,", self.kernel, KERNEL_NAMES)
        require_choice("hyperparameters", self.hyperparameters, ("posterior", "map"))
        if self._noise_is_given:
            noise_stds(self.noise, rows, outputs)
        if rows > MAX_ROWS:
            raise ValueError(f"ExactGP takes at most {MAX_ROWS:,} rows, not {rows:,}; use SparseGP")
        self.jitter_ = 0.0

    def _fit_standard(self, data: StandardData, rng: np.random.Generator) -> Process:
        known: list[Tensor | None] = [None] * len(data.output_names)
        if self._noise_is_given:
            stds = self._tensor(noise_stds(self.noise, len(data.x), len(self.output_names_)))
            known = list((stds[:, data.outputs.varies] / data.output_scale).T)
        processes, sample, varying = [], self.hyperparameters == "posterior", self._noise_varies
        for k, std in enumerate(known):
            process, estimates = fit_exact(data, k, self.kernel, rng, std, sample, varying)
            self._report(data.output_names[k], estimates)
            processes.append(process)
        self.jitter_ = max(process.jitter for process in processes)
        return IndependentOutputs(tuple(processes))

    @property
    def _noise_varies(self) -> bool:
        return isinstance(self.noise, str) and self.noise == "varying"

    @property
    def _noise_is_given(self) -> bool:
        return self.noise is not None and not self._noise_varies
