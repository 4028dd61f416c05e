"""Draws of hyperparameters as named Estimates in the user's units."""

from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from itertools import compress
from typing import Any

from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.kernels.ard import ArdCovariance
from surrogate_uq.kernels.covariance import CovarianceModel
from surrogate_uq.kernels.product import ProductCovariance
from surrogate_uq.models.exact.hyperparameters import Hyperparameters
from surrogate_uq.models.exact.warp import LogWarp
from surrogate_uq.models.standardised import StandardData
from surrogate_uq.numerics.tensors import to_numpy


def mode_and_draws(values: Tensor, labels: Sequence[str] | None = None) -> Estimate:
    """An Estimate whose value is the first row, and whose draws are the rest."""
    return replace(Estimate.from_draws(values[1:], labels), value=to_numpy(values[0]).copy()[()])


def by_input(values: Tensor, data: StandardData) -> Estimate:
    """Constant inputs are left out."""
    varies = data.inputs.varies
    return mode_and_draws(values[:, varies], list(compress(data.input_names, varies.tolist())))


@singledispatch
def kernel_estimates(covariance: Any, data: StandardData) -> dict[str, Estimate]:
    """A covariance's own parameters, whose first setting is the mode. By default, GPyTorch's."""
    parameters = covariance.parameters().items()
    return {f"kernel.{name}": mode_and_draws(each.squeeze(1)) for name, each in parameters}


@kernel_estimates.register
def _ard_estimates(covariance: ArdCovariance, data: StandardData) -> dict[str, Estimate]:
    estimates = {
        "lengthscale": by_input(covariance.effective_lengthscales * data.inputs.scale, data)
    }
    if covariance.warps is not None:
        estimates["warp"] = by_input(covariance.warps, data)
    if len(covariance.families) > 1:
        estimates["kernel_weight"] = mode_and_draws(covariance.weights, covariance.families)
    return estimates


@kernel_estimates.register
def _product_estimates(covariance: ProductCovariance, data: StandardData) -> dict[str, Estimate]:
    return {
        "lengthscale": by_input(covariance.effective_lengthscales * data.inputs.scale, data),
        "warp": by_input(covariance.warps, data),
        "input_weight": by_input(covariance.weights[:, 1:].sum(1), data),
    }


def _scaled(estimate: Estimate, factor: float) -> Estimate:
    parts = ("value", "std", "draws", "monte_carlo_std")
    return replace(estimate, **{part: factor * getattr(estimate, part) for part in parts})


def on_output_scale(
    estimates: dict[str, Estimate], warp: LogWarp | None, data: StandardData, output: int
) -> dict[str, Estimate]:
    """With a warp, its origin, and the signal and noise at its root-mean-square slope."""
    if warp is None:
        return estimates
    slope = float(warp.slope(data.y[:, output]).square().mean().sqrt())
    origin = data.outputs.restore(data.y.new_tensor(warp.origin))[data.outputs.varies][output]
    typical = {name: _scaled(estimates[name], slope) for name in ("signal_std", "noise_std")}
    return estimates | typical | {"log_origin": mode_and_draws(origin.expand(2))}


def gp_estimates(
    model: CovarianceModel, found: Hyperparameters, data: StandardData, output: int
) -> dict[str, Estimate]:
    """The kernel's parameters, the signal and any learned noise, for one column of `data.y`."""
    estimates, scale = (
        kernel_estimates(model.covariance(found.theta), data),
        data.output_scale[output],
    )
    estimates["signal_std"] = mode_and_draws(found.signal_variance.sqrt() * scale)
    if found.noise_variance.shape[1]:
        estimates["noise_std"] = mode_and_draws(found.noise_variance[:, 0].sqrt() * scale)
    return estimates
