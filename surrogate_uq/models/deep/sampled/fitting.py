"""The sampled deep GP for one output."""

from dataclasses import replace

import numpy as np

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.scaling import snap
from surrogate_uq.models.deep.sampled.covariance import LayeredCovariance
from surrogate_uq.models.deep.sampled.inference import infer_layers
from surrogate_uq.models.exact.process import ExactProcess
from surrogate_uq.models.exact.summaries import by_input, gp_estimates, kernel_estimates
from surrogate_uq.models.replicates import distinct_rows
from surrogate_uq.models.standardised import StandardData


def fit_sampled(
    data: StandardData,
    k: int,
    layers: int,
    width: int,
    varying_noise: bool,
    rng: np.random.Generator,
) -> tuple[ExactProcess, dict[str, Estimate]]:
    """The process for column `k` of `data.y`, and its hyperparameters in the user's units."""
    rows, given_rows = distinct_rows(data.x, data.y[:, k])
    x, y = data.x[rows], data.y[rows, k]
    evidence, found = infer_layers(snap(x), snap(y), layers, width, varying_noise, rng)
    process = ExactProcess.of(evidence, found.vectors, rng).with_varied_amplitude(rng)
    process = replace(process, x=x, y=y, given_rows=given_rows)
    return process, gp_estimates(evidence.model, found, data, k)


@kernel_estimates.register
def _direct_lengthscales(covariance: LayeredCovariance, data: StandardData) -> dict[str, Estimate]:
    direct = covariance.lengthscales[:, 0, 0, : len(data.input_names)]
    return {"lengthscale": by_input(direct * data.inputs.scale, data)}
