"""Equal-weight mixtures of Gaussians, one mixture for each point and output."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import torch
from torch import Tensor

_ROOT_2PI = math.sqrt(2 * math.pi)
# A constant output has no variance. This floor gives it a finite density, and is high enough that
# the log density of any other value can still be squared without overflow.
_LEAST_VARIANCE = 1e-120
# Four Gaussians, as (mean, standard deviation), whose mixture has unit variance and a distribution
# function within 0.003 of the standard normal one.
_SPLIT = ((-1.04, 0.72), (-0.36, 0.52), (0.36, 0.52), (1.04, 0.72))


def _normal_cdf(z: Tensor) -> Tensor:
    return 0.5 * torch.erfc(z * -math.sqrt(0.5))


def _normal_pdf(z: Tensor) -> Tensor:
    return torch.exp2(z.square() * (-0.5 / math.log(2))) / _ROOT_2PI


def _mean_absolute(mean: Tensor, std: Tensor) -> Tensor:
    """E|Z| for Z ~ N(mean, std²)."""
    z = mean / std
    return 2 * std * _normal_pdf(z) + mean * torch.erf(z * math.sqrt(0.5))


@dataclass(frozen=True, eq=False)
class Mixture:
    """An equal-weight mixture of Gaussians for each of n points and each output.

    `Process.marginals` returns one, and users read it through a `Posterior`.

    Parameters
    ----------
    means, variances
        Of shape (components, n, outputs). A Gaussian prediction has one component.

    Attributes
    ----------
    mean, variance : Tensor of shape (n, outputs)
        The moments of the whole mixture. Its methods return this shape too.

    Examples
    --------
    >>> import surrogate_uq as suq, torch
    >>> means = torch.tensor([-1.0, 1.0]).reshape(2, 1, 1)
    >>> mixture = suq.Mixture(means, variances=torch.full_like(means, 0.5))
    >>> mixture.mean.item(), mixture.variance.item()
    (0.0, 1.5)
    """

    means: Tensor
    variances: Tensor

    @cached_property
    def _stds(self) -> Tensor:
        rounding = self.means.abs() * torch.finfo(self.means.dtype).eps
        return torch.maximum(self.variances.clamp_min(_LEAST_VARIANCE).sqrt(), rounding)

    @property
    def mean(self) -> Tensor:
        return self.means.mean(0)

    @property
    def variance(self) -> Tensor:
        return (self.variances + (self.means - self.mean).square()).mean(0)

    def with_noise(self, variance: Tensor) -> "Mixture":
        """The mixture after adding independent Gaussian noise.

        Parameters
        ----------
        variance : Tensor
            Of the noise; it broadcasts to (n, outputs).

        Returns
        -------
        Mixture
        """
        return Mixture(self.means, self.variances + variance)

    def cdf(self, y: Tensor) -> Tensor:
        """The probability of a value at or below `y`.

        Parameters
        ----------
        y : Tensor
            Values that broadcast to (n, outputs).

        Returns
        -------
        Tensor of shape (n, outputs)
        """
        return _normal_cdf((y - self.means) / self._stds).mean(0)

    def log_prob(self, y: Tensor) -> Tensor:
        """The log density. It is summed in logs, so it stays accurate far into the tails.

        Parameters
        ----------
        y : Tensor
            Values that broadcast to (n, outputs).

        Returns
        -------
        Tensor of shape (n, outputs)
        """
        terms = -0.5 * ((y - self.means) / self._stds).square() - (_ROOT_2PI * self._stds).log()
        return terms.logsumexp(0) - math.log(len(self.means))

    def crps(self, y: Tensor) -> Tensor:
        """The continuous ranked probability score, E|Y − y| − ½ E|Y − Y′|.

        Parameters
        ----------
        y : Tensor
            Values that broadcast to (n, outputs).

        Returns
        -------
        Tensor of shape (n, outputs)
        """
        means, stds = self.means, self._stds
        spread = stds.sum(0) / math.sqrt(math.pi)  # each component against itself
        for k in range(1, len(means)):
            spread += _mean_absolute(means[:k] - means[k], stds[:k].hypot(stds[k])).sum(0)
        return _mean_absolute(y - means, stds).mean(0) - spread / len(means) ** 2

    def quantile(self, q: float) -> Tensor:
        """The inverse of `cdf`, by Newton's method inside a shrinking bracket.

        Parameters
        ----------
        q : float
            A probability strictly between 0 and 1.

        Returns
        -------
        Tensor of shape (n, outputs)
        """
        if q > 0.5:  # the lower tail keeps its precision
            return -Mixture(-self.means, self.variances).quantile(1 - q)
        centre = self.mean
        means, stds = self.means - centre, self._stds
        each = means + NormalDist().inv_cdf(q) * stds
        low, high, y = each.amin(0), each.amax(0), each.mean(0)
        tolerance = 1e-12 * (high - low)
        for _ in range(100 if len(means) > 1 else 0):
            z = (y - means) / stds
            excess = _normal_cdf(z).mean(0) - q
            low, high = torch.where(excess < 0, y, low), torch.where(excess < 0, high, y)
            done = (excess.abs() <= 1e-11 * q) | (high - low <= tolerance)
            if done.all():
                break
            step = y - excess / (_normal_pdf(z) / stds).mean(0)
            step = torch.where((low < step) & (step < high), step, (low + high) / 2)
            y = torch.where(done, y, step)
        return y + centre


def image(mixture: Mixture, function: Callable[[Tensor], Tensor]) -> Mixture:
    """The distribution of a monotonic `function` of the mixture, as one with four times the parts.

    Each component is split into narrower ones. Each of those is replaced by the Gaussian with the
    moments of its image, by three-point Gauss-Hermite quadrature.
    """
    shifts, widths = mixture.means.new_tensor(_SPLIT).T[:, :, None, None, None]
    stds = mixture.variances.clamp_min(_LEAST_VARIANCE).sqrt()
    centres, reach = mixture.means + shifts * stds, math.sqrt(3) * widths * stds
    middle = function(centres)
    up, down = function(centres + reach) - middle, function(centres - reach) - middle
    shift = (up + down) / 6
    variances = (up.square() + down.square()) / 6 - shift.square()
    return Mixture((middle + shift).flatten(0, 1), variances.flatten(0, 1))
