"""Any function of named parameters, fitted by least squares or by Bayesian regression."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch.distributions import Distribution

from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.options import require_choice
from surrogate_uq.core.surrogate import Surrogate, noise_stds
from surrogate_uq.models.minimum import Minimum, lowest_points, search_box
from surrogate_uq.models.parametric import bayes
from surrogate_uq.models.parametric.formula import Formula, Function, for_each
from surrogate_uq.models.parametric.parameters import Linearised, Sampled
from surrogate_uq.models.parametric.problem import RegressionProblem
from surrogate_uq.models.parametric.process import LinearisedProcess, SampledProcess, evaluate
from surrogate_uq.numerics.linalg import identity_like
from surrogate_uq.numerics.optimise.roots import Taylor, expand, find_roots
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.sampling.convergence import Diagnostics
from surrogate_uq.numerics.tensors import Array, map_rows, to_numpy
from surrogate_uq.records import record

METHODS = ("delta", *bayes.SAMPLERS)


def _check_function(formula: Formula, problem: RegressionProblem, x: Tensor) -> None:
    """Refuse functions that would run, but give wrong errors or predictions."""
    with torch.enable_grad():
        values = problem.model(problem.start.clone().requires_grad_()[None])
    if not values.requires_grad:
        raise ValueError("function has no gradient in its parameters; use torch operations on them")
    table, half = values.detach().reshape(len(x), -1), -(-len(x) // 2)
    alone = evaluate(formula, x[:half], problem.start[None], table.shape[1])[0]
    if (alone - table[:half]).abs().gt(1e-6 * table.abs().amax(0)).any():
        raise ValueError("function's value at a row of x must not depend on the other rows")


@record("parametric_model")
class ParametricModel(Surrogate):
    """y = function(x, **parameters) + Gaussian noise.

    Parameters
    ----------
    function : callable
        Written in torch. It takes `x` of shape (n, d) and each parameter as a scalar tensor, and
        returns (n,) or (n, outputs). A row's value must not depend on the other rows.
    initial : mapping of str to float
        The parameters' names and starting values.
    method : {"delta", "hmc", "nuts", "svi", "svi_mean_field"}, default "delta"
        "delta" is least squares, with errors from the linearised function. The others are
        Bayesian: Hamiltonian Monte Carlo, Pyro's NUTS, and Pyro's variational inference with a
        full or a diagonal Gaussian.
    noise : float or array-like, optional
        Known standard deviations: a number, one for each row, or shape (rows, outputs). By
        default one is learned for each output.
    priors : mapping of str to distribution, optional
        For the Bayesian methods, SciPy or torch distributions by parameter name, and under
        "noise_std" for the noise. The default is nearly flat, and flat in the log of the noise.
    device : str or torch.device, default "cpu"
        Where the computation runs.
    random_state : int, numpy.random.Generator or None, default 0
        The seed of the random draws.

    Attributes
    ----------
    parameters_ : dict of str to Estimate
        The parameters, with joint draws.
    hyperparameters_ : dict of str to Estimate
        The parameters, and each noise that was learned.
    unidentified_ : tuple of str
        The parameters that the data cannot determine; their errors are infinite.
    diagnostics_ : Diagnostics or None
        The sampler that ran, its R-hat, effective sample size and divergences; None for "delta".

    Examples
    --------
    >>> import numpy as np, torch
    >>> import surrogate_uq as suq
    >>> def decay(x, amplitude, rate):
    ...     return amplitude * torch.exp(-rate * x[:, 0])
    >>> X = np.linspace(0, 4, 20)[:, None]
    >>> y = np.random.default_rng(0).normal(2 * np.exp(-1.3 * X[:, 0]), 0.01)
    >>> model = suq.ParametricModel(decay, {"amplitude": 1, "rate": 1}).fit(X, y)
    >>> print(f"{model.parameters_['rate'].value:.1f}")
    1.3
    >>> half_life = model.derived(lambda amplitude, rate: np.log(2) / rate)
    >>> print(f"{half_life.value:.1f}")
    0.5
    """

    process_: LinearisedProcess | SampledProcess
    parameters_: dict[str, Estimate]
    unidentified_: tuple[str, ...]
    diagnostics_: Diagnostics | None

    def __init__(
        self,
        function: Function,
        initial: Mapping[str, float],
        method: str = "delta",
        *,
        noise: ArrayLike | None = None,
        priors: Mapping[str, Any] | None = None,
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.function = function
        self.initial = initial
        self.method = method
        self.noise = noise
        self.priors = priors
        self.device = device
        self.random_state = random_state

    def _start(self) -> dict[str, Tensor]:
        if not isinstance(self.initial, Mapping) or not self.initial:
            raise ValueError(f"initial must map parameter names to values, not {self.initial!r}")
        start = {name: self._tensor(to_numpy(value)) for name, value in self.initial.items()}
        for name, value in start.items():
            if value.ndim or not value.isfinite():
                raise ValueError(f"initial[{name!r}] must be one finite number, not {value}")
        if "noise_std" in start:
            raise ValueError("the name 'noise_std' is kept for the noise; rename that parameter")
        return start

    def _problem(self, formula: Formula, start: Tensor, x: Tensor, y: Tensor) -> RegressionProblem:
        rows, outputs = y.shape
        if self.noise is None:
            groups = identity_like(y[0]).repeat(rows, 1)
            spread = y.std(0, correction=0)
            weight = spread.where(spread > 0, 1.0).reciprocal().repeat(rows)
            names = [f"{name}." * (outputs > 1) + "noise_std" for name in self.output_names_]
        else:
            weight = 1 / self._tensor(noise_stds(self.noise, rows, outputs)).flatten()
            groups, names = y.new_zeros(y.numel(), 0), []
            if not weight.isfinite().all():
                raise ValueError("noise must be above 0; leave it out to learn it from the fit")
        return RegressionProblem(
            lambda parameters: evaluate(formula, x, parameters, outputs).flatten(1),
            formula.parameters,
            start,
            y.flatten(),
            weight,
            groups,
            tuple(names),
        )

    def _fit(
        self, x: Tensor, y: Tensor, rng: np.random.Generator
    ) -> LinearisedProcess | SampledProcess:
        require_choice("method", self.method, METHODS)
        start = self._start()
        formula = Formula.of(self.function, x, start)
        problem = self._problem(formula, torch.stack(list(start.values())), x, y)
        _check_function(formula, problem, x)
        given = (1 / problem.weight).reshape(y.shape).square().mean(0).sqrt()
        self.unidentified_, self.diagnostics_ = (), None
        process: LinearisedProcess | SampledProcess
        if self.method == "delta":
            fit = self._least_squares(problem)
            process = LinearisedProcess(
                formula, fit, fit.noise_std if self.noise is None else given
            )
        else:
            draws, self.diagnostics_ = bayes.sample(problem, self.method, self.priors or {}, rng)
            self.notices_ += bayes.notices(self.diagnostics_)
            learned = draws.noise_draws.flatten(0, 1)
            process = SampledProcess(
                formula, draws, learned if self.noise is None else given.repeat(len(learned), 1)
            )
        for notice in self.notices_:
            warnings.warn(notice, stacklevel=3)
        joint, noise = process.parameters.estimate(lambda theta: theta), process.parameters.noise()
        self.parameters_ = {name: joint[k] for k, name in enumerate(problem.names)}
        noises = {name: noise[k] for k, name in enumerate(problem.noise_names)}
        self.hyperparameters_ = self.parameters_ | noises
        self.fingerprint_ = self._fingerprint(process)
        return process

    def _least_squares(self, problem: RegressionProblem) -> Linearised:
        if self.priors:
            raise ValueError("priors need a Bayesian method, such as method='hmc'")
        fit = problem.least_squares()
        if (fit.freedom < 0.5).any():
            raise ValueError(
                f"{len(self.X_train_)} sample(s) leave nothing over to learn the noise from, after "
                f"fitting {', '.join(problem.names)}; add data, or give noise="
            )
        self.unidentified_ = problem.unidentified(fit)
        if self.unidentified_:
            self.notices_.append(
                f"The data do not identify {', '.join(self.unidentified_)}: other values fit as "
                "well, so their errors are infinite. Fix some of them, or add other data."
            )
        return Linearised.of(fit, self.seed_)

    def derived(self, function: Function) -> Estimate:
        """Estimate any function of the parameters.

        Parameters
        ----------
        function : callable
            `function(**parameters)`, written in torch. It may return a number or an array.

        Returns
        -------
        Estimate
            By the function's derivatives for "delta", and draw by draw otherwise.
        """
        check_is_fitted(self)
        named = self.process_.formula.named
        return self.process_.parameters.estimate(
            lambda theta: for_each(lambda row: function(**named(row)), theta)
        )

    def root(self, equation: Function, bounds: tuple[float, float]) -> Estimate:
        """Estimate the z that solves `equation(z, **parameters) = 0`.

        Parameters
        ----------
        equation : callable
            Written in torch. It takes z and each parameter as scalar tensors.
        bounds : (float, float)
            The interval to search. The equation must have opposite signs at its ends.

        Returns
        -------
        Estimate
            The root, with the uncertainty that the parameters give it.
        """
        check_is_fitted(self)
        named = self.process_.formula.named

        def solve(theta: Tensor) -> Tensor:
            def equations(z: Tensor) -> Tensor:
                return for_each(lambda at, row: equation(at, **named(row)).reshape(()), z, theta)

            roots = find_roots(equations, *(theta.new_full((len(theta),), end) for end in bounds))
            if missing := int(roots.isnan().sum()):
                share = f" for {missing} of {len(roots)} draws" if len(roots) > 1 else ""
                raise ValueError(f"the equation does not change sign over {bounds}{share}")
            return roots

        return self.process_.parameters.estimate(solve)

    def minimum(self, bounds: ArrayLike | None = None) -> Minimum:
        """Estimate the function's minimum in a box. The model must have one output.

        Parameters
        ----------
        bounds : array-like of shape (inputs, 2), optional
            A (low, high) for each input. The default is the range of the training data.

        Returns
        -------
        Minimum
            Estimates of its `position`, `value` and `curvature`.
        """
        check_is_fitted(self)
        if len(self.output_names_) > 1:
            raise ValueError("a minimum needs a model of one output")
        formula, parameters = self.process_.formula, self.process_.parameters

        def expansion(theta: Tensor, x: Tensor) -> Taylor:
            def one(point: Tensor, row: Tensor) -> Tensor:
                return formula(point[None], **formula.named(row)).reshape(())

            return expand(lambda points: for_each(one, points, theta), x)

        theta = parameters.support
        found, interior = lowest_points(
            lambda x: map_rows(lambda b: evaluate(formula, b, theta, 1)[..., 0], x, len(theta), 1),
            lambda x: expansion(theta, x),
            *search_box(bounds, self._tensor(self.X_train_)),
        )
        if isinstance(parameters, Sampled) or not interior.all():
            return Minimum.of(found, interior)

        def moved(theta: Tensor) -> Taylor:
            """A Newton step from the minimum carries its derivative in the parameters."""
            gradient = expansion(theta, found.point).gradient
            point = found.point - torch.linalg.solve(found.hessian, gradient)
            return expansion(theta, point)

        def part(k: int) -> Estimate:
            return parameters.estimate(lambda theta: moved(theta).summary()[k])

        return Minimum(part(0), part(1), part(2), paths=1, without_minimum=0)

    def to_arviz(self) -> Any:
        """Export the draws of a Bayesian fit. This needs the `arviz` extra.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            The posterior of the parameters and the noise, by (chain, draw).
        """
        check_is_fitted(self)
        return bayes.to_arviz(self.hyperparameters_, self.diagnostics_)

    def attach(self, function: Function) -> Self:
        """Give a loaded model back a function that its archive could not hold.

        Parameters
        ----------
        function : callable
            The function that was fitted. It is checked against values stored with the fit.

        Returns
        -------
        ParametricModel
            This model, able to predict again.
        """
        check_is_fitted(self)
        process = replace(self.process_, formula=self.process_.formula.using(function))
        if not np.allclose(self._fingerprint(process), self.fingerprint_, rtol=1e-9, atol=0):
            raise ValueError(f"this is not the function {process.formula.name!r} that was fitted")
        self.function, self.process_ = function, process
        return self

    def _fingerprint(self, process: LinearisedProcess | SampledProcess) -> Array:
        x = self._tensor(self.X_train_[:: 1 + len(self.X_train_) // 32])
        theta = process.parameters.support[:1]
        return to_numpy(evaluate(process.formula, x, theta, len(self.output_names_)))

    def archived_params(self) -> dict[str, Any]:
        """The constructor's arguments, in the form that an archive stores.

        Returns
        -------
        dict
            The function is its recorded formula. A torch prior is only described, so a refit
            asks for it again.
        """
        fitted = hasattr(self, "process_")  # it is not, as an option of another model
        formula = self.process_.formula if fitted else Formula.recorded(self.function, self.initial)
        if formula.steps is None:
            warnings.warn(
                "the function is more than plain arithmetic, so the archive holds the results "
                "without it; after loading, call model.attach(function) to predict",
                stacklevel=2,
            )
        priors = self.priors and {
            name: str(prior) if isinstance(prior, Distribution) else prior
            for name, prior in self.priors.items()
        }
        initial = {name: float(value) for name, value in self.initial.items()}
        swapped = {"function": formula, "priors": priors, "initial": initial}
        return {**super().archived_params(), **swapped}
