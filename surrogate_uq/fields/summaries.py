"""Numbers that sum up a curve or a field, such as its peak, taken from each sample path."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.messages import listing
from surrogate_uq.core.process import Draws
from surrogate_uq.core.units import split_unit
from surrogate_uq.fields.process import Wrapper
from surrogate_uq.numerics.mixture import Mixture
from surrogate_uq.numerics.tensors import map_rows
from surrogate_uq.records import record

OF_FIELDS = ("peak", "minimum")
OF_CURVES = (*OF_FIELDS, "time_of_peak", "time_of_minimum", "integral", "final", "first_crossing")
_CALL = re.compile(rf"\s*({'|'.join(OF_CURVES)})\s*(?:\((.*)\))?\s*")
_FEWEST_POINTS = 6  # of a curve whose every other point still has a peak
_PATHS = 64  # behind a prediction; they give its standard deviation to about 9%


def _peak(t: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The top of the parabola through the highest point and its neighbours, and its coordinate."""
    top = y.argmax(-1, keepdim=True)
    index = top.clamp(1, len(t) - 2) + torch.arange(-1, 2, device=y.device)
    (a, b, c), (left, middle, right) = y.gather(-1, index).unbind(-1), t[index].unbind(-1)
    rise, fall = (b - a) / (middle - left), (c - b) / (right - middle)
    bend = (fall - rise) / (right - left)
    slope = rise + bend * (middle - left)
    # At an end, or at the edge of a plateau or a jump, a parabola would overshoot.
    far = (index[..., :1] + 2 + torch.tensor([-3, 1], device=y.device)).clamp(0, len(t) - 1)
    drops, near = b[..., None] - y.gather(-1, far), b - (a + c) / 2
    rounded = (top[..., 0] == index[..., 1]) & (bend < 0) & (drops.amin(-1) > near / 2)
    step = -slope / (2 * torch.where(rounded, bend, -1))
    height = torch.where(rounded, b + slope * step / 2, y.amax(-1))
    return height, torch.where(rounded, middle + step, t[top[..., 0]])


def _first_crossing(t: Tensor, y: Tensor, level: float) -> Tensor:
    """From whichever side the curve starts on. One that never crosses gives the last coordinate."""
    excess = (y - level) * (level - y[..., :1]).sign()
    crossed = excess >= 0
    after = crossed.to(y.dtype).argmax(-1, keepdim=True).clamp_min(1)
    low, high = excess.gather(-1, after - 1), excess.gather(-1, after)
    share = -low / torch.where(high > low, high - low, 1)
    return torch.where(crossed.any(-1), torch.lerp(t[after - 1], t[after], share)[..., 0], t[-1])


@record("curve_summary")
@dataclass(frozen=True)
class Summary:
    kind: str
    channel: int
    level: float = 0.0

    @classmethod
    def named(cls, name: str, quantities: Sequence[str], is_curve: bool) -> Self:
        """From text such as "peak", "integral(v)" or "first_crossing(v, 0.5)"."""
        kinds, match = OF_CURVES if is_curve else OF_FIELDS, _CALL.fullmatch(str(name))
        if not match or match[1] not in kinds:
            raise ValueError(
                f"{name!r} is no summary of this output; there are {listing(kinds, 9)}"
            )
        quantity, level = match[2] or "", 0.0
        if match[1] == "first_crossing":
            quantity, _, number = quantity.rpartition(",")
            try:
                level = float(number)
            except ValueError:
                level = np.nan
            if not np.isfinite(level):
                raise ValueError(
                    f"{name!r} needs a level, as in first_crossing({quantities[0]}, 1)"
                )
        quantity = quantity.strip() or (quantities[0] if len(quantities) == 1 else "")
        quantity = {split_unit(each)[0]: each for each in quantities}.get(quantity, quantity)
        if quantity not in quantities:
            example = f"{match[1]}({quantities[0]})"
            raise ValueError(f"{name!r} must name one of {listing(quantities)}, as in {example}")
        return cls(match[1], list(quantities).index(quantity), level)

    def __call__(self, t: Tensor | None, y: Tensor) -> Tensor:
        """(..., points, channels) -> (...). A field that is no curve has no `t`."""
        sign, y = -1 if "minimum" in self.kind else 1, y[..., self.channel]
        if self.kind in OF_FIELDS and (t is None or len(t) < 3):
            return sign * (sign * y).amax(-1)
        assert t is not None
        if self.kind == "integral":
            return y @ ((torch.cat([t[1:], t[-1:]]) - torch.cat([t[:1], t[:-1]])).abs() / 2)
        if self.kind == "final":
            return y[..., -1]
        if self.kind == "first_crossing":
            return _first_crossing(t, y, self.level)
        height, time = _peak(t, sign * y)
        return sign * height if self.kind in OF_FIELDS else time


@record("summarised_field")
@dataclass(frozen=True, eq=False)
class Summarised(Wrapper):
    """Its outputs are the summaries. Its marginals are those of a fixed set of paths."""

    summaries: tuple[Summary, ...]
    t: Tensor | None
    channels: int
    seed: int

    def of(self, fields: Tensor) -> Tensor:
        y = fields.unflatten(-1, (-1, self.channels))
        return torch.stack([summary(self.t, y) for summary in self.summaries], -1)

    def _grid_error(self, fields: Tensor, found: Tensor) -> Tensor | float:
        """Richardson's estimate for a rule of second order, from every other point of a curve."""
        if self.t is None or len(self.t) < _FEWEST_POINTS:
            return 0.0
        kept = [*range(0, len(self.t) - 1, 2), len(self.t) - 1]
        coarse = fields.unflatten(-1, (-1, self.channels))[..., kept, :].flatten(-2)
        return (replace(self, t=self.t[kept]).of(coarse) - found).abs() / 3

    @cached_property
    def _paths(self) -> Draws:
        with torch.no_grad():
            return self.draw(_PATHS, np.random.default_rng(self.seed))

    def marginals(self, x: Tensor, noise: bool) -> Mixture:
        """Noise on the single points of a curve is no part of its summaries."""
        values = self._paths.values(x)
        mean = values[0] + (values - values[0]).mean(0)
        return Mixture(mean[None], (values - mean).square().sum(0, keepdim=True) / (_PATHS - 1))

    def draw(self, count: int, rng: np.random.Generator) -> Draws:
        inner, width = self.inner.draw(count, rng), count * self.core.outputs.size

        shocks = rng.standard_normal((count, 1, len(self.summaries)))

        def values(x: Tensor) -> Tensor:
            fields = inner.values(x)
            found = self.of(fields)
            return found + x.new_tensor(shocks) * self._grid_error(fields, found)

        return Draws(lambda x: map_rows(values, x, width, 1, 128), lambda x: x.new_zeros(1, 1, 1))


def with_summaries(model: Any, names: Sequence[str]) -> Any:
    """A model of these outputs, if they are summaries of its field; otherwise the model itself."""
    names = [name for name in dict.fromkeys(names) if name and isinstance(name, str)]
    asked = any(_CALL.fullmatch(name) and name not in model.output_names_ for name in names)
    return model.summary(*names) if asked and hasattr(model, "summary") else model
