"""The posterior of a simulator's parameters, given measurements of what it simulates."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.analysis.measurements import Measurements, control_matrix, parameter_columns
from surrogate_uq.analysis.misfit import Cells, Misfit
from surrogate_uq.models.bayes import Diagnostics
from surrogate_uq.models.estimate import Estimate, student_nodes
from surrogate_uq.models.regression import ConvergenceError
from surrogate_uq.models.surrogate import Surrogate
from surrogate_uq.numerics.diagnostics import effective_size, rhat
from surrogate_uq.numerics.interpolant import cubic_interpolant
from surrogate_uq.numerics.linalg import cholesky, diagonal, solve_lower
from surrogate_uq.numerics.random import RandomState, permutation, resolve_seed
from surrogate_uq.numerics.tempering import steered_chains, temper
from surrogate_uq.numerics.tensors import Array, row_blocks, to_numpy
from surrogate_uq.records import record

_SCORES = np.linspace(-8, 8, 4097)  # at which the priors' quantiles are tabulated
_ANCHORS = 192
_CORRELATED_AT = 128  # parameter values at which the surrogate's error correlation is sampled
_BLOCKS = (4, 8, 12, 80)  # the most in each attempt
_PREDICTIVE = 256, 4  # posterior draws behind a prediction, and draws of the prediction for each
_NEW_CELLS = 64
_POOR_FIT = 0.002


@record("steered_diagnostics")
class SteeredDiagnostics(Diagnostics):
    """A divergence here is of the stand-in that steers the chains, and only a rejected proposal."""

    @property
    def converged(self) -> bool:
        return Diagnostics(self.method, self.rhat, self.ess, 0, self.chains, self.draws).converged


@record("calibration")
@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """The posterior. Draws of all its Estimates correspond, chain after chain."""

    parameters: dict[str, Estimate]
    noise_std: dict[str, Estimate]  # by output, where it was learned
    discrepancy_std: dict[str, Estimate]  # by output; empty without a discrepancy
    diagnostics: Diagnostics
    notices: tuple[str, ...]
    priors: Inputs
    measurements: Measurements
    model: Surrogate
    scores: Array  # (draws, ·): normal scores of the noise and the discrepancy's hyperparameters
    seed: int

    @cached_property
    def _misfit(self) -> Misfit:
        columns = parameter_columns(self.model, self.priors.names)
        return Misfit.of(self.model, columns, self.measurements, bool(self.discrepancy_std))

    @cached_property
    def _thinned(self) -> tuple[Array, Tensor]:
        rows = np.random.default_rng(self.seed).permutation(len(self.scores))[: _PREDICTIVE[0]]
        theta = np.column_stack([each.draws[rows] for each in self.parameters.values()])
        return theta, self._misfit.tensor(self.scores[rows])

    def predict(self, controls: Any = None, noise: bool = True) -> Estimate:
        """The posterior predictive distribution at each row of `controls`, (n,) or (n, outputs).

        It is that of a new measurement, or with `noise=False` of the real system, discrepancy
        included. `controls` defaults to those of the measurements. Each entry's draws are its own:
        they are not joint across rows.
        """
        data, outputs = self.measurements, len(self.model.output_names_)
        x = data.controls if controls is None else control_matrix(controls, data.control_names)
        rows, columns = np.divmod(np.arange(len(x) * outputs), outputs)
        measured = self._misfit.standardised(self._misfit.cells, self._thinned[0])
        blocks = [slice(start, start + _NEW_CELLS) for start in range(0, len(rows), _NEW_CELLS)]
        parts = [self._conditional(x[rows[b]], columns[b], *measured, noise) for b in blocks]
        mean, std = (np.hstack(part) for part in zip(*parts, strict=True))
        nodes = student_nodes(int(np.prod(_PREDICTIVE)), np.inf)
        nodes = np.random.default_rng(self.seed).permutation(nodes).reshape(-1, len(mean), 1)
        shape = len(x), *self.model.output_shape_
        spread = np.sqrt(mean.var(0) + np.square(std).mean(0)).reshape(shape)
        draws = (mean + nodes * std).reshape(-1, *shape)
        return Estimate(mean.mean(0).reshape(shape), spread, draws, 0 * spread)

    def _conditional(
        self, controls: Array, outputs: np.ndarray, mean: Tensor, std: Tensor, noise: bool
    ) -> tuple[Array, Array]:
        """The mean and standard deviation of new cells, for each posterior draw."""
        misfit, (theta, scores) = self._misfit, self._thinned
        old, n = misfit.cells, len(misfit.measured)
        new = Cells(self.model, old.parameters, controls, outputs)
        both = replace(
            old, controls=np.vstack([old.controls, controls]), outputs=np.r_[old.outputs, outputs]
        )
        correlation = both.correlation(theta[: _CORRELATED_AT // 4], self.seed)
        centre, new_std = misfit.standardised(new, theta)
        stds, variance = torch.cat([std, new_std], 1), torch.zeros_like(centre)
        for rows in row_blocks(scores, len(both.outputs) ** 2):
            shared = correlation(misfit.tensor(theta[rows]))
            joint = misfit.covariance(both, stds[rows], shared, scores[rows])
            factor, _ = cholesky(misfit.with_noise(joint[:, :n, :n], scores[rows]))
            cross = solve_lower(factor, joint[:, :n, n:])
            white = solve_lower(factor, (misfit.measured - mean[rows])[..., None])
            centre[rows] += (cross * white).sum(1)
            variance[rows] = (diagonal(joint)[:, n:] - cross.square().sum(1)).clamp_min(0)
        if noise:
            variance += misfit.noise_std(new, scores).square()
        scales = misfit.output_scales[outputs]
        return to_numpy(centre) * scales, to_numpy(variance.sqrt()) * scales

    def __repr__(self) -> str:
        return f"Calibration({self.parameters!r})"


def _quantile_function(priors: Inputs, misfit: Misfit) -> Callable[[Tensor], Tensor]:
    """Independent normal scores -> parameters, differentiably, for any SciPy distribution."""
    for name, prior in priors.marginals.items():
        if not hasattr(prior, "pdf"):
            raise ValueError(
                f"the prior of {name!r} must be a continuous SciPy distribution; to hold an input "
                "fixed, give its value with the observations"
            )
    d = len(priors.names)
    levels = np.tile(special.ndtr(_SCORES)[:, None], d)
    table = misfit.tensor(Inputs(priors.marginals).from_unit_cube(levels))
    correlation = np.eye(d) if priors.correlation is None else priors.correlation
    mixing = misfit.tensor(np.linalg.cholesky(correlation).T)

    def parameters(scores: Tensor) -> Tensor:
        place = (scores.nan_to_num() @ mixing - _SCORES[0]) / (_SCORES[1] - _SCORES[0])
        place = place.clamp(0, len(_SCORES) - 1.001)
        below = place.detach().long()
        return table.gather(0, below).lerp(table.gather(0, below + 1), place - below)

    return parameters


def _stand_in(
    misfit: Misfit, parameters: Callable[[Tensor], Tensor], unit: Tensor, scores: Tensor
) -> Callable[[Tensor], Tensor]:
    """The likelihood with the surrogate interpolated: over `scores`, and into their tails."""
    d, centre = scores.shape[1], scores.mean(0)
    anchors = parameters(torch.cat([scores, centre + 2.5 * (scores[::4] - centre)])).unique(dim=0)
    moments = torch.cat(misfit.standardised(misfit.cells, to_numpy(anchors)), 1)
    interpolant = cubic_interpolant(anchors / unit, moments)

    def log_likelihood(z: Tensor) -> Tensor:
        theta = parameters(z[:, :d])
        mean, std = interpolant(theta / unit).chunk(2, 1)
        return misfit.log_likelihood(theta, mean, std, z[:, d:])

    return log_likelihood


def _sample(misfit: Misfit, priors: Inputs, seed: int) -> tuple[Misfit, Array, Array, Diagnostics]:
    """The final misfit, and draws of the parameters and of its own scores that pass diagnostics."""
    rng, d = np.random.default_rng(seed), len(priors.names)
    parameters = _quantile_function(priors, misfit)
    width = len(misfit.measured) ** 2

    def log_likelihood(points: Array) -> Array:
        z = misfit.tensor(points)
        theta = parameters(z[:, :d])
        mean, std = misfit.standardised(misfit.cells, to_numpy(theta))
        parts = [
            misfit.log_likelihood(theta[b], mean[b], std[b], z[b, d:]) for b in row_blocks(z, width)
        ]
        return to_numpy(torch.cat(parts))

    misfit = misfit.correlated_at(priors.sample(_CORRELATED_AT // 2, rng), seed)
    particles = misfit.tensor(rng.permutation(temper(log_likelihood, d + sum(misfit.sizes), rng)))
    misfit = misfit.correlated_at(to_numpy(parameters(particles[:_CORRELATED_AT, :d])), seed)

    kinds = ("noise", "discrepancy", "lengthscale")
    own = [f"{kind} {k}" for kind, n in zip(kinds, misfit.sizes, strict=True) for k in range(n)]
    names, unit = (*priors.names, *own), misfit.tensor(priors.sample(64).std(0))
    for attempt, most in enumerate(_BLOCKS):  # each learns from the draws of the one before
        stand_in = _stand_in(misfit, parameters, unit, particles[: _ANCHORS * (1 + attempt), :d])
        chains = steered_chains(log_likelihood, stand_in, particles, attempt, rng)
        blocks, divergences = [], 0
        for block, divergent in islice(chains, most):
            blocks.append(block)
            z, divergences = torch.cat(blocks, 1), divergences + divergent
            theta = parameters(z[..., :d].flatten(0, 1))
            values = torch.cat([theta.view(len(z), -1, d), z[..., d:]], -1)
            rhats, sizes = (
                dict(zip(names, f(values).tolist(), strict=True)) for f in (rhat, effective_size)
            )
            diagnostics = SteeredDiagnostics("hmc", rhats, sizes, divergences, len(z), len(theta))
            if diagnostics.converged:
                return misfit, to_numpy(theta), to_numpy(z[..., d:].flatten(0, 1)), diagnostics
        particles = z.flatten(0, 1)[permutation(rng, len(theta), z)]
    raise ConvergenceError(
        f"the calibration did not converge: {diagnostics}. The measurements may fix only a "
        "combination of the parameters: give noise=, narrow the priors, or fix a parameter"
    )


def _notices(misfit: Misfit, theta: Array, scores: Array) -> list[str]:
    cells, notices = misfit.cells, []
    some = slice(None, None, len(theta) // 64)
    outside = cells.model.extrapolating(cells.inputs(theta[some])).mean()
    if outside > 0.1:
        notices.append(
            f"{outside:.0%} of the posterior lies outside the simulator's runs, where the "
            "surrogate's error can explain anything. Add runs there, or allow for a biased "
            "simulator with discrepancy=True."
        )
    if misfit.data.noise_std is None and len(cells.outputs) < theta.shape[1] + 3:
        notices.append(
            "There are too few measurements to learn their noise, so the result leans on its "
            "prior; give noise=."
        )
    mean, std = misfit.standardised(cells, theta[some])
    own = misfit.tensor(scores[some])
    matrix = misfit.of_measurements(misfit.tensor(theta[some]), std, own)
    squares = solve_lower(cholesky(matrix)[0], (misfit.measured - mean)[..., None]).square().sum(1)
    if stats.chi2.sf(to_numpy(squares), len(cells.outputs)).mean() < _POOR_FIT:
        remedy = "the noise" if misfit.discrepancy else "the noise, or use discrepancy=True"
        notices.append(
            "No parameters reproduce the measurements within their noise, so the intervals are "
            f"too narrow; check the priors and {remedy}."
        )
    return notices


def calibrate(
    model: Surrogate,
    observations: Any,
    priors: Mapping[str, Any] | Inputs,
    *,
    noise: Any = None,
    discrepancy: bool = False,
    random_state: RandomState = 0,
) -> Calibration:
    """The posterior of the inputs named in `priors`, with the surrogate's error included.

    The model's other inputs are controls, known for each measurement. `observations` is a table
    with a column for each control and measured output, a pair (controls, outputs), or without
    controls the outputs alone. `noise` is the measurements' standard deviation: a number, one per
    row, a table, or a dict by output; by default it is learned. `discrepancy` adds a Gaussian
    process in the controls, for the simulator's bias.
    """
    priors = priors if isinstance(priors, Inputs) else Inputs(priors)
    columns = parameter_columns(model, priors.names)
    data, seed = Measurements.of(model, columns, observations, noise), resolve_seed(random_state)
    misfit, theta, scores, diagnostics = _sample(
        Misfit.of(model, columns, data, bool(discrepancy)), priors, seed
    )
    noise_std, discrepancy_std = (
        {
            name: Estimate.from_draws(levels[:, group] * scale)
            for name, group, scale in zip(
                model.output_names_, misfit.groups, misfit.output_scales, strict=True
            )
            if group >= 0 and levels.shape[1]
        }
        for levels in misfit.levels(misfit.tensor(scores))[:2]
    )
    return Calibration(
        parameters=dict(zip(priors.names, map(Estimate.from_draws, theta.T), strict=True)),
        noise_std=noise_std,
        discrepancy_std=discrepancy_std,
        diagnostics=diagnostics,
        notices=tuple(_notices(misfit, theta, scores)),
        priors=priors,
        measurements=data,
        model=copy.copy(model),
        scores=scores,
        seed=seed,
    )
