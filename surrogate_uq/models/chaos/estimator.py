"""Sparse Bayesian polynomial chaos."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.marginals import has_quantiles, quantiles
from surrogate_uq.core.messages import listing
from surrogate_uq.core.options import require_choice, require_count
from surrogate_uq.core.process import IndependentOutputs, Process
from surrogate_uq.core.scaling import Scaling, snap
from surrogate_uq.core.unseen import mixed_values
from surrogate_uq.kernels.ard import KERNEL_NAMES, ArdModel
from surrogate_uq.models.blind_spots import BlindSpots
from surrogate_uq.models.chaos.basis import MAX_DEGREE, Measure, Polynomials, highest_degrees
from surrogate_uq.models.chaos.fitting import fit_chaos, is_polynomial
from surrogate_uq.models.chaos.posterior import SEARCHED_ROWS
from surrogate_uq.models.chaos.process import ChaosProcess
from surrogate_uq.models.chaos.restrained import Restrained
from surrogate_uq.models.chaos.statistics import ChaosStatistics, sums_of_squares
from surrogate_uq.models.chaos.trend import TrendedProcess, fit_trended
from surrogate_uq.models.exact.summaries import gp_estimates
from surrogate_uq.models.replicates import distinct_rows
from surrogate_uq.models.standardised import StandardData, StandardisedSurrogate
from surrogate_uq.numerics.random import RandomState, sobol_points
from surrogate_uq.numerics.tensors import to_numpy
from surrogate_uq.records import record

_DRAWS = 1024  # of the coefficients, behind each Estimate
_LEAST_DEGREE = 3  # that a given distribution must allow, or the fit would mistake curves for noise
_NEGLIGIBLE = 1e-4  # a share of the variance that would move no statistic by more than about 1%


@record("polynomial_chaos")
class PolynomialChaos(StandardisedSurrogate):
    """A sparse Bayesian polynomial for each output, with its statistics in closed form.

    The fit chooses the terms and their degrees. It is exact on a polynomial response. Its bands
    allow for the terms that were left out, and are widened until they suit held-out runs.

    Parameters
    ----------
    inputs : dict of SciPy distributions, Inputs or None, default None
        The independent distributions under which the polynomials are orthonormal, and to which
        `statistics` refers. By default, each input's distribution among the runs.
    max_degree : int, default 64
        The highest degree in any one input. Up to 256 runs allow 24, and more allow 1.5 √runs.
    residual : {"auto", "rbf", "matern52", "matern32"} or None, default None
        A kernel, as for `ExactGP`. The polynomial is then the trend of a Gaussian process, and has
        only the terms that the kernel cannot do without. This takes up to 2048 runs.
    device : str or torch.device, default "cpu"
        Where to compute: "cpu", "cuda" or "cuda:N". The terms are chosen on the CPU.
    random_state : int, numpy.random.Generator or None, default 0
        The seed of the folds. None takes a fresh one, which `seed_` records.

    Attributes
    ----------
    hyperparameters_ : dict of str to Estimate
        "noise_std", and "truncation_std": the spread that is put down to terms not chosen. With
        a `residual`, those of its kernel take the place of the latter. With several outputs, each
        key starts with "output.".
    coefficients_ : dict of str to Estimate
        For each output that varies, the coefficients of its chosen terms in its units. They are
        labelled as in "a^2 b", which is the product of the orthonormal polynomials of degree 2
        in a and degree 1 in b.

    Examples
    --------
    >>> from scipy import stats
    >>> import surrogate_uq as suq
    >>> inputs = {"a": stats.norm(), "b": stats.norm()}
    >>> X = suq.Inputs(inputs).sample(16)
    >>> model = suq.PolynomialChaos(inputs).fit(X, X[:, 0] + 2 * X[:, 0] * X[:, 1])
    >>> model.predict([[1.0, 2.0]]).round(6)
    array([5.])
    >>> model.statistics().total.value.round(6)
    array([1. , 0.8])
    """

    coefficients_: dict[str, Estimate]
    expansions_: dict[int, ChaosProcess]  # by the place of the output; in standard units
    output_scaling_: Scaling

    def __init__(
        self,
        inputs: Any = None,
        max_degree: int = MAX_DEGREE,
        residual: str | None = None,
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.inputs = inputs
        self.max_degree = max_degree
        self.residual = residual
        self.device = device
        self.random_state = random_state

    def _check_options(self, rows: int, outputs: int) -> None:
        require_count("max_degree", self.max_degree)
        if self.max_degree > MAX_DEGREE:
            raise ValueError(f"max_degree must be at most {MAX_DEGREE}, not {self.max_degree}")
        if self.residual is not None:
            require_choice("residual, unless it is None,", self.residual, KERNEL_NAMES)
            if rows > SEARCHED_ROWS:
                raise ValueError(
                    f"a residual takes at most {SEARCHED_ROWS:,} runs, not {rows:,}; VecchiaGP "
                    "fits a polynomial and a residual to larger tables"
                )
        if self.inputs is not None and self.levels_:
            raise ValueError(
                f"{listing(self.levels_)} is categorical, and has no polynomials of its own; leave "
                "inputs out, and give them to `propagate` or `sobol`"
            )
        self.coefficients_, self.expansions_ = {}, {}
        self.output_scaling_ = Scaling.of(self._tensor(self.y_train_.reshape(rows, -1)))

    @property
    def _learns_scales(self) -> bool:
        """Logs would spoil the given distributions' basis, and the fit of an exact polynomial."""
        x, y = self._tensor(self.X_train_), self._tensor(self.y_train_)
        x, y = Scaling.of(x).standardise(x), self.output_scaling_.standardise(y.view(len(x), -1))
        return self.inputs is None and not all(is_polynomial(x, column) for column in y.T)

    def _marginals(self) -> dict[str, Any]:
        """The given distributions, in the order of the columns."""
        given = getattr(self.inputs, "marginals", self.inputs)
        if not isinstance(given, Mapping) or not getattr(self.inputs, "independent", True):
            raise ValueError(
                "inputs must be a dict with an independent distribution for each input, since the "
                "terms are orthogonal only then; give other inputs to `propagate` or `sobol`"
            )
        if set(given) == set(self.input_names_):
            given = {name: given[name] for name in self.input_names_}
        elif hasattr(self, "feature_names_in_") or len(given) != self.n_features_in_:
            raise ValueError(
                f"the inputs are {list(self.input_names_)}, but distributions were given for "
                f"{list(given)}"
            )
        for name, marginal in given.items():
            if not has_quantiles(marginal):
                raise ValueError(f"input {name!r} needs a SciPy distribution, not {marginal!r}")
        return dict(given)

    def _polynomials(self, data: StandardData) -> Polynomials:
        if self.inputs is None:
            return Polynomials.of_runs(data.x, self.max_degree)
        degrees = highest_degrees(to_numpy(snap(data.x)).T, self.max_degree)
        offsets, inverses = to_numpy(data.inputs.offset), to_numpy(data.inputs.inverse_scale)
        measures = [Measure.of(marginal) for marginal in self._marginals().values()]
        measures = [
            measure._replace(nodes=(measure.nodes - offset) * inverse)
            for measure, offset, inverse in zip(measures, offsets, inverses, strict=True)
        ]
        polynomials = Polynomials.of(measures, degrees, data.x)
        for name, wanted, found in zip(
            self._marginals(), degrees, polynomials.degrees.tolist(), strict=True
        ):
            if found < min(wanted, _LEAST_DEGREE):
                raise ValueError(
                    f"the distribution of {name!r} has tails too heavy, or values too few, for "
                    f"polynomials of degree {found + 1}; leave inputs out, and give them to "
                    "`propagate` or `sobol`"
                )
        return polynomials

    def _fit_standard(self, data: StandardData, rng: np.random.Generator) -> Process:
        polynomials, processes = self._polynomials(data), []
        for k, place in enumerate(data.outputs.varies.nonzero()[:, 0].tolist()):
            rows, name = distinct_rows(data.x, data.y[:, k])[0], data.output_names[k]
            x, y = data.x[rows], data.y[rows, k]
            process: ChaosProcess | TrendedProcess
            if self.residual is None:
                process = self.expansions_[place] = fit_chaos(polynomials, x, y, rng)
                draws, noise = process.coefficients(_DRAWS, rng)
                draws, others = draws.tensor_split([process.chosen], 1)
                spreads = {"noise_std": noise.sqrt(), "truncation_std": others.norm(dim=1)}
                scale = data.output_scale[k]
                estimates = {key: Estimate.from_draws(v * scale) for key, v in spreads.items()}
            else:
                kernel = ArdModel.named(self.residual, x)
                process, found = fit_trended(polynomials, kernel, x, y, rng)
                draws = process.coefficients(_DRAWS, rng)
                estimates = gp_estimates(kernel, found, data, k)
            labels = [_label(t, data.input_names) for t in process.basis.terms[: draws.shape[1]]]
            self.coefficients_[name] = Estimate.from_draws(self._in_units(draws, place), labels)
            self._report(name, estimates)
            processes.append(Restrained.of(process, x, y))
        return IndependentOutputs(tuple(processes))

    def _in_units(self, coefficients: Tensor, place: int) -> Tensor:
        """Draws of coefficients, the constant first, in the units of the output at `place`."""
        scaled = coefficients * self.output_scaling_.scale[place]
        scaled[:, 0] += self.output_scaling_.offset[place]
        return scaled

    def _unseen_share(self) -> float:
        """The doubt about effects that the design hides, as a share of an output's variance."""
        if not isinstance(self.process_, BlindSpots):
            return 0.0
        points = mixed_values(self._tensor(self.X_train_), _DRAWS)
        if self.inputs is not None:
            levels = sobol_points(np.random.default_rng(0), _DRAWS, self.n_features_in_).T
            points = self._tensor(list(map(quantiles, self._marginals().values(), levels))).T
        doubt = self.process_.unseen(points).square().mean(0) @ self.process_.variances
        return float((doubt * self.output_scaling_.inverse_scale.square()).max())

    def _require_closed_form(self) -> None:
        """Refuse if the model holds uncertainty that the coefficients do not."""
        causes = {
            "it has a residual": self.residual is not None,
            "an input is categorical": self.levels_,
            "the design leaves some effects unseen": self._unseen_share() > _NEGLIGIBLE,
        }
        for cause in compress(causes, causes.values()):
            raise ValueError(
                f"this model is more than its coefficients, since {cause}; `propagate` and `sobol` "
                "give its statistics"
            )

    def statistics(self) -> ChaosStatistics:
        """The mean, standard deviation and Sobol indices, from the coefficients.

        They refer to `inputs`, or else to independent inputs that are distributed as among the
        runs. No points are sampled, so their error is that of the coefficients alone.

        Returns
        -------
        ChaosStatistics
            Estimates called `mean`, `std`, `first` and `total`.

        Raises
        ------
        ValueError
            If the model has a residual or a categorical input, or if its design, such as a
            factorial, leaves some effects unseen. `propagate` and `sobol` allow for those.
        """
        check_is_fitted(self)
        self._require_closed_form()
        rng, d = np.random.default_rng(self.seed_), self.n_features_in_
        found = np.zeros((_DRAWS, 2 + 2 * d, len(self.output_names_)))
        found[:, 0] = to_numpy(self.output_scaling_.offset)
        for place, process in self.expansions_.items():
            draws = self._in_units(process.coefficients(_DRAWS, rng)[0], place)
            found[..., place] = to_numpy(sums_of_squares(draws, process.basis.terms > 0))
        found = found.reshape(_DRAWS, -1, *self.output_shape_)
        names = self.input_names_ if self.inputs is None else tuple(self._marginals())
        shares = (Estimate.from_draws(each, names) for each in np.split(found[:, 2:], 2, 1))
        return ChaosStatistics(*(Estimate.from_draws(found[:, i]) for i in (0, 1)), *shares)


def _label(term: Tensor, names: tuple[str, ...]) -> str:
    factors = zip(names, term.tolist(), strict=True)
    return " ".join(name + f"^{power}" * (power > 1) for name, power in factors if power) or "1"
