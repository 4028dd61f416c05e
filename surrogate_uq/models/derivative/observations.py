"""Checking and standardising observations of values and derivatives."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from surrogate_uq.core.points import Points
from surrogate_uq.core.scaling import Scaling, snap
from surrogate_uq.core.surrogate import noise_stds
from surrogate_uq.kernels.derivatives import HIGHEST_ORDER
from surrogate_uq.models.derivative.process import DerivativeProcess
from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.process import ExactProcess
from surrogate_uq.models.replicates import distinct_rows, refuse_contradictions
from surrogate_uq.numerics.tensors import Array, to_numpy


def check_orders(order: ArrayLike, shape: tuple[int, ...], family: str) -> NDArray[np.int64]:
    """`order` as (rows, inputs) whole numbers that this kernel can differentiate."""
    given, (rows, inputs) = np.asarray(to_numpy(order)), shape
    by_row = given[:, None] if given.ndim == inputs == 1 else given
    try:
        orders = np.broadcast_to(by_row, (rows, inputs))
    except ValueError:
        raise ValueError(
            f"order must broadcast to ({rows}, {inputs}), a count for each row and input; it has "
            f"shape {given.shape}"
        ) from None
    if given.dtype.kind not in "biuf" or not ((given >= 0) & (given % 1 == 0)).all():
        raise ValueError(f"order must hold whole numbers of 0 or more, not {order!r:.60}")
    if (highest := int(orders.sum(1).max())) > HIGHEST_ORDER[family]:
        raise ValueError(
            f"the {family} kernel is differentiable to order {HIGHEST_ORDER[family]}, not "
            f"{highest}; use kernel='rbf', which has every order"
        )
    return orders.astype(np.int64)


def known_noise(noise: Any, order: NDArray[np.int64], outputs: int) -> Array:
    """The standard deviation of each observation, (rows, outputs); NaN where it is learned."""
    if noise is not None and not isinstance(noise, Mapping):
        return noise_stds(noise, len(order), outputs)
    stds = np.full((len(order), outputs), np.nan)
    for kind, std in sorted((noise or {}).items(), key=lambda item: isinstance(item[0], tuple)):
        if isinstance(kind, tuple):
            rows = np.array([tuple(row) == kind for row in order.tolist()])
        else:
            rows = order.sum(1) == kind
        if not rows.any():
            raise ValueError(f"noise is given for order {kind!r}, but no observation has it")
        stds[rows] = np.nan if std is None else noise_stds(std, int(rows.sum()), outputs)
    return stds


@dataclass(frozen=True)
class Observations:
    """One output's observations, where inputs and output have a spread near one."""

    points: Points  # inputs and orders, each (n, d)
    y: Tensor  # (n,)
    known_variance: Tensor  # (n,): zero where the noise is learned
    given_rows: Tensor  # for each row that the user gave, its row here
    kinds: Tensor  # (k, d)
    membership: Tensor  # (n, k)
    learned: Tensor  # the columns of `membership` whose noise is learned
    inputs: Scaling
    output: Scaling

    @classmethod
    def of(
        cls,
        x: Tensor,
        order: Tensor,
        y: Tensor,
        noise: Tensor,
        mean: float | None,
        signal: float | None,
    ) -> Self:
        if not ((mean is None or np.isfinite(mean)) and (signal is None or 0 < signal < np.inf)):
            raise ValueError(f"mean must be finite and signal positive, not {mean} and {signal}")
        inputs = Scaling.of(x)
        # An input that never varies has no scale of its own; derivatives along it still count.
        needed = ~inputs.varies & (order.any(0) | (signal is not None))
        inputs = Scaling(inputs.offset, inputs.scale.where(~needed, 1.0))
        values, units = order.sum(1) == 0, (inputs.scale**order).prod(1)
        offset = y.new_tensor(mean or 0.0)
        if mean is None and values.any():
            offset = Scaling.of(y[values, None]).offset[0]
        centred = (y - offset * values) * units
        scale = centred.square().mean().sqrt() if signal is None else y.new_tensor(signal)
        output = Scaling(offset, scale)
        points = Points(inputs.standardise(x), order)
        standard = centred * output.inverse_scale
        variance = (noise.nan_to_num() * units * output.inverse_scale).square()
        refuse_contradictions(points.packed()[noise == 0], standard[noise == 0], "y")
        rows, given_rows = distinct_rows(points.packed(), standard, variance)
        kinds, kind = order[rows].unique(dim=0, return_inverse=True)
        membership = torch.nn.functional.one_hot(kind).to(y.dtype)
        learned = membership[:, membership[noise[rows].isnan()].any(0)]
        distinct = points.take(rows), standard[rows], variance[rows]
        return cls(*distinct, given_rows, kinds, membership, learned, inputs, output)

    def snapped(self, evidence: Evidence) -> Evidence:
        """The evidence for searching: the same in any units, to the last bit."""
        known = None if evidence.known is None else evidence.known.float().to(self.y.dtype)
        return replace(evidence, x=snap(evidence.x), y=snap(evidence.y), known=known)

    def restore(self, standard: ExactProcess) -> DerivativeProcess:
        """A new observation has the mean noise variance of its kind."""
        kind_noise = standard.row_noise @ self.membership / self.membership.sum(0)
        standard = replace(standard, new_noise=0 * standard.new_noise, given_rows=self.given_rows)
        return DerivativeProcess(standard, self.inputs, self.output, self.kinds, kind_noise)
