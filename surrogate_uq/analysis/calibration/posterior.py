"""The posterior of a simulator's parameters, given measurements of what it simulates."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from surrogate_uq.analysis.calibration.measurements import (
    Measurements,
    control_matrix,
    for_measurements,
    parameter_columns,
)
from surrogate_uq.analysis.calibration.misfit import Cells, Misfit
from surrogate_uq.analysis.calibration.sampling import draw_posterior
from surrogate_uq.analysis.columns import width
from surrogate_uq.analysis.inputs import Inputs
from surrogate_uq.core.estimate import Estimate, student_nodes
from surrogate_uq.core.result import Result
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.linalg import cholesky, diagonal, solve_lower
from surrogate_uq.numerics.random import RandomState, resolve_seed
from surrogate_uq.numerics.sampling.convergence import Diagnostics
from surrogate_uq.numerics.tensors import Array, row_blocks, to_numpy
from surrogate_uq.records import record

_CORRELATED_AT = 32  # draws at which a prediction samples the correlation of the surrogate's error
_PREDICTIVE = 256, 4  # posterior draws behind a prediction, and draws of the prediction for each
_NEW_CELLS = 64  # predicted at once; memory grows with the square of this
_POOR_FIT = 0.002  # the posterior predictive p-value below which the model misses the measurements
_MOST_OUTSIDE = 0.1  # the share of the posterior that may leave the runs without a notice


@record("calibration")
@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result):
    """The posterior that `calibrate` returns. Draws of all its Estimates correspond.

    Attributes
    ----------
    parameters : dict of str to Estimate
        The calibrated inputs, by name.
    noise_std : dict of str to Estimate
        The measurement noise of each output; empty if the noise was given.
    discrepancy_std : dict of str to Estimate
        The amplitude of each output's discrepancy; empty without a discrepancy.
    diagnostics : Diagnostics
        The sampler, its R-hat and effective sample size for each unknown, and its divergences.
    notices : tuple of str
        Reasons to doubt the result, as sentences.
    priors : Inputs
        The priors of the parameters.
    measurements : Measurements
        The observations, matched to the model's controls and outputs.
    model : Surrogate
        The surrogate of the simulator; for a table of readings of a field, its `pointwise` form.
    scores : ndarray of shape (draws, hyperparameters)
        Standard normal scores of the noise levels and of the discrepancy's hyperparameters.
    seed : int
        The seed that the calibration used, and that `predict` uses.
    """

    parameters: dict[str, Estimate]
    noise_std: dict[str, Estimate]
    discrepancy_std: dict[str, Estimate]
    diagnostics: Diagnostics
    notices: tuple[str, ...]
    priors: Inputs
    measurements: Measurements
    model: Surrogate
    scores: Array
    seed: int

    @cached_property
    def _misfit(self) -> Misfit:
        columns = parameter_columns(self.model, self.priors.names)
        misfit = Misfit.of(self.model, columns, self.measurements, bool(self.discrepancy_std))
        return misfit.reduced_near(*self._thinned, self.seed)

    @cached_property
    def _thinned(self) -> tuple[Array, Array]:
        rows = np.random.default_rng(self.seed).permutation(len(self.scores))[: _PREDICTIVE[0]]
        theta = np.column_stack([each.draws[rows] for each in self.parameters.values()])
        return theta, self.scores[rows]

    def predict(self, controls: Any = None, noise: bool = True) -> Estimate:
        """The posterior predictive distribution at each row of `controls`.

        Parameters
        ----------
        controls : table or array-like, optional
            Values of the inputs that were not calibrated. The default is those of the measurements.
        noise : bool, default True
            True predicts a new measurement. False predicts the real system, discrepancy included.

        Returns
        -------
        Estimate
            Of shape (n,) or (n, outputs). Its draws are not joint across entries.
        """
        data, outputs = self.measurements, width(self.model)
        names = data.control_names
        x = data.controls if controls is None else control_matrix(controls, names, self.model)
        rows, columns = np.divmod(np.arange(len(x) * outputs), outputs)
        measured = self._misfit.standardised(self._misfit.uses, self._thinned[0])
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
        misfit, (theta, own) = self._misfit, self._thinned
        old, n, scores = misfit.uses, len(misfit.measured), misfit.tensor(own)
        new = Cells(self.model, old.parameters, controls, outputs)
        both = replace(
            old, controls=np.vstack([old.controls, controls]), outputs=np.r_[old.outputs, outputs]
        )
        misfit = replace(misfit, correlation=both.correlation(theta[:_CORRELATED_AT], self.seed))
        centre, new_std = misfit.standardised(new, theta)
        stds, variance = torch.cat([std, new_std], 1), torch.zeros_like(centre)
        for rows in row_blocks(scores, len(both.outputs) ** 2):
            error = misfit.error_covariance(misfit.tensor(theta[rows]), stds[rows])
            joint = misfit.with_discrepancy(error, both, scores[rows])
            factor, _ = cholesky(misfit.with_noise(joint[:, :n, :n], scores[rows]))
            cross = solve_lower(factor, joint[:, :n, n:])
            white = solve_lower(factor, (misfit.measured - mean[rows])[..., None])
            centre[rows] += (cross * white).sum(1)
            variance[rows] = (diagonal(joint)[:, n:] - cross.square().sum(1)).clamp_min(0)
        if noise:
            variance += misfit.noise_std(new, scores).square()
        scales = misfit.scales(new)
        return to_numpy(centre) * scales, to_numpy(variance.sqrt()) * scales

    def __repr__(self) -> str:
        return f"Calibration({self.parameters!r})"


def _notices(misfit: Misfit, theta: Array, scores: Array) -> list[str]:
    cells, notices, count = misfit.uses, [], len(misfit.cells.outputs)
    some = slice(None, None, len(theta) // 64)
    outside = cells.model.extrapolating(cells.inputs(theta[some])).mean()
    if outside > _MOST_OUTSIDE:
        notices.append(
            f"{outside:.0%} of the posterior lies outside the simulator's runs, where the "
            "surrogate's error can explain anything. Add runs there, or allow for a biased "
            "simulator with discrepancy=True."
        )
    if misfit.data.noise_std is None and count < theta.shape[1] + 3:
        notices.append(
            "There are too few measurements to learn their noise, so the result leans on its "
            "prior; give noise=."
        )
    mean, std = misfit.standardised(cells, theta[some])
    error = misfit.error_covariance(misfit.tensor(theta[some]), std)
    matrix = misfit.of_measurements(error, misfit.tensor(scores[some]))
    squares = solve_lower(cholesky(matrix)[0], (misfit.measured - mean)[..., None]).square().sum(1)
    squares = squares[:, 0] + misfit.left_over(misfit.tensor(scores[some]))[0]
    if not misfit.adequate and not misfit.discrepancy:
        notices.append(
            f"The {count:,} measured values were reduced to {len(cells.outputs)}, which loses some "
            "detail, so the intervals are wider than they need be."
        )
    if stats.chi2.sf(to_numpy(squares), count).mean() < _POOR_FIT:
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

    The model's other inputs are controls, which are known for each measurement.

    Parameters
    ----------
    model : Surrogate
        A fitted surrogate of the simulator.
    observations : table, pair or array-like
        A table with a column for each control and measured output; a pair (controls, outputs);
        or, without controls, the outputs alone. NaN marks a gap. For a model of curves or fields,
        the table has the time or the place of each reading too.
    priors : mapping of str to distribution, or Inputs
        The parameters' priors. If the model's inputs have no names, these are its last ones.
    noise : float, array-like or table, optional
        The measurements' standard deviation: a number, one for each row, a table, or a dict by
        output. By default it is learned.
    discrepancy : bool, default False
        Whether to add a Gaussian process in the controls, for the simulator's bias.
    random_state : int, numpy.random.Generator or None, default 0
        The seed of the random draws.

    Returns
    -------
    Calibration
        Estimates of the `parameters`, the sampler's `diagnostics`, and `predict`.

    Raises
    ------
    ConvergenceError
        If the sampler does not converge.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy import stats
    >>> import surrogate_uq as suq
    >>> X = np.linspace(0, 2, 8)[:, None]
    >>> model = suq.ExactGP(hyperparameters="map").fit(X, X[:, 0] ** 2)
    >>> found = suq.calibrate(model, [2.2, 2.3], {"k": stats.uniform(0, 2)}, noise=0.05)
    >>> print(f"{found.parameters['k'].value:.1f}")
    1.5
    """
    priors = priors if isinstance(priors, Inputs) else Inputs(priors)
    model = for_measurements(model, observations, priors.names)
    columns = parameter_columns(model, priors.names)
    priors = priors.in_codes([model.input_names_[k] for k in columns], model.levels_)
    data, seed = Measurements.of(model, columns, observations, noise), resolve_seed(random_state)
    misfit, theta, scores, diagnostics = draw_posterior(
        Misfit.of(model, columns, data, bool(discrepancy)), priors, seed
    )
    noise_std, discrepancy_std = (
        {name: Estimate.from_draws(draws) for name, draws in misfit.by_output(levels).items()}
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
