"""Posterior paths as prior paths plus a kernel expansion that corrects them."""

from collections.abc import Callable

import torch
from torch import Tensor

from surrogate_uq.core.process import Draws
from surrogate_uq.kernels.covariance import Covariance
from surrogate_uq.numerics.tensors import map_rows

PATH_WIDTH = 256  # roughly the features that one setting's prior paths need for one point


def updated_paths(
    covariance: Covariance,
    prior: Callable[[Tensor], Tensor],
    centres: Tensor,
    update: Tensor,
    signal_std: Tensor,
    relative_noise: Callable[[Tensor], Tensor],
    count: int,
) -> Draws:
    """σ · prior(x) + k(x, centres) · update, as `count` paths that take the S settings in turn.

    `update` is (S, centres, paths of each setting) and `signal_std` (S, 1, 1). `relative_noise`
    gives the noise variance over σ², broadcasting to (S, n).
    """
    settings, _, each = update.shape
    to_centres = covariance.against(centres)

    def by_path(values: Tensor) -> Tensor:  # (S, n, each) -> (count, n, 1)
        return values.permute(2, 0, 1).flatten(0, 1)[:count, :, None]

    def block(x: Tensor) -> Tensor:
        return by_path(torch.baddbmm(signal_std * prior(x), to_centres(x), update))

    def noise_std(x: Tensor) -> Tensor:
        return by_path((signal_std * relative_noise(x)[..., None].sqrt()).expand(-1, -1, each))

    width = settings * (len(centres) + PATH_WIDTH)
    return Draws(lambda x: map_rows(block, x, width, dim=1, at_least=16), noise_std)
