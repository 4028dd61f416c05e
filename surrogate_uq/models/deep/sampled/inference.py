"""Sampled inference: an exact output layer, averaged over draws of the hidden layers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.process import IndependentOutputs
from surrogate_uq.core.scaling import snap
from surrogate_uq.models.deep.inference import DeepFit, DeepInference
from surrogate_uq.models.deep.sampled.covariance import LayeredCovariance
from surrogate_uq.models.deep.sampled.posterior import ANNEALING_STEPS, infer_layers
from surrogate_uq.models.exact.estimator import Rows, fitted_output
from surrogate_uq.models.exact.summaries import by_input, kernel_estimates
from surrogate_uq.models.replicates import distinct_rows
from surrogate_uq.models.standardised import StandardData
from surrogate_uq.numerics.runtime.ranks import Ranks

_MOST_ROWS = 3000  # every step of the search factorises several n x n matrices


@dataclass(frozen=True)
class SampledInference(DeepInference):
    """Each output gets its own layers."""

    name = "sampled"

    noise: str | None

    def obstacles(self, rows: int, ranks: Ranks) -> Iterator[str]:
        yield from super().obstacles(rows, ranks)
        if rows > _MOST_ROWS:
            yield f"takes at most {_MOST_ROWS:,} rows, unlike 'minibatch'"

    def fit(self, data: StandardData, rng: np.random.Generator, seed: int) -> DeepFit:
        options = self.hidden_layers, self.hidden_width or 1, self.noise is not None
        fits, samplers = [], {}
        for k, output in enumerate(data.output_names):
            kept, given = distinct_rows(data.x, data.y[:, k])
            rows = Rows(data.x[kept], data.y[kept, k], given)
            x, y = snap(rows.x), snap(rows.y)
            evidence, found, samplers[output] = infer_layers(x, y, *options, rng)
            fits.append(fitted_output(evidence, found, data, k, rows, rng))
        processes, estimates = zip(*fits, strict=True)
        attributes = {"n_iter_": ANNEALING_STEPS, "samplers_": samplers}
        return DeepFit(IndependentOutputs(processes), {}, list(estimates), attributes)


@kernel_estimates.register
def _direct_lengthscales(covariance: LayeredCovariance, data: StandardData) -> dict[str, Estimate]:
    direct = covariance.lengthscales[:, 0, 0, : len(data.input_names)]
    return {"lengthscale": by_input(direct * data.inputs.scale, data)}
