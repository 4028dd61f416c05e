"""The posterior density of an exact GP's hyperparameters.

The model is y ~ N(0, σ² A), with A = K(θ) + diag(g) and g the noise relative to the signal.
Unless some noise is known in absolute terms, σ² is integrated out under an inverse-gamma prior.
The vector of hyperparameters is (θ, log g of each learned noise, the weights and log amplitude
of the noise's variation if it has any, log σ² if it is kept).

Replicates enter through their means, whose g is that of a run over their count, and through their
scatter about those means (Binois, Gramacy and Ludkovski, 2018). That is exact.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from surrogate_uq.kernels.covariance import CovarianceModel, Pullback, SlopedModel
from surrogate_uq.kernels.low_rank import NoiseShape, SmoothBasis, noise_factor
from surrogate_uq.models.exact.solver import DenseSolver, add_noise
from surrogate_uq.models.replicates import Replicates
from surrogate_uq.numerics.linalg import cholesky, diagonal, identity_like, inverse
from surrogate_uq.numerics.optimise.lbfgs import with_gradient
from surrogate_uq.numerics.optimise.newton import Expansion
from surrogate_uq.numerics.tensors import row_blocks

_PRIOR_DOF, _PRIOR_SUM = 1.0, 0.01  # σ² as if from one earlier observation of this square
_LOG_SIGNAL_PRIOR = (0.0, 5.0)  # mean and standard deviation, as for all priors here
_LOG_VARIATION_PRIOR = (0.0, 1.0)
_DIFFERENCE = 0.02  # large, because an ill-conditioned A magnifies rounding in the difference


class _Solution(NamedTuple):
    value: Tensor  # the negative log posterior: (S,)
    solver: DenseSolver
    white: Tensor  # L⁻¹y: (S, n, columns)
    precision: Tensor  # as `Evidence._misfit` gives it


@dataclass(frozen=True, eq=False)
class Evidence:
    """Methods take a batch (S, k) of hyperparameter vectors."""

    model: CovarianceModel
    x: Tensor  # (n, d)
    y: Tensor  # (n,)
    learned: Tensor  # (n, kinds): how much of each learned noise variance each row has
    known: Tensor | None = None  # (n,) noise variances
    noise_basis: SmoothBasis | None = None  # the learned noise varies in its span
    replicates: Replicates | None = None  # where each y is a mean; `learned` is then 1 / count
    least_noise: float = 0.0  # added to every g

    log_noise_prior: ClassVar = (-14.0, 8.0)  # from exact data to noise as large as the signal

    def rows(self, index: Tensor) -> Self:
        known = None if self.known is None else self.known[index]
        replicates = self.replicates and Replicates(*(each[index] for each in self.replicates))
        x, y, learned = self.x[index], self.y[index], self.learned[index]
        return replace(self, x=x, y=y, learned=learned, known=known, replicates=replicates)

    @cached_property
    def prior(self) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of each hyperparameter."""
        rest = [self.log_noise_prior] * self.learned.shape[1]
        if self.noise_basis is not None:
            rest += [(0.0, 1.0)] * len(self.noise_basis) + [_LOG_VARIATION_PRIOR]
        rest += [_LOG_SIGNAL_PRIOR] * (self.known is not None)
        mean, std = self.x.new_tensor(rest).view(-1, 2).unbind(1)
        return torch.cat([self.model.prior_mean, mean]), torch.cat([self.model.prior_std, std])

    @cached_property
    def dof(self) -> float:
        """Degrees of freedom of σ² given the rest."""
        runs = float(self.replicates.counts.sum()) if self.replicates else len(self.y)
        return runs + _PRIOR_DOF

    @property
    def noise_columns(self) -> slice:
        """Where the learned log g lie in a vector."""
        return slice(first := len(self.model.prior_mean), first + self.learned.shape[1])

    def split(self, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """θ, the learned g, and σ² (with no columns if it is integrated out)."""
        theta, log_noise, _, log_signal = self._parts(vectors)
        return theta, log_noise.exp(), log_signal.exp()

    def _parts(self, vectors: Tensor) -> tuple[Tensor, ...]:
        variation = 0 if self.noise_basis is None else len(self.noise_basis) + 1
        sizes = [self.learned.shape[1], variation, int(self.known is not None)]
        return tuple(vectors.split([len(self.model.prior_mean), *sizes], -1))

    def noise_shape(self, vectors: Tensor) -> NoiseShape | None:
        if self.noise_basis is None:
            return None
        variation = self._parts(vectors)[2]
        return NoiseShape(self.noise_basis, variation[:, :-1] * variation[:, -1:].exp())

    @cached_property
    def _noise_features(self) -> Tensor | None:
        return None if self.noise_basis is None else self.noise_basis(self.x)

    def relative_noise(self, vectors: Tensor) -> Tensor:
        """g at each row, (S, n)."""
        _, noise, signal = self.split(vectors)
        learned = noise @ self.learned.T
        if (shape := self.noise_shape(vectors)) and self._noise_features is not None:
            learned = learned * noise_factor(shape.weights, self._noise_features)
        if self.least_noise:
            learned = learned + self.least_noise
        return learned if self.known is None else learned + self.known / signal

    def _noise_gradient(self, vectors: Tensor, by_noise: Tensor) -> Tensor:
        """From ∂L/∂g to the derivatives by all that follows θ in the vector."""
        if self.noise_basis is None and self.known is None:
            return self.split(vectors)[1] * (by_noise @ self.learned)
        through_noise = with_gradient(lambda v: self.relative_noise(v) * by_noise)
        return through_noise(vectors)[1][:, len(self.model.prior_mean) :]

    def _matrix(self, vectors: Tensor) -> Tensor:
        gram = self.model.covariance(self.split(vectors)[0]).matrix(self.x)
        return add_noise(gram, self.relative_noise(vectors))

    @property
    def _weight(self) -> float:
        """The number of independent outputs that the likelihood counts for."""
        return 1.0

    def _misfit(self, squares: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """−2 log likelihood without its log |A|, as a function of yᵀA⁻¹y, (S, columns).

        Also its derivative by yᵀA⁻¹y, which for one column is the expected 1/σ².
        """
        if self.known is None:
            precision = self.dof / (squares + _PRIOR_SUM)
            return -self.dof * precision.log()[:, 0], precision
        precision = (-vectors[:, -1:]).exp()
        return (squares * precision)[:, 0] + len(self.y) * vectors[:, -1], precision

    def _solve(self, matrix: Tensor, vectors: Tensor) -> _Solution:
        solver, failed = DenseSolver.attempt(matrix)
        white = solver.whiten(self.y.view(len(self.y), -1))
        squares, log_determinant = white.square().sum(1), solver.log_determinant()
        if self.replicates:
            (counts, scatter), noise = self.replicates, self.relative_noise(vectors)
            squares += (scatter / (counts * noise)).sum(1, keepdim=True)
            log_determinant += noise.log() @ (counts - 1)
        misfit, precision = self._misfit(squares, vectors)
        mean, std = self.prior
        prior = ((vectors - mean) / std).square().sum(1)
        value = 0.5 * prior.add_(misfit + log_determinant, alpha=self._weight)
        if penalty := self.model.penalty(self.split(vectors)[0]):
            value += penalty[0]
        return _Solution(value.masked_fill(failed, math.inf), solver, white, precision)

    def _batches(self, vectors: Tensor) -> list[Tensor]:
        width = int(2 * self.model.cost * len(self.y) ** 2)
        return [vectors[batch] for batch in row_blocks(vectors, width)]

    def misfits(self, vector: Tensor, targets: Tensor) -> Tensor:
        """The part of `value` that depends on y, for each column of `targets` in its place."""
        solver, _ = DenseSolver.attempt(self._matrix(vector[None]))
        return 0.5 * self._misfit(solver.whiten(targets).square().sum(1).T, vector[None])[0]

    def value(self, vectors: Tensor) -> Tensor:
        """The negative log posterior, up to a constant that depends on the data alone."""
        return torch.cat([self._solve(self._matrix(v), v).value for v in self._batches(vectors)])

    def signal_variance(self, vectors: Tensor) -> Tensor:
        """σ², or the scale of its scaled inverse χ² posterior."""
        parts = [self._solve(self._matrix(v), v).precision for v in self._batches(vectors)]
        return 1 / torch.cat(parts)[:, 0]

    def __call__(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The value and its gradient."""
        values, gradients = zip(*map(self._with_gradient, self._batches(vectors)), strict=True)
        return torch.cat(values), torch.cat(gradients)

    def _with_gradient(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        matrix, pullback = self.model.gram(self.split(vectors)[0], self.x)
        solution = self._solve(add_noise(matrix, self.relative_noise(vectors)), vectors)
        del matrix
        alpha = solution.solver.solve_whitened(solution.white)
        return solution.value, self._gradient(vectors, solution, alpha, pullback)

    def _gradient(
        self, vectors: Tensor, solution: _Solution, alpha: Tensor, pullback: Pullback
    ) -> Tensor:
        value, solver, white, precision = solution
        back = solver.matrix_gradient(alpha, precision)
        by_noise = diagonal(back)
        if self.replicates:
            (counts, scatter), noise = self.replicates, self.relative_noise(vectors)
            by_noise = by_noise + (counts - 1 - precision * scatter / (counts * noise)) / noise
        rest = self._noise_gradient(vectors, by_noise)
        if self.known is not None:
            rest[:, -1:] += len(self.y) - white.square().sum(1) * precision
        mean, std = self.prior
        of_likelihood = 0.5 * self._weight * torch.cat([pullback(back), rest], 1)
        gradient = of_likelihood + (vectors - mean) / std.square()
        theta = self.split(vectors)[0]
        if penalty := self.model.penalty(theta):
            gradient[:, : theta.shape[1]] += penalty[1]
        return gradient.masked_fill_(value.isinf()[:, None], 0)

    def _information(
        self, vectors: Tensor, solution: _Solution, alpha: Tensor, by_theta: Tensor, *more: Tensor
    ) -> Tensor:
        """An approximate posterior precision of (θ, log g, log σ²), and of any `more` slopes.

        It is the prior's plus the average of the observed and the expected information,
        ½ (∂ᵢA α)ᵀ A⁻¹ (∂ⱼA α) / σ² with α = A⁻¹y (Gilmour, Thompson and Cullis, 1995). That is
        never indefinite, and it takes one factorisation. `by_theta` holds ∂K/∂θᵢ α.
        """
        count, k = vectors.shape
        steps = _DIFFERENCE * identity_like(vectors)[by_theta.shape[-1] :]
        moved = self.relative_noise((vectors[:, None] + steps).view(-1, k))
        noise = self.relative_noise(vectors)[:, None]
        change = moved.view(count, len(steps), len(self.y)) - noise
        slopes = torch.cat([by_theta, change.mT * alpha / _DIFFERENCE], -1)
        targets, prior_std = self.y[:, None].expand_as(alpha), self.prior[1]
        if self.known is None:
            slopes = torch.cat([slopes, targets], -1)
            prior_std = torch.cat([prior_std, prior_std.new_tensor(_LOG_SIGNAL_PRIOR[1:])])
        else:
            slopes[..., -1:] += targets
        white = solution.solver.whiten(torch.cat([slopes, *more], -1))
        information = (0.5 * solution.precision[..., None] * white.mT @ white).nan_to_num(0, 0, 0)
        if self.replicates:  # each further run at an input measures log σ² g with variance 2
            of_log = torch.cat([change / noise / _DIFFERENCE, torch.ones_like(noise)], 1)
            rest = slice(by_theta.shape[-1], k + 1)
            information[:, rest, rest] += 0.5 * (of_log * (self.replicates.counts - 1)) @ of_log.mT
        diagonal(information)[:, : len(prior_std)].add_(prior_std**-2)
        return information

    def expansion(self, vectors: Tensor, target_slope: Tensor | None = None) -> Expansion:
        """The value, gradient and `_information`, for a `SlopedModel`.

        With `target_slope`, the (n, 1) derivative of y by one more parameter, that comes last.
        """
        assert isinstance(self.model, SlopedModel)
        matrix, pullback, slopes = self.model.linearised(self.split(vectors)[0], self.x)
        solution = self._solve(add_noise(matrix, self.relative_noise(vectors)), vectors)
        del matrix
        alpha = solution.solver.solve_whitened(solution.white)
        more = [] if target_slope is None else [-math.sqrt(2) * target_slope.expand_as(alpha)]
        information = self._information(vectors, solution, alpha, slopes(alpha), *more)
        gradient = self._gradient(vectors, solution, alpha, pullback)
        if self.known is None:  # σ² is integrated out, so the gradient along it is zero
            information = _without(information, vectors.shape[1])
        if target_slope is not None:
            gradient = torch.cat([gradient, solution.precision * (alpha * target_slope).sum(1)], 1)
        return Expansion(solution.value, gradient, information)

    def laplace_spread(self, vector: Tensor) -> Tensor:
        """The lower factor of an approximate posterior covariance of (θ, log g, log σ²)."""
        here = vector[None]
        theta = self.split(here)[0]
        solution = self._solve(self._matrix(here), here)
        alpha = solution.solver.solve_whitened(solution.white)
        if isinstance(self.model, SlopedModel):
            by_theta = self.model.linearised(theta, self.x)[2](alpha)
        else:
            moved = self._batches(torch.cat([theta, theta + _DIFFERENCE * identity_like(theta)]))
            products = torch.cat([self.model.covariance(t).matrix(self.x) @ alpha for t in moved])
            by_theta = (products[1:] - products[:1]).permute(2, 1, 0) / _DIFFERENCE
        information = self._information(here, solution, alpha, by_theta)[0]
        return cholesky(inverse(cholesky(information)[0]))[0]


def _without(precision: Tensor, place: int) -> Tensor:
    """The precision of the other coordinates, once the one at `place` is integrated out."""
    column = precision[:, :, place, None]
    reduced = precision - column * column.mT / column[:, place, None]
    others = [k for k in range(precision.shape[1]) if k != place]
    return reduced[:, others][:, :, others]
