"""Draws of hyperparameters as named Estimates in the user's units."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from torch import Tensor

from surrogate_uq.models.estimate import Estimate
from surrogate_uq.models.standardised import StandardData
from surrogate_uq.numerics.ard import ArdCovariance
from surrogate_uq.numerics.covariance import CovarianceModel
from surrogate_uq.numerics.gpytorch_covariance import GPyTorchCovariance
from surrogate_uq.numerics.hyperparameters import Hyperparameters
from surrogate_uq.numerics.sampled.layers import LayeredCovariance
from surrogate_uq.numerics.tensors import to_numpy


def mode_and_draws(values: Tensor, labels: Sequence[str] | None = None) -> Estimate:
    """An Estimate whose value is the first row, and whose draws are the rest."""
    return replace(Estimate.from_draws(values[1:], labels), value=to_numpy(values[0]).copy()[()])


def _by_input(values: Tensor, data: StandardData) -> Estimate:
    """Constant inputs are left out."""
    varies = data.inputs.varies
    return mode_and_draws(values[:, varies], list(compress(data.input_names, varies.tolist())))


def _ard_estimates(covariance: ArdCovariance, data: StandardData) -> dict[str, Estimate]:
    """The first member of `covariance` is the mode."""
    estimates = {
        "lengthscale": _by_input(covariance.effective_lengthscales * data.inputs.scale, data)
    }
    if covariance.warps is not None:
        estimates["warp"] = _by_input(covariance.warps, data)
    if len(covariance.families) > 1:
        estimates["kernel_weight"] = mode_and_draws(covariance.weights, covariance.families)
    return estimates


def gp_estimates(
    model: CovarianceModel, found: Hyperparameters, data: StandardData, output: int
) -> dict[str, Estimate]:
    """The kernel's parameters, the signal and any learned noise, for one column of `data.y`."""
    covariance, scale = model.covariance(found.theta), data.output_scale[output]
    if isinstance(covariance, ArdCovariance):
        estimates = _ard_estimates(covariance, data)
    elif isinstance(covariance, LayeredCovariance):
        direct = covariance.lengthscales[:, 0, 0, : len(data.input_names)]
        estimates = {"lengthscale": _by_input(direct * data.inputs.scale, data)}
    else:
        assert isinstance(covariance, GPyTorchCovariance)
        parameters = covariance.parameters().items()
        estimates = {f"kernel.{name}": mode_and_draws(each.squeeze(1)) for name, each in parameters}
    estimates["signal_std"] = mode_and_draws(found.signal_variance.sqrt() * scale)
    if found.noise_variance.shape[1]:
        estimates["noise_std"] = mode_and_draws(found.noise_variance[:, 0].sqrt() * scale)
    return estimates
