"""A prior under which the noises of several kinds of observation resemble each other.

With independent priors, a kind that has few rows is often taken to be exact by chance, and then
decides the fit alone. Here each difference of two log variances also has Student's t density with
3 degrees of freedom. Its heavy tails let the data show that one kind really is far cleaner.
"""

from torch import Tensor

from surrogate_uq.models.exact.evidence import Evidence

_SPREAD = 3 * 3.0**2  # the degrees of freedom, times the squared scale


class TiedNoiseEvidence(Evidence):
    """The evidence, with this prior added."""

    def _tie(self, vectors: Tensor) -> tuple[Tensor, Tensor, slice]:
        """The added negative log prior, its gradient, and the columns that the gradient is for."""
        columns, kinds = self.noise_columns, self.learned.shape[1]
        gaps = vectors[:, columns, None] - vectors[:, None, columns]
        value = (gaps.square() / _SPREAD).log1p().sum((1, 2)) * (2 / kinds)
        return value, (gaps / (_SPREAD + gaps.square())).sum(2) * (8 / kinds), columns

    def value(self, vectors: Tensor) -> Tensor:
        return super().value(vectors) + self._tie(vectors)[0]

    def __call__(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        (value, gradient), (tie, slope, columns) = super().__call__(vectors), self._tie(vectors)
        gradient[:, columns] += slope
        return value + tie, gradient
