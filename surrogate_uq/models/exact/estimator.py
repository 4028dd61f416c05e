"""The exact Gaussian process."""

import sys
from dataclasses import replace
from typing import Any, NamedTuple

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
from surrogate_uq.kernels.covariance import CovarianceModel
from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.kernels.gpytorch_covariance import GPyTorchModel
from surrogate_uq.kernels.product import ProductModel
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import Hyperparameters, infer_hyperparameters
from surrogate_uq.models.exact.levels import scaled_levels_kernel
from surrogate_uq.models.exact.pilot import with_varying_noise
from surrogate_uq.models.exact.process import ExactProcess
from surrogate_uq.models.exact.summaries import gp_estimates, on_output_scale
from surrogate_uq.models.exact.warp import LogWarp, WarpedProcess, learn_warp
from surrogate_uq.models.replicates import distinct_rows, pooled, refuse_contradictions
from surrogate_uq.models.standardised import StandardData, StandardisedSurrogate
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.records import record

MAX_ROWS = 20_000
_RESTARTED_ROWS_PER_INPUT = 20  # with more, one search finds the mode of a single kernel


def is_gpytorch_kernel(value: object) -> bool:
    gpytorch = sys.modules.get("gpytorch")  # nobody holds one of its kernels before importing it
    return gpytorch is not None and isinstance(value, gpytorch.kernels.Kernel)


class Rows(NamedTuple):
    """One output's distinct runs, with replicates pooled. The evidence rounds them by `snap`."""

    x: Tensor
    y: Tensor
    given: Tensor  # for each row that the user gave, its row here


def _covariance_model(kernel: Any, x: Tensor) -> CovarianceModel:
    if isinstance(kernel, CovarianceModel):
        return kernel
    if not isinstance(kernel, str):
        return GPyTorchModel(kernel, x)
    return ProductModel(x) if kernel == "product" else ArdModel.named(kernel, x)


def _restarts(kernel: Any, x: Tensor, varying_noise: bool) -> int:
    simple = isinstance(kernel, str) and kernel in FAMILIES and not varying_noise
    if simple and len(x) > _RESTARTED_ROWS_PER_INPUT * x.shape[1]:
        return 1
    return 3


def fitted_output(
    evidence: Evidence,
    found: Hyperparameters,
    data: StandardData,
    k: int,
    rows: Rows,
    rng: np.random.Generator,
    mix_amplitudes: bool = True,
) -> tuple[ExactProcess, dict[str, Estimate]]:
    """The process for column `k` of `data.y`, and its hyperparameters in the user's units.

    Without `mix_amplitudes` it is the plain GP.
    """
    process = ExactProcess.of(evidence, found.vectors, rng)
    if mix_amplitudes:
        process = process.with_amplitude_mixture(rng)
    process = replace(process, x=rows.x, y=rows.y, given_rows=rows.given)
    return process, gp_estimates(evidence.model, found, data, k)


def fit_exact(
    data: StandardData,
    k: int,
    kernel: Any,
    rng: np.random.Generator,
    noise_std: Tensor | None = None,
    sample: bool = True,
    varying_noise: bool = False,
    start: Tensor | None = None,
) -> tuple[ExactProcess, dict[str, Estimate]]:
    """The process for column `k` of `data.y`, and its hyperparameters in the user's units."""
    kept, given = distinct_rows(data.x, data.y[:, k], noise_std)
    x, y, known, replicates = data.x[kept], data.y[kept, k], None, None
    if noise_std is None:
        x, y, group, replicates = pooled(x, y)
        given, learned = group[given], 1 / replicates.counts if replicates else torch.ones_like(y)
        learned = learned[:, None]
    else:
        if (exact := noise_std == 0).any():
            refuse_contradictions(data.x[exact], data.y[exact, k], data.output_names[k])
        if not exact.all():  # rounded for the same reason that the data are snapped
            known = noise_std[kept].float().double().square()
        learned = x.new_ones(len(x), 0)
    model = _covariance_model(kernel, x)
    evidence = Evidence(model, snap(x), snap(y), learned, known, replicates=replicates)
    if varying_noise:
        evidence, start = with_varying_noise(evidence, rng), None
    found = infer_hyperparameters(evidence, rng, sample, _restarts(kernel, x, varying_noise), start)
    return fitted_output(evidence, found, data, k, Rows(x, y, given), rng, mix_amplitudes=sample)


