"""The probability that an output passes a threshold, down to rare events."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from sklearn.utils.validation import check_is_fitted

from surrogate_uq.analysis.columns import (
    Output,
    column_name,
    output_column,
    path_values,
    require_named_inputs,
    training_data,
)
from surrogate_uq.analysis.inputs import as_distribution
from surrogate_uq.analysis.reliability.limit_state import (
    COMMON,
    LimitState,
    around,
    threshold_and_sign,
    weighted_scores,
)
from surrogate_uq.analysis.statistics.monte_carlo import BATCHES
from surrogate_uq.core.estimate import Estimate, student_nodes
from surrogate_uq.core.options import require_count
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.numerics.random import RandomState, resolve_seed
from surrogate_uq.numerics.sampling.proposal import Proposal, resample
from surrogate_uq.numerics.sampling.subset import SMALLEST_PROBABILITY
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_PILOT_POINTS, _CLOUD = 4096, 1024  # drawn, and resampled from those, to refine the proposal
_KEPT_POINTS = 400  # failing inputs, for the report to plot
_CERTAIN = 8.0  # standard deviations from the threshold, past which paths are not consulted


@record("failure_probability")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FailureProbability(Estimate):
    """An Estimate whose draws are the probabilities of sampled functions; `value` is their median.

    They can differ by powers of ten, so their mean would be set by the few largest.

    Attributes
    ----------
    output : str
        The name of the output that can fail.
    threshold : float
        The value at which it fails.
    above : bool
        Whether failure lies above the threshold.
    input_names : tuple of str
        The columns of `failing` and `runs`.
    failing : ndarray of shape (n, inputs)
        Typical inputs, given failure. It is empty if no failure was found.
    runs : ndarray of shape (runs, inputs)
        The model's training inputs.
    runs_failing : int
        How many of those runs are past the threshold.
    extrapolating : float
        The share of the probability that lies outside the runs.
    seed : int
        The seed that was used.
    """

    output: str
    threshold: float
    above: bool
    input_names: tuple[str, ...]
    failing: Array
    runs: Array
    runs_failing: int
    extrapolating: float
    seed: int

    def __repr__(self) -> str:
        low, high = self.interval(0.95)
        return f"FailureProbability({self.value:.3g}; 95% interval {low:.3g} to {high:.3g})"


def _refined(state: LimitState, proposal: Proposal, rng: np.random.Generator) -> Proposal:
    """One cross-entropy step, which shares the draws among failure regions by their weight."""
    scores, weights = weighted_scores(proposal, _PILOT_POINTS, rng)
    index = state.reliability_index(state.points(scores))
    targets = [weights * (index > 0), weights * special.ndtr(index)]
    clouds = [scores[resample(target, _CLOUD, rng)] for target in targets if target.any()]
    return around(clouds, rng) if clouds and targets[0].mean() < COMMON else proposal


def failure_probability(
    model: Surrogate,
    inputs: Any,
    *,
    above: float | None = None,
    below: float | None = None,
    output: Output = None,
    n: int = 2**15,
    paths: int = 256,
    random_state: RandomState = 0,
) -> FailureProbability:
    """The probability that an output is above or below a threshold, down to rare events.

    Subset simulation on the posterior finds the failure regions. Each sampled function is then
    integrated by importance sampling, so that the interval holds the surrogate's error as well
    as the Monte Carlo error.

    Parameters
    ----------
    model : Surrogate
        A fitted model.
    inputs : mapping of str to distribution, or Inputs
        The distribution of the inputs. Samples are refused, since they cannot reach the tails.
    above, below : float, optional
        The threshold, and on which side of it a run fails. Give exactly one.
    output : str or int, optional
        The name or index of the output, if the model has several.
    n : int, default 32768
        The number of points at which each sampled function is evaluated.
    paths : int, default 256
        The number of sampled functions.
    random_state : int, numpy.random.Generator or None, default 0
        The seed of the random draws.

    Returns
    -------
    FailureProbability
        An Estimate of the probability, with typical `failing` inputs.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy import stats
    >>> import surrogate_uq as suq
    >>> X = np.linspace(-5, 5, 12)[:, None]
    >>> model = suq.ExactGP(hyperparameters="map").fit(X, 2 * X[:, 0])
    >>> found = suq.failure_probability(model, {"load": stats.norm()}, above=6, n=4096, paths=32)
    >>> print(f"{found.value:.0e}")
    1e-03
    """
    require_count("paths", paths, minimum=2)
    require_count("n", n, minimum=2 * BATCHES)
    check_is_fitted(model)
    require_named_inputs(model, "failure_probability")
    distribution = as_distribution(inputs, model)
    if distribution is None:
        raise ValueError(
            "failure_probability needs the inputs' distributions, to reach beyond any sample; "
            "for samples, use propagate(model, samples).probability_above(threshold)"
        )
    column = output_column(model, output)
    state = LimitState(model, distribution, column, *threshold_and_sign(above, below))
    seed = resolve_seed(random_state)
    rng = np.random.default_rng(seed)
    scores, weights = weighted_scores(_refined(state, state.search(rng), rng), n, rng)
    X = state.points(scores)
    index = state.reliability_index(X)
    fails = np.tile(index > 0, (paths, 1))
    if (unsure := np.abs(index) < _CERTAIN).any():
        values = path_values(model.sample_paths(paths, rng), X[unsure], [column])[..., 0]
        fails[:, unsure] = state.sign * (values - state.threshold) > 0

    # The smaller of the two events is the one that is counted, so that a sure failure gives 1.
    mostly = bool(weights @ (index > 0) > weights.sum() / 2)
    batches = zip(np.hsplit(fails != mostly, BATCHES), np.split(weights, BATCHES), strict=True)
    by_batch = np.stack([counted @ w / len(w) for counted, w in batches])
    by_path = np.abs(mostly - by_batch.mean(0))
    floor = 1 / len(X) if mostly else SMALLEST_PROBABILITY
    sampling = np.maximum(by_batch.std(0, ddof=1) / np.sqrt(BATCHES), floor)
    nodes = rng.permutation(student_nodes(paths, BATCHES - 1))

    typical = weights * fails.mean(0)
    failing = X[resample(typical, _KEPT_POINTS, rng)] if typical.any() else X[:0]
    observed = training_data(model)[1][:, column]
    return FailureProbability(
        value=np.median(by_path).clip(0, 1),
        std=np.hypot(by_path.std(ddof=1), np.median(sampling)),
        draws=(by_path + nodes * sampling).clip(0, 1),
        monte_carlo_std=np.median(sampling),
        output=column_name(model, column),
        threshold=state.threshold,
        above=state.sign > 0,
        input_names=distribution.names,
        failing=failing,
        runs=model.X_train_,
        runs_failing=int((state.sign * (observed - state.threshold) > 0).sum()),
        extrapolating=float(model.extrapolating(failing).mean()) if len(failing) else 0.0,
        seed=seed,
    )
