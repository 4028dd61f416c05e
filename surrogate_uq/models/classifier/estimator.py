"""The Gaussian process classifier."""

import copy
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d
from torch import Tensor

from surrogate_uq.core.messages import listing
from surrogate_uq.core.model import Model
from surrogate_uq.core.options import require_choice
from surrogate_uq.core.paths import Paths
from surrogate_uq.core.process import Process
from surrogate_uq.core.scaling import Rescaled, Scaling, snap
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.models.classifier.process import LatentProcess, ProbitProcess
from surrogate_uq.models.classifier.propagation import ProbitEvidence, approximate
from surrogate_uq.models.exact.summaries import mode_and_draws
from surrogate_uq.models.features.learning import learn_features
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

MAX_ROWS = 5000  # each of about twenty sweeps factorises a matrix of this size
_MOST_SEARCH_ROWS = 400  # for the hyperparameters
_MOST_SETTINGS, _SAMPLING_WORK = 16, 2e8  # settings × rows³ stays below the latter


def _search_rows(signs: Array, rng: np.random.Generator) -> list[int]:
    """As many runs of each label as there is room for: the rarer one shows the boundary."""
    order, turn = rng.permutation(len(signs)), np.empty(len(signs))
    for rows in (signs[order] > 0, signs[order] < 0):
        turn[rows] = np.arange(rows.sum())
    return sorted(order[turn.argsort(kind="stable")[:_MOST_SEARCH_ROWS]].tolist())


