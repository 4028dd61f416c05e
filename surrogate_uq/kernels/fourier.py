"""Functions drawn from a stationary prior, as sums of sines and cosines."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special
from torch import Tensor

from surrogate_uq.kernels.families import Family
from surrogate_uq.numerics.random import normal
from surrogate_uq.numerics.tensors import Array

_DEEPEST_TAIL = 1e-14  # rarer frequencies hold less variance than the nugget does


@dataclass(frozen=True, eq=False)
class FourierFeatures:
    """φ(z), with E[φ(z)·φ(z′)] = k(z, z′) for a kernel of unit variance and lengthscale."""

    frequencies: Tensor  # ω: (..., d, F)
    amplitudes: Tensor  # (..., F)

    def select(self, place: int) -> "FourierFeatures":
        """The sets at this place of the last batch axis."""
        return FourierFeatures(self.frequencies[..., place, :, :], self.amplitudes[..., place, :])

    def series(self, z: Tensor, coefficients: Tensor) -> Tensor:
        """Σ a cos(ω · z) − b sin(ω · z) at (..., n, d) points: (..., n, count)."""
        angles = self.frequencies.mT @ z.mT  # products are faster with n last
        of_cosines, of_sines = coefficients.mT.chunk(2, -1)
        return (of_cosines @ angles.cos() - of_sines @ angles.sin()).mT

    def coefficients(self, count: int, rng: np.random.Generator) -> Tensor:
        """The a and then the b, (..., 2F, count), of `count` functions from the prior."""
        scale = self.amplitudes.tile(2)[..., None]
        return scale * normal(rng, (*scale.shape[:-1], count), scale)


def _tail_probabilities(rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Stratified values of u = P(|ω| > radius), and the probability that each stands for.

    Near exact data the posterior variance comes from frequencies that a plain sample never
    reaches. So half of the values are uniform in u, and half are uniform in log u.
    """
    half = shape[-1] // 2
    strata = (np.arange(half) + rng.random((2, *shape[:-1], half))) / half
    u = np.concatenate([1 - strata[0], _DEEPEST_TAIL ** strata[1]], -1)
    mass = 1 / (1 - 1 / (u * math.log(_DEEPEST_TAIL)))
    return u, mass / mass.sum(-1, keepdims=True)


def fourier_features(
    family: Family, shape: tuple[int, ...], dimensions: int, rng: np.random.Generator, like: Tensor
) -> FourierFeatures:
    """Independent sets of features. `shape` is (*batch, F), for an even count F of frequencies."""
    u, mass = _tail_probabilities(rng, shape)
    nu = family.smoothness
    if nu == math.inf:
        squared_radius = special.chdtri(dimensions, u)
    else:  # the spectral density is a Student t with 2ν degrees of freedom
        squared_radius = 2 * nu * (1 / special.betaincinv(nu, dimensions / 2, u) - 1)
    directions = rng.standard_normal((*shape[:-1], dimensions, shape[-1]))
    directions /= np.linalg.norm(directions, axis=-2, keepdims=True)
    frequencies = like.new_tensor(directions * np.sqrt(squared_radius)[..., None, :])
    return FourierFeatures(frequencies, like.new_tensor(np.sqrt(mass)))
