"""Equal-weight mixtures of Gaussians, one mixture for each point and output."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import torch
from torch import Tensor

_ROOT_2PI = math.sqrt(2 * math.pi)
_STRAY = 1e-12  # too little to matter within seven standard deviations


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
        # Never zero, so that a constant output has a finite density.
        rounding = self.means.abs() * torch.finfo(self.means.dtype).eps
        return torch.maximum(self.variances.clamp_min(1e-200).sqrt(), rounding)

    @property
    def mean(self) -> Tensor:
        return self.means.mean(0)

    @property
    def variance(self) -> Tensor:
        return (self.variances + (self.means - self.mean).square()).mean(0)

    def with_noise(self, variance: Tensor) -> "Mixture":
        """After adding independent Gaussian noise."""
        return Mixture(self.means, self.variances + variance)

    def cdf(self, y: Tensor) -> Tensor:
        return _normal_cdf((y - self.means) / self._stds).mean(0)

    def log_prob(self, y: Tensor) -> Tensor:
        """The log density, in which each component has a Cauchy tail of weight _STRAY.

        A finite ensemble can be wrong as one, as just beside a jump. Gaussian tails would then let
        one point outweigh a million others in any sum of log densities.
        """
        squares = ((y - self.means) / self._stds).square()
        gaussian = -0.5 * squares - math.log(_ROOT_2PI)
        terms = gaussian.logaddexp(math.log(_STRAY / math.pi) - squares.log1p()) - self._stds.log()
        return terms.logsumexp(0) - math.log(len(self.means))

    def crps(self, y: Tensor) -> Tensor:
        """The continuous ranked probability score, E|Y − y| − ½ E|Y − Y′|."""
        means, stds = self.means, self._stds
        spread = stds.sum(0) / math.sqrt(math.pi)  # each component against itself
        for k in range(1, len(means)):
            spread += _mean_absolute(means[:k] - means[k], stds[:k].hypot(stds[k])).sum(0)
        return _mean_absolute(y - means, stds).mean(0) - spread / len(means) ** 2

    def quantile(self, q: float) -> Tensor:
        """Newton's method on the CDF, kept inside a shrinking bracket."""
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
