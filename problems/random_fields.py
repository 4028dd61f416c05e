"""Random fields on the nodes of a square grid over the unit square, as (count, size, size)."""

from functools import cache

import numpy as np

from problems.problem import Array

COVARIANCES = {
    "squared_exponential": lambda r: np.exp(-0.5 * r**2),
    "exponential": lambda r: np.exp(-r),
}
_LARGEST_PADDING = 16
_NEGATIVE_SHARE = 1e-4  # of the variance, which may be clipped from the embedding


@cache
def _amplitudes(size: int, covariance: str, length: float) -> Array:
    """The square root of the spectrum on a torus large enough for it to be non-negative."""
    padding = 2
    while padding <= _LARGEST_PADDING:
        side = padding * (size - 1)
        lag = np.minimum(np.arange(side), side - np.arange(side)) / (size - 1)
        spectrum = np.fft.fft2(COVARIANCES[covariance](np.hypot(lag[:, None], lag) / length)).real
        if -spectrum[spectrum < 0].sum() < _NEGATIVE_SHARE * spectrum.sum():
            return np.sqrt(spectrum.clip(0)) / side
        padding *= 2
    raise ValueError(f"length {length} is too long for a circulant embedding")


def gaussian_fields(
    count: int,
    size: int = 65,
    covariance: str = "squared_exponential",
    length: float = 0.2,
    std: float = 1.0,
    seed: int = 0,
) -> Array:
    """Stationary Gaussian fields of zero mean, by circulant embedding and the FFT.

    At distance r, the correlation is exp(−r²/2ℓ²) or exp(−r/ℓ), where ℓ is `length`.
    """
    if covariance not in COVARIANCES:
        raise ValueError(f"covariance must be one of {list(COVARIANCES)}, not {covariance!r}")
    amplitudes, rng = _amplitudes(size, covariance, length), np.random.default_rng(seed)
    fields = np.empty((count + count % 2, size, size))
    for first in range(0, count, 2):  # the real and imaginary parts are independent
        real, imaginary = rng.standard_normal((2, *amplitudes.shape))
        pair = np.fft.fft2(amplitudes * (real + 1j * imaginary))[:size, :size]
        fields[first], fields[first + 1] = pair.real, pair.imag
    return std * fields[:count]


def channel(parameters: Array, size: int = 65) -> Array:
    """A straight channel of value 1 in a background of −1, for each row of `parameters`.

    The three parameters, each from 0 to 1, set where it meets the first and the last row of the
    grid, and its width.
    """
    x = np.linspace(0, 1, size)
    start, end, width = parameters.T[:, :, None, None]
    centre = 0.2 + 0.6 * (start + (end - start) * x[:, None])
    return np.tanh(((0.08 + 0.08 * width) - np.abs(x - centre)) / 0.04)


def channel_fields(count: int, size: int = 65, seed: int = 0) -> Array:
    """Random channels: two-valued fields with three intrinsic dimensions and many linear ones."""
    return channel(np.random.default_rng(seed).random((count, 3)), size)
