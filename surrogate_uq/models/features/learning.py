"""Learning the features of some runs, for any model to be fitted on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import linalg
from torch import Tensor

from surrogate_uq.core.columns import Column, Levels
from surrogate_uq.core.messages import listing
from surrogate_uq.core.process import Process
from surrogate_uq.core.scaling import Scaling
from surrogate_uq.core.unseen import mixed_values
from surrogate_uq.models.features.pilot import Fit, Pilot
from surrogate_uq.models.features.places import learn_places, level_features
from surrogate_uq.models.features.process import InputMap, LevelDoubt, Mapped, Variants
from surrogate_uq.models.features.scales import (
    LEAST_SPAN,
    Scales,
    choose_logs,
    spans_decades,
    standardised,
)
from surrogate_uq.numerics.optimise.lbfgs import scipy_blas
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks
from surrogate_uq.numerics.tensors import Array, to_numpy

_SEARCH_ROWS, _ROWS_PER_LEVEL = 120, 6  # the larger number serves to compare scales and starts
_MOST_ROWS = 500  # that refine the places; with more runs, their uncertainty no longer counts
# A log thins out evenly spread runs at one end. With more runs than this, that costs more detail
# than a pilot can see, so only inputs whose runs are spread over decades are logged.
_MOST_JUDGED = 20 * _SEARCH_ROWS
_REFINING_STEPS = 20
_MOST_OUTPUTS = 4  # more are replaced by as many principal components
_FLOOR = 0.01  # a log is exact down to this share of the smallest run
_VARIANTS, _NUDGE = 16, 0.1  # draws of the hyperparameters, and the share of each that is taken
_PROBES = 64
_UNSEEN_STD = 1.5  # of the output at a level without runs, in units of that over the runs


@dataclass(frozen=True, eq=False)
class Features:
    """Called on inputs (n, d), it gives standardised features (n, D).

    The features of one categorical input share a scale, which keeps the distances between levels.
    """

    map: InputMap | None  # None if the features are the inputs
    scaling: Scaling
    names: tuple[str, ...]
    sources: tuple[int, ...]  # the input behind each feature
    notices: tuple[str, ...] = ()
    doubt: tuple[tuple[Variants, ...], Tensor, Tensor] | None = None  # as in `LevelDoubt`

    def __call__(self, x: Tensor) -> Tensor:
        return self.scaling.standardise(x if self.map is None else self.map(x))

    def on_inputs(self, process: Process, x: Tensor) -> Process:
        """A process on features before `scaling`, as one on inputs. `x` are those of the runs."""
        if self.map is None:
            return process
        mapped = Mapped(process, self.map)
        if self.doubt is None:
            return mapped
        return LevelDoubt(mapped, self.map, *self.doubt).tempered(mixed_values(x, _PROBES))


class _Response(NamedTuple):
    """Values for a pilot to fit. A change in them changes the outputs by `loadings` times it."""

    values: Array
    loadings: Array
    is_log: bool = False


def _responses(y: Array) -> list[list[_Response]]:
    """For each output, or leading component, the scales that it may have."""
    varying = np.flatnonzero(np.ptp(y, axis=0))
    if len(varying) > _MOST_OUTPUTS:
        left, sizes, axes = np.linalg.svd(standardised(y), full_matrices=False)
        kept = np.flatnonzero(sizes > 1e-3 * sizes[0])[:_MOST_OUTPUTS]
        return [[_Response(left[:, k] * sizes[k], axes[k] * y.std(0))] for k in kept]
    found = []
    for k in varying:
        found.append([plain := _Response(y[:, k], np.eye(y.shape[1])[k])])
        if spans_decades(y[:, k]):
            found[-1].append(_Response(np.log(y[:, k]), plain.loadings, True))
    return found


def _pilot_rows(x: Array, y: Array, levels: NDArray[np.intp]) -> NDArray[np.intp]:
    """Runs in an order whose every beginning is a fair sample with all the levels in it."""
    rows = np.arange(len(x))
    if len(x) <= 4 * _MOST_ROWS:  # copies would pass for exact data, and the order must not matter
        rows = np.unique(np.c_[x, y], axis=0, return_index=True)[1]
    rows = np.random.default_rng(0).permutation(rows)
    turns = np.zeros((len(rows), levels.shape[1]), np.intp)  # runs of its level before each
    for turn, level in zip(turns.T, levels[rows].T, strict=True):
        order = level.argsort(kind="stable")
        turn[order] = np.arange(len(rows)) - np.searchsorted(level[order], level[order])
    return rows[turns.min(1, initial=len(rows)).argsort(kind="stable")]


class _Sample:
    """The runs that the pilots see. The searches use the `few` that come first."""

    def __init__(self, x: Array, y: Array, categorical: Mapping[int, Column]) -> None:
        levels = np.empty((len(x), len(categorical)), np.intp)
        for level, (k, column) in zip(levels.T, categorical.items(), strict=True):
            level[:] = column.places(x[:, k])
        rows = _pilot_rows(x, y, levels)
        self.complete, rows = len(rows) <= _MOST_ROWS, rows[:_MOST_ROWS]
        self.x, self.levels, self.responses = x[rows], levels[rows], _responses(y[rows])
        self.reals = np.array([k for k in range(x.shape[1]) if k not in categorical], np.intp)
        self.counts = [len(column.levels) for column in categorical.values()]
        self.few = slice(max(_SEARCH_ROWS, _ROWS_PER_LEVEL * max(self.counts, default=0)))

    def _pilot(self, response: _Response, z: Array, rows: slice) -> Pilot:
        return Pilot(z[rows], self.levels[rows], self.counts, standardised(response.values)[rows])

    def _log_jacobian(self, response: _Response) -> float:
        """Of the map from an output to its standardised values, over the few."""
        values = response.values[self.few]
        return float(-len(values) * np.log(response.values.std()) - response.is_log * values.sum())

    def logs(self, scales: Scales) -> NDArray[np.bool_]:
        """Which of the real inputs to log."""
        x = self.x[:, self.reals]
        options = [
            [
                (self._pilot(response, x, self.few), self._log_jacobian(response))
                for response in each
            ]
            for each in self.responses
        ]
        return choose_logs(scales, x[self.few], options) if options else scales.spread

    def placed(self, z: Array) -> Iterator[tuple[Fit, _Response]]:
        """A pilot with places for each response, given the standardised real inputs."""
        for each in self.responses:
            fits = [(learn_places(self._pilot(r, z, self.few)), r) for r in each]
            fit, response = min(fits, key=lambda pair: pair[0].score - self._log_jacobian(pair[1]))
            if len(fit.pilot.y) < len(z):
                whole = replace(self._pilot(response, z, slice(None)), rank=fit.pilot.rank)
                fit = whole.fit(fit.theta, fit.prior_std, _REFINING_STEPS)
            yield fit, response

    def variants(self, fit: Fit, response: _Response, mapping: InputMap) -> Variants:
        """The pilot's means a short way along draws from the posterior of θ."""
        pilot, values, tensor = fit.pilot, response.values, mapping.table.new_tensor
        steps = np.random.default_rng(0).standard_normal((_VARIANTS, len(fit.theta))) @ fit.root.T
        thetas = [fit.theta, *(fit.theta + _NUDGE * steps)]
        solved = [(theta, at) for theta in thetas if (at := pilot.solve(theta))]
        projections = np.array([pilot.projection(theta) for theta, _ in solved])
        scaled, own = to_numpy(mapping.scaled(tensor(self.x))), np.eye(sum(self.counts))
        spreads = np.where(np.ptp(scaled, axis=0), scaled.std(0), np.inf)
        to_pilot = linalg.block_diag(np.diag(1 / spreads)[:, self.reals], own)
        runs = np.hstack([pilot.x, *map(pilot.indicators, range(len(self.counts)))])
        return Variants(
            tensor(np.r_[scaled.mean(0), np.zeros(len(own))]),
            tensor(to_pilot @ projections),
            tensor(runs @ projections),
            tensor(np.array([pilot.weight(theta) for theta, _ in solved]))[:, None, None],
            tensor(np.array([at.alpha * values.std() for _, at in solved]))[..., None],
            (float(values.mean()), float(values.max())) if response.is_log else None,
        )


