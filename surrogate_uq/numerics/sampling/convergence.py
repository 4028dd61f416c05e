"""Running a sampler until its chains pass the convergence diagnostics."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from surrogate_uq.numerics.sampling.diagnostics import effective_size, rhat
from surrogate_uq.records import record

MAX_RHAT, MIN_ESS = 1.01, 400  # as Vehtari et al. (2021) recommend
MAX_DIVERGENT_SHARE = 1e-3  # of the draws: too few to move a 95% interval


class ConvergenceError(RuntimeError):
    """A fit or a sampler did not converge, so there is no result.

    The message says how far it got, and what to change.

    Examples
    --------
    >>> import surrogate_uq as suq
    >>> model = suq.ParametricModel(lambda x, a: a * x[:, 0], {"a": 1.0})
    >>> try:
    ...     model = model.fit([[1.0], [2.0], [3.0]], [2.1, 3.9, 6.0])
    ... except suq.ConvergenceError as error:
    ...     print("no result:", error)
    ... else:
    ...     print("converged")
    converged
    """


@record("sampler_diagnostics")
@record("steered_diagnostics")  # the name that calibrations in format 1 give it
@dataclass(frozen=True, eq=False)
class Diagnostics:
    """How well a sampler's chains have mixed.

    Attributes
    ----------
    method : str
        The sampler that made the draws. It is the `method` that was asked for, except that it is
        "importance" where HMC gave way to importance chains, and "surrogate_transitions" in a
        calibration.
    rhat, ess : dict of str to float
        The rank-normalised R-hat and the bulk effective sample size of each unknown.
    divergences : int
        The number of trajectories that diverged. For SVI, that of draws with no density.
    chains : int
        The number of chains. For SVI they are independent fits.
    draws : int
        The number of draws in all chains together.
    efficiency : float or None
        For SVI, the share of the draws that would count after importance weighting. It is 1 if
        the posterior is the Gaussian that was fitted.
    unbounded : tuple of str
        The parameters that flat priors left unbounded, so that Jeffreys' prior was used.
    converged : bool
        Whether R-hat, the effective sample sizes and the divergences are all within their limits.
    """

    method: str
    rhat: dict[str, float]
    ess: dict[str, float]
    divergences: int
    chains: int
    draws: int
    efficiency: float | None = None
    unbounded: tuple[str, ...] = ()

    @property
    def converged(self) -> bool:
        return (
            all(value <= MAX_RHAT for value in self.rhat.values())
            and all(value >= MIN_ESS for value in self.ess.values())
            and self.divergences <= MAX_DIVERGENT_SHARE * self.draws
        )

    def __str__(self) -> str:
        return (
            f"largest R-hat {max(self.rhat.values()):.3f}, smallest effective sample size "
            f"{min(self.ess.values()):.0f}, {self.divergences} divergences in {self.draws} draws"
        )


class Attempt(NamedTuple):
    """What one run of a sampler drew. The fields other than `z` are those of `Diagnostics`."""

    method: str
    z: Tensor  # (chains, draws, unknowns), in the sampler's coordinates
    divergences: int = 0
    efficiency: float | None = None
    unbounded: tuple[str, ...] = ()


def first_converged(
    attempts: Iterable[Attempt],
    to_values: Callable[[Tensor], Tensor],
    names: Sequence[str],
    remedy: str,
) -> tuple[Tensor, Diagnostics]:
    """The values, (chains, draws, unknowns), of the first attempt that passes the diagnostics.

    `to_values` maps a batch of the sampler's points to the unknowns in `names`. If no attempt
    passes, the `ConvergenceError` describes the last, and ends with `remedy`.
    """
    for method, z, divergences, efficiency, unbounded in attempts:
        values = to_values(z.flatten(0, 1)).reshape(z.shape)
        rhats, sizes = (
            dict(zip(names, f(values).tolist(), strict=True)) for f in (rhat, effective_size)
        )
        draws = len(z) * z.shape[1]
        found = Diagnostics(method, rhats, sizes, divergences, len(z), draws, efficiency, unbounded)
        if found.converged:
            return values, found
    raise ConvergenceError(
        f"the {method!r} sampler did not converge: {found}; "
        f"{max(names, key=rhats.__getitem__)} mixes worst. {remedy}"
    )
