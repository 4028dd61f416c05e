"""Curves whose features move: a shape in the template's coordinate, and a warp that places it.

    y(x, t) = shape(x, s),  where  φ(x, s) = t

Axes: n points, C channels, P places on the output's grid, S on the template's, K knots of φ.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.expansion import ExpandedValues
from surrogate_uq.core.process import Draws, Process
from surrogate_uq.fields.layout import FieldLayout
from surrogate_uq.fields.process import FieldModel, FieldProcess
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)  # over the uncertain place of a point
_LEAST_SLOPE = 0.05  # of φ, relative to its mean: it must keep rising far outside the runs


def _cubic(values: Tensor, s: Tensor) -> Tensor:
    """Catmull-Rom interpolation at fractional indices of the last axis; constant past its ends."""
    last = values.shape[-1] - 1
    s = s.clamp(0, last)
    left = s.detach().floor().clamp_max(last - 1)
    f, index = s - left, left.long()
    bends = values.diff(2)
    bends = torch.cat([bends[..., :1], bends, bends[..., -1:]], -1)
    line, bend = (
        torch.lerp(each.gather(-1, index), each[..., 1:].gather(-1, index), f)
        for each in (values, bends)
    )
    return line + 0.5 * f * (f - 1) * bend


class _Located(NamedTuple):
    """Where each place of the output lies in the template. Each is (..., C, P)."""

    s: Tensor  # as a fractional index
    slope: Tensor  # ds/dt
    segment: Tensor  # the knot before it
    share: Tensor  # of the way to the next knot


@record("aligned_process")
@dataclass(frozen=True, eq=False)
class AlignedProcess(FieldModel):
    shapes: FieldProcess  # of shape (C, S)
    moves: Process  # on the features of `shapes`; its noise is that of the registration
    move_modes: Tensor  # (r, C·K): φ at the knots is `mean_places` + moves @ move_modes
    mean_places: Tensor  # (C, K)
    knots: Tensor  # (C, K), as fractional indices of the template's grid
    places: Tensor  # (P,)
    outputs: FieldLayout  # its one grid axis is the one that is warped
    move_spread: float = 1.0  # multiplies the deviations of `moves` from their mean
    unresolved: Tensor | float = 0.0  # (C·P,): the standard error that stays at its place

    @property
    def core(self) -> FieldProcess:
        return self.shapes

    @cached_property
    def _least_lengths(self) -> Tensor:
        return _LEAST_SLOPE * self.mean_places.diff()

    def _locate(self, moves: Tensor) -> _Located:
        at = self.mean_places + (moves @ self.move_modes).unflatten(-1, self.knots.shape)
        lengths = at.diff().maximum(self._least_lengths)
        starts = at[..., :1] + lengths.cumsum(-1) - lengths
        places = self.places.expand(*at.shape[:-1], -1)
        parts = [starts, lengths, self.knots[:, :-1], self.knots.diff()]
        if self.knots.shape[1] == 2:
            segment = torch.zeros_like(places[..., :1], dtype=torch.int64)
        else:
            segment = torch.searchsorted(starts[..., 1:].detach().contiguous(), places.contiguous())
            parts = [each.expand_as(starts).gather(-1, segment) for each in parts]
        start, length, knot, step = parts
        share = (places - start) / length
        return _Located(knot + share * step, step / length, segment, share)

    def _by_channel(self, flat: Tensor) -> Tensor:
        return flat.unflatten(-1, self.shapes.outputs.shape)

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        """A Gaussian with the moments of the shape at a place that is itself Gaussian."""
        shapes, moves = self.shapes.marginals(x, noise), self.predicted_moves(x)
        at = self._locate(moves.mean)
        modes = self.move_modes.unflatten(-1, self.knots.shape)
        pairs = modes[..., :-1].square(), modes[..., :-1] * modes[..., 1:], modes[..., 1:].square()
        before, both, after = (
            self._by_segment(moves.variance @ each.flatten(1), at.segment) for each in pairs
        )
        f = at.share
        squared = (1 - f).square() * before + 2 * f * (1 - f) * both + f.square() * after
        std = self.move_spread * at.slope * squared.clamp_min(1e-300).sqrt()
        nodes, weights = x.new_tensor(_NODES), x.new_tensor(_WEIGHTS / _WEIGHTS.sum())
        s = (at.s[..., None] + std[..., None] * nodes).flatten(-2)
        values, stds = (
            _cubic(self._by_channel(each), s).unflatten(-1, (-1, len(nodes)))
            for each in (shapes.mean, (shapes.variance + 1e-300).sqrt())
        )
        centre = values[..., len(nodes) // 2, None]  # subtracted first, so constants stay exact
        shift = (values - centre) @ weights
        variance = ((values - centre - shift[..., None]).square() + stds.square()) @ weights
        mean, variance = (self.outputs.flat(each) for each in (centre[..., 0] + shift, variance))
        return Mixture(mean[None], (variance + self.unresolved**2)[None])

    def _by_segment(self, flat: Tensor, segment: Tensor) -> Tensor:
        return flat.unflatten(-1, (len(self.knots), -1)).gather(-1, segment)

    def predicted_moves(self, x: Tensor) -> Mixture:
        return self.moves.marginals(self.shapes.prepare(x).z, True)

    def in_template(self, x: Tensor) -> Tensor:
        """(n, C, P): the likeliest place in the template of each output, as a fractional index."""
        return self._locate(self.moves.mean(self.shapes.prepare(x).z)).s

    def mean(self, x: Tensor) -> Tensor:
        width = 8 * len(_NODES) * self.outputs.size
        return map_rows(lambda rows: self.marginals(rows, False).mean, x, width, 0, self.block_rows)

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        shapes, moves = self.shapes.draw(count, rng), self.moves.draw(count, rng)
        expanded = cast(ExpandedValues, shapes.values)
        shocks = normal(rng, (count, 1, len(self.move_modes)), self.places)
        offsets = normal(rng, (count, 1, 1), self.places) * self.unresolved

        def values(x: Tensor) -> Tensor:
            z, expansion = self.shapes.prepare(x).z, expanded.expansion(x)
            centre = self.moves.mean(z)
            drawn = moves.values(z) + moves.noise_std(z) * shocks
            drawn = centre + self.move_spread * (drawn - centre)

            def paths(some: Tensor) -> Tensor:
                template = expansion.coefficients[some] @ expansion.basis + expansion.shift
                curves = _cubic(self._by_channel(template), self._locate(drawn[some]).s)
                return (
                    self.outputs.flat(curves.flatten(0, 1)).view(len(some), len(x), -1)
                    + offsets[some]
                )

            width = 4 * len(x) * self.shapes.outputs.size
            return map_rows(paths, torch.arange(count, device=x.device), width)

        def noise_std(x: Tensor) -> Tensor:
            s = self.in_template(x)
            return self.outputs.flat(_cubic(self._by_channel(shapes.noise_std(x)[0]), s))[None]

        return Draws(lambda x: map_rows(values, x, 1024, dim=1, at_least=256), noise_std)