@record("probability_gp")
class ProbabilityGP(Surrogate):
    """The probability that an output of zeros and ones is one. `GPClassifier` fits one."""

    process_: ProbitProcess

    def __init__(
        self,
        hyperparameters: str = "posterior",
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.hyperparameters = hyperparameters
        self.device = device
        self.random_state = random_state

    def _fit(self, codes: Tensor, y: Tensor, rng: np.random.Generator) -> Process:
        require_choice("hyperparameters", self.hyperparameters, ("posterior", "map"))
        if len(codes) > MAX_ROWS:
            raise ValueError(f"GPClassifier takes at most {MAX_ROWS:,} runs, not {len(codes):,}")
        logs = any(column.scale == "log" for column in self.columns_)  # labels say little of scales
        features = learn_features(codes, y, self.input_names_, self.levels_, logs=logs)
        self.notices_ += features.notices
        x, signs, inputs = snap(features(codes)), 2 * y[:, 0] - 1, features.scaling
        order = np.lexsort([to_numpy(signs), *to_numpy(x).T]).tolist()
        x, signs = x[order], signs[order]
        model, rows = ArdModel(("matern52",), x), _search_rows(to_numpy(signs), rng)
        evidence = ProbitEvidence(model, x[rows], signs[rows])
        vectors = mode = evidence.mode()[None]
        settings = min(_MOST_SETTINGS, int(_SAMPLING_WORK / len(x) ** 3))
        if self.hyperparameters == "posterior" and settings > 1:
            vectors = evidence.draws(mode[0], settings, rng)
        covariance, signal = model.covariance(vectors[:, :-1]), vectors[:, -1:, None].exp()
        values, variances = approximate(covariance.matrix(x) * signal, signs).sites
        latent = LatentProcess(covariance, x, signal, values[..., None], variances / signal[:, 0])
        lengthscales = torch.cat([mode, vectors])[:, :-1].exp() * inputs.scale
        self.hyperparameters_["lengthscale"] = mode_and_draws(lengthscales, features.names)
        on_features = Rescaled(latent, inputs, Scaling(x.new_zeros(1), x.new_ones(1)))
        return ProbitProcess(features.on_inputs(on_features, codes))

    def latent(self) -> Surrogate:
        """The model of a margin, whose noisy value is positive where the output is one."""
        margin: Surrogate = copy.copy(self)
        margin.process_, margin.y_train_ = self.process_.latent, 2 * self.y_train_ - 1
        return margin


@record("gp_classifier")
class GPClassifier(ClassifierMixin, Model):
    """A Gaussian process classifier, for runs that end in one of two ways.

    It learns where the boundary lies, and how sharp it is: from a deterministic simulator's edge
    to outcomes that are largely chance. Give it to `failure_probability` for the rate of an
    outcome under uncertain inputs.

    Parameters
    ----------
    hyperparameters : {"posterior", "map"}, default "posterior"
        "posterior" averages over the hyperparameters, for up to about 450 runs. "map" takes their
        mode, which is faster.
    device : str or torch.device, default "cpu"
        Where to compute: "cpu", "cuda" or "cuda:N".
    random_state : int, numpy.random.Generator or None, default 0
        The seed of the fit. None takes a fresh one, which `seed_` records.

    Attributes
    ----------
    classes_ : ndarray
        The two labels, sorted.
    outcome_name_ : str
        The name of `y`, if it was a Series.
    probability_ : Surrogate
        The probability of `classes_[1]` as a fitted model, with its own uncertainty. Analyses such
        as `sobol` and `main_effects` take it.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> X = np.linspace(0, 10, 21)[:, None]
    >>> model = suq.GPClassifier().fit(X, np.where(X[:, 0] < 6.2, "holds", "buckles"))
    >>> model.predict([[3.0], [9.0]]).tolist()
    ['holds', 'buckles']
    >>> model.predict_proba([[3.0]]).round(1)
    array([[0., 1.]])
    """

    classes_: NDArray[Any]
    probability_: ProbabilityGP
    outcome_name_: str

    def __init__(
        self,
        hyperparameters: str = "posterior",
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.hyperparameters = hyperparameters
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from runs.

        Parameters
        ----------
        X : array, tensor or DataFrame of shape (n, d)
            The inputs. A DataFrame's text, category and boolean columns are categorical.
        y : array_like of shape (n,)
            The outcomes: any two numbers, words or booleans.

        Returns
        -------
        self
            The fitted model. If the fit fails, any earlier fit is kept.
        """
        with self._fitting():
            if y is None:
                raise ValueError("GPClassifier requires y to be passed, but the target y is None")
            labels = check_array(to_numpy(y), dtype=None, ensure_2d=False, input_name="y")
            classes, codes = np.unique(column_or_1d(labels, warn=True), return_inverse=True)
            if len(classes) != 2:
                check_classification_targets(labels)
                raise ValueError(
                    "Only binary classification is supported: y must hold two labels, and it has "
                    f"{len(classes)} class{'es' * (len(classes) > 1)}, {listing(classes.tolist())}"
                )
            self.classes_ = np.array(classes.tolist())  # text, where a DataFrame gave objects
            model = ProbabilityGP(self.hyperparameters, self.device, self.seed_).fit(X, codes)
            name = getattr(y, "name", None)
            name = name if isinstance(name, str) else "y"
            model.output_names_ = (f"P({name} = {self.classes_[1]})",)
            self.probability_, self.outcome_name_, self.notices_ = model, name, model.notices_
            self.n_features_in_ = model.n_features_in_
            if hasattr(model, "feature_names_in_"):
                self.feature_names_in_ = model.feature_names_in_
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probability of each label.

        Parameters
        ----------
        X : array, tensor or DataFrame of shape (n, d)
            The inputs. A DataFrame's columns are matched by name, if the model was fitted on one.

        Returns
        -------
        ndarray of shape (n, 2)
            In the order of `classes_`.
        """
        check_is_fitted(self)
        second = self.probability_.predict(X)
        return np.column_stack([1 - second, second])

    def predict(self, X: Any) -> NDArray[Any]:
        """The likelier label.

        Parameters
        ----------
        X : array, tensor or DataFrame of shape (n, d)
            The inputs. A DataFrame's columns are matched by name, if the model was fitted on one.

        Returns
        -------
        ndarray of shape (n,)
        """
        chances = self.predict_proba(X)
        return np.asarray(self.classes_[chances.argmax(1)])

    def sample_paths(self, count: int = 64, random_state: RandomState = None) -> Paths:
        """Draw whole functions for the probability of `classes_[1]`.

        Parameters
        ----------
        count : int, default 64
            How many.
        random_state : int or Generator, optional
            By default the model's seed is used, so each call gives the same functions.

        Returns
        -------
        Paths
            A callable that evaluates all of them.
        """
        check_is_fitted(self)
        return self.probability_.sample_paths(count, random_state)
