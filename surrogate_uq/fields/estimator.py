"""A surrogate whose inputs and outputs may be fields or time series."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from surrogate_uq.analysis.scores import Validation
from surrogate_uq.analysis.validation import grouped_folds
from surrogate_uq.core.estimate import Estimate
from surrogate_uq.core.model import finite_array
from surrogate_uq.core.options import require_choice, require_count
from surrogate_uq.core.paths import MOST_PLAIN_OUTPUTS
from surrogate_uq.core.points import Points
from surrogate_uq.core.posterior import Posterior
from surrogate_uq.core.progress import Progress, silent
from surrogate_uq.core.support import outside_data
from surrogate_uq.core.surrogate import Surrogate, noise_stds
from surrogate_uq.fields.architectures import METHODS, SHORT_INPUT, Architecture, suitable_kinds
from surrogate_uq.fields.bands import calibrated
from surrogate_uq.fields.data import DistinctRuns, cheap_outputs, distinct_runs, require_runs_of
from surrogate_uq.fields.density import InputDensity
from surrogate_uq.fields.inversion import Inverter
from surrogate_uq.fields.process import FieldProcess
from surrogate_uq.fields.selection import ArchitectureSearch
from surrogate_uq.fields.shared_gp import MOST_ROWS
from surrogate_uq.fields.support import FieldSupport
from surrogate_uq.fields.symmetry import MOST_IMAGES, Reflection, Symmetry
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.tensors import Array, resolve_device, to_numpy
from surrogate_uq.records import record

_NAMED_INPUTS = 256  # a longer input is one field with one name
_NOT_SAVED = "a function that was not saved"


@record("field_surrogate")
class FieldSurrogate(Surrogate):
    """A surrogate whose inputs and outputs may be fields or time series.

    Arrays have shape (runs, *grid), (runs, values) or, as outputs, (runs,). Several architectures
    are compared on held-out runs, and the errors on those runs set the width of the bands.

    Parameters
    ----------
    method : {"auto", "two_stage", "joint"}, default "auto"
        "joint": input and output form one row of a GP-LVM. "two_stage": the input is reduced,
        linearly or by a GP-LVM, and the output is regressed on that. "auto": whichever of these,
        a GP on the input's spectrum, and learned correction sweeps predicts held-out runs best.
    symmetries : sequence of callable, default ()
        `Reflection`s, or functions (X, y) -> (X', y') that turn runs into other valid runs.
        Their compositions are used too.
    low_fidelity : callable, optional
        A cheap model, as a function from an array of inputs to an array of outputs. Or pass its
        outputs as `low_fidelity=` to `fit` and to every prediction.
    n_components : int, optional
        Latent dimensions of "joint" and "two_stage". By default they suit the data.
    regressor : Surrogate, optional
        An unfitted surrogate for the second stage, fitted once for each output mode.
    folds : int, default 5
        Of the validation. 0 skips it: the first architecture is taken, with its own bands.
    progress : callable, optional
        Called with a label and the fraction of the work that is done.
    device : str or torch.device, default "cpu"
        Where to compute: "cpu", "cuda" or "cuda:N".
    random_state : int, Generator or None, default 0
        Seeds the fit, and the samples that are drawn without a seed of their own.

    Attributes
    ----------
    design_ : str
        The name of the architecture that was chosen.
    comparison_ : dict of str to Estimate
        Each architecture's RMSE on the first fold, as a share of the outputs' spread.
    validation_ : Validation or None
        The chosen architecture's held-out predictions; None if there were no folds.
    input_shape_ : tuple of int
        The shape of one run's input.
    density_ : InputDensity
        The learned density of the inputs, behind `sample_inputs` and `invert`.
    support_ : FieldSupport
        The limits behind `extrapolating`. The other attributes are those of `Surrogate`.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> t = np.linspace(0, 1, 20)
    >>> rates = np.linspace(1, 3, 12)[:, None]
    >>> model = suq.FieldSurrogate(folds=0).fit(rates, np.exp(-rates * t))
    >>> model.design_
    'GP on the input values'
    >>> model.predict([[2.0]])[0, [0, -1]].round(2)
    array([1.  , 0.14])
    """

    extras = ("low_fidelity",)

    process_: FieldProcess
    input_shape_: tuple[int, ...]
    design_: str
    comparison_: dict[str, Estimate]
    validation_: Validation | None
    density_: InputDensity
    support_: FieldSupport

    def __init__(
        self,
        method: str = "auto",
        symmetries: Sequence[Symmetry] = (),
        low_fidelity: Callable[[Array], ArrayLike] | None = None,
        n_components: int | None = None,
        regressor: Surrogate | None = None,
        folds: int = 5,
        progress: Progress | None = None,
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.method = method
        self.symmetries = symmetries
        self.low_fidelity = low_fidelity
        self.n_components = n_components
        self.regressor = regressor
        self.folds = folds
        self.progress = progress
        self.device = device
        self.random_state = random_state

    def archived_params(self) -> dict[str, Any]:
        """The constructor's arguments, as an archive holds them.

        Returns
        -------
        dict
            Functions are not saved. A marker replaces each, so no refit omits it silently.
        """
        return super().archived_params() | {
            "symmetries": [s if isinstance(s, Reflection) else _NOT_SAVED for s in self.symmetries],
            "low_fidelity": None if self.low_fidelity is None else _NOT_SAVED,
            "progress": None,
        }

    def _check_options(self) -> None:
        require_choice("method", self.method, METHODS)
        if self.n_components is not None:
            require_count("n_components", self.n_components)
        if self.folds != 0:
            require_count("folds, unless it is 0,", self.folds, minimum=2)
        if not (isinstance(self.symmetries, list | tuple) and all(map(callable, self.symmetries))):
            raise ValueError(f"symmetries must be a list of functions, not {self.symmetries!r}")
        if self.regressor is not None and not isinstance(self.regressor, Surrogate):
            raise ValueError(f"regressor must be a model such as ExactGP(), not {self.regressor!r}")
        if self.regressor is not None and self.method == "joint":
            raise ValueError('method "joint" has no second stage; leave regressor unset')

    def fit(self, X: Any, y: Any, low_fidelity: Any = None) -> Self:
        """Learn from runs, which lie along the first axis of each array.

        Parameters
        ----------
        X : array_like of shape (runs, *input shape)
            The inputs: vectors or fields.
        y : array_like of shape (runs, *output shape)
            The outputs: numbers, vectors or fields.
        low_fidelity : array_like, optional
            A cheap model's output for each run, of any shape. Predictions then need them too.

        Returns
        -------
        self
            The fitted model. If the fit fails, any earlier fit is kept.
        """
        with self._fitting() as rng:
            self.process_ = self._fit(*self._take_data(X, y), rng, low_fidelity)
        return self

    def _take_data(self, X: Any, y: Any) -> tuple[Tensor, Tensor]:
        """The checks of every model apply to the flattened arrays."""
        arrays = [np.asarray(a) if isinstance(a, list | tuple) else to_numpy(a) for a in (X, y)]
        shapes: list[tuple[int, ...]] = [getattr(each, "shape", ()) for each in arrays]
        flat = [
            each.reshape(shape[0], math.prod(shape[1:])) if len(shape) > 2 else each
            for each, shape in zip(arrays, shapes, strict=True)
        ]
        x, outputs = super()._take_data(*flat)
        if len(shapes[0]) > 2:
            self.X_train_ = self.X_train_.reshape(shapes[0])
        if len(shapes[1]) > 2:
            self.y_train_ = self.y_train_.reshape(shapes[1])
        self.input_shape_, self.output_shape_ = self.X_train_.shape[1:], self.y_train_.shape[1:]
        named_inputs = hasattr(self, "feature_names_in_") or x.shape[1] <= _NAMED_INPUTS
        if len(self.input_shape_) > 1 or not named_inputs:
            self.input_names_ = ("x",)
        if len(self.output_shape_) > 1 or outputs.shape[1] > MOST_PLAIN_OUTPUTS:
            self.output_names_ = ("y",)
        return x, outputs

    @torch.no_grad()
    def _fit(self, x: Tensor, y: Tensor, rng: np.random.Generator, low: Any = None) -> FieldProcess:
        """It learns from the arrays in their own shapes, in place of the flat `x` and `y`."""
        self._check_options()
        announce, arrays = self.progress or silent, [self.X_train_, self.y_train_]
        if low is not None or self.low_fidelity is not None:
            arrays.append(cheap_outputs(self.low_fidelity, self.X_train_, low))
        shuffler, device = np.random.default_rng([self.seed_, 3]), resolve_device(self.device)
        offered = distinct_runs(arrays, self.symmetries, self.low_fidelity, shuffler, device)
        folds = grouped_folds(offered.same_input, self.folds, self.seed_) if self.folds else []
        kinds = suitable_kinds(self.method, offered.runs)
        candidates = [Architecture(kind, self.n_components, self.regressor) for kind in kinds]
        search = ArchitectureSearch(offered, folds, self.seed_)
        architecture, sample, fits, self.comparison_ = search.choose(candidates, announce)

        announce(f"fitting {architecture.name} to all runs", 0.85)
        runs, self.design_, self.validation_ = sample.runs, architecture.name, None
        process = architecture.fit(runs, rng)
        if fits:
            method = f"{len(fits)} of {len(folds)} folds"
            process, validation = calibrated(process, fits, runs, method)
            self.validation_ = replace(validation, rows=sample.rows[validation.rows])
        self._describe(offered.forms, sample, process)
        x = runs.points.inputs[: len(sample.rows)]
        self.density_ = InputDensity.of(runs.inputs, x[np.unique(sample.same_input).tolist()], rng)
        self.support_ = FieldSupport.of(runs.inputs.rescaled(x), x)
        announce("done", 1.0)
        return process

    def _describe(self, offered_forms: int, sample: DistinctRuns, process: FieldProcess) -> None:
        runs = sample.runs
        if sample.forms < offered_forms:
            self.notices_.append(
                "The symmetries made held-out predictions much worse, so they were not used. "
                "Check that the simulator has them."
            )
        elif sample.forms == MOST_IMAGES:
            self.notices_.append(f"Each run is used in {MOST_IMAGES} symmetric forms, the limit.")
        if not runs.outputs.scaling.varies.any():
            self.notices_.append("The output is the same in every run; the model is that constant.")
        elif not runs.inputs.scaling.varies.any():
            self.notices_.append("The input is the same in every run; its effect is unknown.")
        if len(runs.y) > MOST_ROWS and self.regressor is None:
            self.notices_.append(f"The GP uses {MOST_ROWS:,} of the {len(runs.y):,} runs.")
        if process.front.low_fidelity is not None and process.front.low_fidelity.gain is None:
            self.notices_.append(
                f"Low-fidelity outputs of shape {runs.low_shape} cannot be interpolated to the "
                f"shape {self.output_shape_}, so they serve only as further inputs."
            )
        if self.validation_ is not None:
            error = (self.validation_.mean - self.validation_.observed) ** 2
            each = np.sqrt(error.reshape(len(error), -1).mean(1))
            self.hyperparameters_["held_out_rmse"] = Estimate.of_mean(each)
        deviations = runs.y[: len(sample.rows)] - runs.outputs.scaling.offset
        spread = to_numpy(deviations.square().mean(1).sqrt())
        self.hyperparameters_["output_spread"] = Estimate.of_mean(spread)

    def checked_inputs(self, X: Any, *, allow_nan: bool = False) -> Tensor:
        """Check inputs against those of the fit.

        Parameters
        ----------
        X : array_like of shape (runs, *input shape)
            The inputs: vectors or fields.
        allow_nan : bool, default False
            Whether missing values are allowed.

        Returns
        -------
        Tensor
            Each run flattened to a row, in float64 on the model's device.
        """
        check_is_fitted(self)
        if len(self.input_shape_) == 1:
            return super().checked_inputs(X, allow_nan=allow_nan)
        require_runs_of(self.input_shape_, X, "X")
        if isinstance(X, Tensor):
            return super().checked_inputs(X.flatten(1), allow_nan=allow_nan)
        # Copying many fields would take as long as predicting from them.
        shared = np.require(finite_array(X, "X", allow_nan), requirements=["C", "W"])
        return torch.from_numpy(shared).flatten(1).to(resolve_device(self.device))

    def _with_extras(self, x: Tensor, given: Points) -> Points:
        model, low = self.process_.front.low_fidelity, given.low_fidelity
        if model is None:
            if low is not None:
                raise ValueError("low_fidelity was given, but the model was fitted without it")
            return Points(x)
        low = cheap_outputs(self.low_fidelity, to_numpy(x).reshape(-1, *self.input_shape_), low)
        require_runs_of(model.layout.shape, low, "low_fidelity")
        return Points(x, low_fidelity=self._tensor(low.reshape(len(x), -1)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination of the predictions.

        Parameters
        ----------
        X : array_like of shape (runs, *input shape)
            The inputs: vectors or fields.
        y : array_like of shape (runs, *output shape)
            The outputs: numbers, vectors or fields.
        sample_weight : array_like of shape (runs,), optional
            The weight of each run.

        Returns
        -------
        float
            R², averaged over the output values.
        """
        mean = self.predict(X)
        flat = (np.reshape(to_numpy(each), (len(mean), -1)) for each in (y, mean))
        return float(r2_score(*flat, sample_weight=sample_weight))

    def extrapolating(self, X: Any) -> NDArray[np.bool_]:
        """Whether each input is unlike those of the training runs.

        Parameters
        ----------
        X : array_like of shape (runs, *input shape)
            The inputs: vectors or fields.

        Returns
        -------
        ndarray of bool, of shape (runs,)
            True for a short vector outside the runs' region, or a field larger or rougher than all.
        """
        x = self.checked_inputs(X).detach()
        if self.n_features_in_ > SHORT_INPUT:
            return to_numpy(self.support_.outside(x))
        return to_numpy(outside_data(x, self._tensor(self.X_train_).flatten(1)))

    def sample_inputs(self, n: int = 1, random_state: RandomState = None) -> Array:
        """Draw new inputs from the density learned from the runs.

        Parameters
        ----------
        n : int, default 1
            How many.
        random_state : int or Generator, optional
            By default the model's seed is used.

        Returns
        -------
        ndarray of shape (n, *input_shape_)
            The inputs.
        """
        check_is_fitted(self)
        require_count("n", n)
        x = self.density_.sample(n, np.random.default_rng([self._seed(random_state), 1]))
        return to_numpy(x).reshape(n, *self.input_shape_)

    def invert(self, y: Any, noise: ArrayLike | None = None) -> Posterior:
        """Infer the input behind readings of the output, with `sample_inputs` as the prior.

        Parameters
        ----------
        y : array_like of shape (rows, *output_shape_)
            The readings, NaN where there is no sensor. A single row may omit the first axis.
        noise : array_like, optional
            The sensors' standard deviation: a number or an array. By default it is inferred.

        Returns
        -------
        Posterior
            Of shape (rows, *input_shape_).
        """
        check_is_fitted(self)
        readings = np.ma.filled(np.ma.asarray(to_numpy(y), dtype=np.float64), np.nan)
        readings = readings[None] if readings.shape == self.output_shape_ else readings
        require_runs_of(self.output_shape_, readings, "y")
        readings = finite_array(readings, "y", allow_nan=True)
        std = None
        if noise is not None:
            noise = to_numpy(noise)
            if self.output_shape_ and np.shape(noise) == self.output_shape_:  # one for each sensor
                noise = np.asarray(noise)[None]
            std = self._tensor(noise_stds(noise, *readings.shape, where=~np.isnan(readings)))
        rng = np.random.default_rng([self.seed_, 2])
        inverter = Inverter(
            self.process_, self.density_, lambda x: self._with_extras(x, Points(x)).packed(), rng
        )
        found = inverter(self._tensor(readings.reshape(len(readings), -1)), std)
        rows = self._tensor(np.arange(len(readings))[:, None])
        return Posterior(found, rows, False, self.input_shape_, self.seed_)
