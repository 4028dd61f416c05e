"""The region of input space that the training runs cover."""

import torch
from torch import Tensor

from surrogate_uq.core.scaling import Scaling

_WIDEST_GAP = 0.1  # of the range: a handful of runs does not vouch for more beyond its edges


def _beyond(points: Tensor, data: Tensor, margin: float, slack: Tensor | float) -> Tensor:
    low, high = data.aminmax(dim=0)
    reach = margin * (high - low) + slack
    return ((points < low - reach) | (points > high + reach)).any(1)


def outside_data(points: Tensor, data: Tensor) -> Tensor:
    """Whether each point is outside the data's box, or far off the plane of correlated inputs.

    The box is widened by the gap that a space-filling design leaves at its edges. Along each
    principal axis, a point may be half the data's range beyond the last run.
    """
    edge_gap = min(1 / len(data), _WIDEST_GAP)
    outside_box = _beyond(points, data, edge_gap, 1e-12 * data.abs().amax(0))
    scaling = Scaling.of(data)
    standard = scaling.standardise(data)
    axes = torch.linalg.eigh(standard.T @ standard).eigenvectors
    return outside_box | _beyond(scaling.standardise(points) @ axes, standard @ axes, 0.5, 1e-6)