def learn_features(
    x: Tensor,
    y: Tensor,
    names: Sequence[str],
    levels: Mapping[str, Levels],
    ranks: Ranks = ALONE,
    logs: bool = True,
) -> Features:
    """The features for runs with inputs (n, d) and outputs (n, p). No seed enters them.

    `levels` are those of the categorical inputs. Without `logs`, numbers stay as they are.
    """
    d = len(names)
    categorical = {
        k: Column(n, "categorical", levels[n]) for k, n in enumerate(names) if n in levels
    }
    ends = ranks.max(torch.stack([-x.amin(0), -x.where(x > 0, torch.inf).amin(0), x.amax(0)]))
    lowest, least_positive, highest = to_numpy(ends) * [[-1], [-1], [1]]
    loggable = (lowest >= 0) & (highest >= LEAST_SPAN * least_positive) & logs
    loggable[list(categorical)] = False
    unchanged = Features(None, Scaling.of(x, ranks), tuple(names), tuple(range(d)))
    if not (categorical or loggable.any()):
        return unchanged

    sample = _Sample(to_numpy(ranks.sample(x)), to_numpy(ranks.sample(y)), categorical)
    reals, logged = sample.reals, np.zeros(d, dtype=bool)
    shifts = np.where(loggable & (lowest == 0), least_positive, 0)
    scales = Scales.of(sample.x[:, reals], loggable[reals], shifts[reals])
    if ranks.total(len(x)) > _MOST_JUDGED:
        scales = scales._replace(possible=scales.spread)
    seen = {
        k: ranks.max((x[:, k, None] == x.new_tensor(column.codes)).any(0).to(x.dtype))
        .bool()
        .tolist()
        for k, column in categorical.items()
    }
    with scipy_blas().limit(limits=1):
        logged[reals] = ranks.gather_json(sample.logs(scales).tolist())[0]
        if not (categorical or logged.any()):
            return unchanged
        z = scales.applied(sample.x[:, reals], logged[reals])
        placed = list(sample.placed(z)) if max(map(sum, seen.values()), default=0) > 2 else []
        complete, fits = sample.complete and ranks.alone, [fit for fit, _ in placed]
        found = [
            level_features(fits, c, each, not complete) for c, each in enumerate(seen.values())
        ]
        # Rounding can differ between machines, and so can all that a search finds.
        found = ranks.gather_json([(table.tolist(), singled) for table, singled in found])[0]
        tables = {k: np.array(table) for k, (table, _) in zip(categorical, found, strict=True)}
        floors = np.where(logged, _FLOOR * least_positive, 1)
        mapping = _input_map(x, logged, shifts, floors, categorical, tables)
        doubted = [(fit, response) for fit, response in placed if complete and fit.pilot.rank]
        variants = tuple(sample.variants(*each, mapping) for each in doubted)

    labels = [[f"log({name})" if log else name] for name, log in zip(names, logged, strict=True)]
    notices = [f"The runs favour a log scale for {listing(compress(names, logged))}."] * any(logged)
    for (k, column), (_, singled) in zip(categorical.items(), found, strict=True):
        labels[k] = _labels(column, singled)
        if missing := [level for level, ran in zip(column.levels, seen[k], strict=True) if not ran]:
            notices.append(f"No run has {column.name} = {listing(missing)}; its band is wide.")

    unseen = [place for place, ran in enumerate(chain(*seen.values())) if not ran]
    stds = [_UNSEEN_STD * to_numpy(Scaling.of(y, ranks).scale)] * len(unseen)
    for each, (_, response) in reversed(list(zip(variants, doubted, strict=True))):
        count = len(each.alphas) - 1
        stds[:0] = [response.loadings / (_NUDGE * math.sqrt(count))] * count
    doubt = variants, torch.tensor(unseen, device=x.device).long(), x.new_tensor(np.array(stds))
    scaling = Scaling.of(mapping(x), ranks)
    shared = scaling.scale.scatter_reduce(
        0, mapping.sources, scaling.scale, "amax", include_self=False
    )
    return Features(
        mapping,
        Scaling(scaling.offset, shared[mapping.sources]),
        tuple(chain(*labels)),
        tuple(mapping.sources.tolist()),
        tuple(notices),
        doubt if stds else None,
    )


def _input_map(
    like: Tensor,
    logged: NDArray[np.bool_],
    shifts: Array,
    floors: Array,
    categorical: Mapping[int, Column],
    tables: Mapping[int, Array],
) -> InputMap:
    blocks = [tables.get(k, np.empty((0, 1))) for k in range(len(logged))]
    sources = [k for k, block in enumerate(blocks) for _ in block.T]
    inputs = [k for k, block in enumerate(blocks) for _ in block]
    return InputMap(
        like.new_tensor(logged).bool(),
        like.new_tensor(shifts),
        like.new_tensor(floors),
        like.new_tensor(sources).long(),
        like.new_tensor([k not in categorical for k in sources]),
        like.new_tensor(inputs).long(),
        like.new_tensor([code for column in categorical.values() for code in column.codes]),
        like.new_tensor(linalg.block_diag(*blocks)),
    )


def _labels(column: Column, singled: Sequence[int | None]) -> list[str]:
    """Such as "alloy", or "alloy (axis 1)" and "alloy = steel"."""
    if len(singled) == 1:
        return [column.name]
    return [
        f"{column.name} (axis {j})" if place is None else f"{column.name} = {column.levels[place]}"
        for j, place in enumerate(singled, 1)
    ]
