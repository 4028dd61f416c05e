"""The probability that an output passes a threshold, down to rare events."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from surrogate_uq.analysis.columns import (
    Output,
    column_name,
    output_column,
    require_named_inputs,
    training_data,
)
from surrogate_uq.analysis.inputs import as_distribution
from surrogate_uq.analysis.reliability.doubts import never_run, unresolved
from surrogate_uq.analysis.reliability.importance import importance
from surrogate_uq.analysis.reliability.limit_state import LimitState, threshold_and_sign
from surrogate_uq.analysis.reliability.sampling import sample_failures
from surrogate_uq.analysis.statistics.monte_carlo import BATCHES
from surrogate_uq.core.columns import Columns
from surrogate_uq.core.estimate import Estimate, student_nodes
from surrogate_uq.core.messages import Level, percent
from surrogate_uq.core.options import require_count
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.models.classifier.estimator import GPClassifier
from surrogate_uq.numerics.random import RandomState, resolve_seed
from surrogate_uq.numerics.sampling.proposal import resample
from surrogate_uq.numerics.tensors import Array
from surrogate_uq.records import record

_MOSTLY_INSIDE = 0.25  # of the failing inputs; a larger share outside the runs is a caution
_KEPT_POINTS = 400  # failing inputs, for the report to plot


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
    event : str
        What counts as a failure, in words.
    importance : Estimate or None
        By input, its share in driving failure: how far its distribution, given failure, is from
        its usual one. The shares sum to one. For a plane limit state and a rare event they are
        close to the squared direction cosines of FORM. None if no failure was found.
    noise : bool
        Whether run-to-run scatter is included.
    outcome : str or None
        For a classifier, the label whose probability this is.
    doubts : tuple of str
        Why the interval is wider than the sampled functions alone would make it.
    columns : Columns or None
        The kind and levels of each input.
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
    importance: Estimate | None = None
    noise: bool = False
    outcome: str | None = None
    doubts: tuple[str, ...] = ()
    columns: Columns | None = None

    @property
    def event(self) -> str:
        """What counts as a failure, as in "stress > 250"."""
        if self.outcome is not None:
            return f"{self.output} = {self.outcome}"
        return f"{self.output} {'>' if self.above else '<'} {self.threshold:.12g}"

    def __repr__(self) -> str:
        low, high = self.interval(0.95)
        return f"FailureProbability({self.value:.3g}; 95% interval {low:.3g} to {high:.3g})"


def cautions(found: FailureProbability) -> list[tuple[Level, str]]:
    """Why the interval is wide, and what would make the probability less sure than it says."""
    sentences = list(found.doubts)
    if not (found.runs_failing or found.doubts):
        sentences.append(
            "No run is past the threshold, so this rests on extrapolation; add runs near it."
        )
    if found.extrapolating > _MOSTLY_INSIDE:
        share = percent(found.extrapolating)
        sentences.append(f"Of the failing inputs, {share} lie outside the runs.")
    return [("caution", sentence) for sentence in sentences]


def _event(
    model: Surrogate | GPClassifier, above: float | None, below: float | None, outcome: Any
) -> tuple[Surrogate, float, int]:
    """A regression model, its threshold, and the side on which a run fails."""
    if not isinstance(model, GPClassifier):
        if outcome is not None:
            raise ValueError("outcome= is for a GPClassifier; give above= or below=")
        return model, *threshold_and_sign(above, below)
    labels = model.classes_.tolist()
    if outcome not in labels or (above, below) != (None, None):
        raise ValueError(f"for a classifier, give outcome= alone, as one of {labels}")
    return model.probability_.latent(), 0.0, 2 * labels.index(outcome) - 1


def failure_probability(
    model: Surrogate | GPClassifier,
    inputs: Any,
    *,
    above: float | None = None,
    below: float | None = None,
    outcome: Any = None,
    output: Output = None,
    noise: bool = True,
    n: int | None = None,
    paths: int = 256,
    random_state: RandomState = 0,
) -> FailureProbability:
    """The probability that an output is above or below a threshold, down to rare events.

    Subset simulation on the posterior finds the failure regions. Each sampled function is then
    integrated by importance sampling, so that the interval holds the surrogate's error as well
    as the Monte Carlo error. Where the runs cannot support an estimate, the interval is widened,
    and `doubts` says why.

    Parameters
    ----------
    model : Surrogate or GPClassifier
        A fitted model.
    inputs : mapping of str to distribution, or Inputs
        The distribution of the inputs. Samples are refused, since they cannot reach the tails.
    above, below : float, optional
        The threshold, and on which side of it a run fails. Give exactly one.
    outcome : optional
        For a classifier, in their place: the label that counts as a failure.
    output : str or int, optional
        The name or index of the output, if the model has several.
    noise : bool, default True
        True gives the probability that a single run fails, with its run-to-run scatter. False
        gives the probability that the mean response does.
    n : int, optional
        The number of points at which each sampled function is evaluated. By default they are
        doubled, up to 32,768, until the Monte Carlo error is small beside the surrogate's or 1%.
    paths : int, default 256
        The number of sampled functions.
    random_state : int, numpy.random.Generator or None, default 0
        The seed of the random draws.

    Returns
    -------
    FailureProbability
        An Estimate of the probability, with each input's `importance` and typical `failing` inputs.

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
    if n is not None:
        require_count("n", n, minimum=2 * BATCHES)
    check_is_fitted(model)
    name = getattr(model, "outcome_name_", None)
    model, threshold, sign = _event(model, above, below, outcome)
    require_named_inputs(model, "failure_probability")
    distribution = as_distribution(inputs, model)
    if distribution is None:
        raise ValueError(
            "failure_probability needs the inputs' distributions, to reach beyond any sample; "
            "for samples, use propagate(model, samples).probability_above(threshold)"
        )
    column = output_column(model, output)
    state = LimitState(model, distribution, column, threshold, sign, bool(noise))
    seed = resolve_seed(random_state)
    rng = np.random.default_rng(seed)
    sample = sample_failures(state, paths, n, rng)
    by_path, sampling = sample.probabilities()
    draws = (by_path + rng.permutation(student_nodes(paths, BATCHES - 1)) * sampling).clip(0, 1)
    draws, doubts = unresolved(state, sample, draws)
    draws, unseen = never_run(state, draws)

    typical = sample.weights * sample.chances.mean(0)
    failing = sample.X[resample(typical, _KEPT_POINTS, rng)] if typical.any() else sample.X[:0]
    observed = training_data(model)[1][:, column]
    return FailureProbability(
        value=np.median(by_path).clip(0, 1),
        std=max(np.hypot(by_path.std(ddof=1), np.median(sampling)), draws.std()),
        draws=draws,
        monte_carlo_std=np.median(sampling),
        output=name or column_name(model, column),
        threshold=threshold,
        above=sign > 0,
        input_names=distribution.names,
        failing=failing,
        runs=model.X_train_,
        runs_failing=int((sign * (observed - threshold) > 0).sum()),
        extrapolating=float(model.extrapolating(failing).mean()) if len(failing) else 0.0,
        seed=seed,
        importance=importance(sample, distribution),
        noise=state.noise,
        outcome=None if outcome is None else str(outcome),
        doubts=(*doubts, *unseen),
        columns=model.columns_,
    )