def _learned_scale(
    data: StandardData, k: int, kernel: Any, rng: np.random.Generator
) -> tuple[LogWarp | None, Tensor]:
    kept, _ = distinct_rows(data.x, data.y[:, k])
    x, y = snap(data.x[kept]), snap(data.y[kept, k])
    evidence = Evidence(_covariance_model(kernel, x), x, y, torch.ones_like(x[:, :1]))
    return learn_warp(evidence, rng, _restarts(kernel, x, False))


@record("exact_gp")
class ExactGP(StandardisedSurrogate):
    """A Gaussian process for each output, for up to a few thousand runs.

    By default predictions average over the kernel's hyperparameters, and over a log-normal
    amplitude that allows for responses which vary more in some places than in others.

    Parameters
    ----------
    kernel : str or gpytorch.kernels.Kernel, default "auto"
        "rbf", "matern52" or "matern32", each with a lengthscale per input; "auto", a learned sum
        of the three on gently warped inputs; "product", a product of one-input kernels, for
        responses that are nearly sums or products of curves; or a GPyTorch kernel, which sees
        standardised inputs.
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
    output_scale : {"linear", "learned"}, default "linear"
        "learned" models the logarithm of an output's distance from a learned origin, where the
        runs favour that. Results stay in the output's own units. It needs a kernel by name and
        a learned noise.

    Attributes
    ----------
    hyperparameters_ : dict of str to Estimate
        "lengthscale", "signal_std" and any learned "noise_std", in the data's units, and any
        further parameters of the kernel. An output on a log scale has a "log_origin", and its
        signal and noise are typical values. With several outputs, each key starts with "output.".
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
        output_scale: str = "linear",
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.hyperparameters = hyperparameters
        self.device = device
        self.random_state = random_state
        self.output_scale = output_scale

    def _check_options(self, rows: int, outputs: int) -> None:
        if not is_gpytorch_kernel(self.kernel):
            names = (*KERNEL_NAMES, "product")
            require_choice("kernel, unless it is a GPyTorch kernel,", self.kernel, names)
        require_choice("hyperparameters", self.hyperparameters, ("posterior", "map"))
        require_choice("output_scale", self.output_scale, ("linear", "learned"))
        if self.output_scale == "learned" and (
            self._noise_is_given or is_gpytorch_kernel(self.kernel)
        ):
            raise ValueError('output_scale="learned" needs a kernel by name, and noise left unset')
        if self._noise_is_given:
            noise_stds(self.noise, rows, outputs)
        elif rows > MAX_ROWS:
            rows = len(np.unique(self.X_train_, axis=0))
        if rows > MAX_ROWS:
            raise ValueError(f"ExactGP takes at most {MAX_ROWS:,} rows, not {rows:,}; use SparseGP")
        self.jitter_ = 0.0

    def _fit_standard(self, data: StandardData, rng: np.random.Generator) -> Process:
        known: list[Tensor | None] = [None] * len(data.output_names)
        if self._noise_is_given:
            stds = self._tensor(noise_stds(self.noise, len(data.x), len(self.output_names_)))
            known = list((stds[:, data.outputs.varies] / data.output_scale).T)
        return IndependentOutputs(
            tuple(self._fit_output(data, k, std, rng) for k, std in enumerate(known))
        )

    def _fit_output(
        self, data: StandardData, k: int, noise_std: Tensor | None, rng: np.random.Generator
    ) -> Process:
        warp, start, modelled, kernel = None, None, data, self.kernel
        if kernel == "auto":
            kernel = scaled_levels_kernel(data, k, rng) or kernel
        if self.output_scale == "learned":
            warp, start = _learned_scale(data, k, kernel, rng)
        if warp:
            modelled = replace(data, y=warp.forward(data.y[:, k, None]).expand_as(data.y))
        options = noise_std, not self._plain, self._noise_varies, start
        process, estimates = fit_exact(modelled, k, kernel, rng, *options)
        self.jitter_ = max(self.jitter_, process.jitter)
        self._report(data.output_names[k], on_output_scale(estimates, warp, data, k))
        return WarpedProcess(process, warp) if warp else process

    @property
    def _plain(self) -> bool:
        return self.hyperparameters == "map"

    @property
    def _noise_varies(self) -> bool:
        return isinstance(self.noise, str) and self.noise == "varying"

    @property
    def _noise_is_given(self) -> bool:
        return self.noise is not None and not self._noise_varies
