"""The deep Gaussian process."""

from dataclasses import fields

import numpy as np
import torch

from surrogate_uq.core.options import require_choice, require_count, require_flag
from surrogate_uq.core.process import Process
from surrogate_uq.core.scaling import snap
from surrogate_uq.models.deep.collapsed.inference import CollapsedInference
from surrogate_uq.models.deep.collapsed.options import StackOptions
from surrogate_uq.models.deep.collapsed.training import Optimiser
from surrogate_uq.models.deep.inference import DeepInference
from surrogate_uq.models.deep.minibatch.inference import MinibatchInference
from surrogate_uq.models.deep.sampled.inference import SampledInference
from surrogate_uq.models.exact.pilot import pilot_fit
from surrogate_uq.models.standardised import ScalableSurrogate, StandardData
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks
from surrogate_uq.records import record

_INFERENCES: tuple[type[DeepInference], ...] = (
    SampledInference,
    MinibatchInference,
    CollapsedInference,
)

# How "auto" chooses. An exact output layer is the most accurate, but its cost grows with the cube
# of the rows and is paid again for each output. On many rows it gains little unless they are exact.
_ALWAYS_SAMPLED_ROWS, _MOST_SAMPLED_OUTPUTS = 1500, 16
_NOISY = 0.01  # as a share of the output's variance


@record("deep_gp")
class DeepGP(StackOptions, ScalableSurrogate):
    """Layers of Gaussian processes, for responses with steps, kinks or changing smoothness.

    The options from `connect_inputs` to `free_hidden_noise` belong to collapsed inference. An
    inference refuses any option that it would ignore.

    Parameters
    ----------
    hidden_layers
        Layers between the inputs and the output layer. 0 is a sparse GP.
    inference
        "sampled" keeps the output layer exact and samples the rest: the most accurate, for up to
        3000 runs. "minibatch" is doubly stochastic, for large data. "collapsed" maximises the
        partially collapsed variational bound. "auto" picks by size and noise, among those that
        take the options given.
    noise
        None learns a constant noise, and "varying" one that depends on the inputs (sampled only).
    n_inducing
        Inducing points in each layer. Collapsed: by default 50, or 100 without hidden layers.
        Minibatch: 128, and twice as many in the output layer.
    hidden_width
        Dimensions of each hidden layer. Sampled: by default 1. Minibatch: one for each input, up
        to 16. Collapsed: one for each output, up to 4; and without `connect_inputs`, one more
        for each input.
    connect_inputs
        Whether every layer sees the inputs as well as the layer before it.
    n_starts
        Fits from different starting points. Those that predict the runs best are averaged. By
        default 4 up to 500 runs, falling to 1 above 1000.
    optimizer
        "lbfgs", or "cg" for conjugate gradients.
    max_iter
        The most iterations from each start.
    pretrain
        Whether each layer is briefly fitted alone before all are fitted together.
    free_hidden_noise
        Whether hidden layers have a vague prior on their noise, not one that keeps it small. The
        posterior at a step is then bimodal, but spread well beyond the step.
    device
        Where the model computes: "cpu", "cuda" or a `torch.device`.
    random_state
        The seed of the fit, a NumPy generator, or None for a fresh seed.

    Attributes
    ----------
    inference_ : str
        The inference that ran.
    hyperparameters_ : dict of Estimate
        In the units of the data. Minibatch inference reports only the noise.
    samplers_ : dict of str
        Sampled only. For each output, "hmc" if chains of Hamiltonian Monte Carlo ran. Past about
        300 distinct runs it is "laplace": predictions average the best optima, and a Laplace
        approximation gives `hyperparameters_`.
    n_iter_ : int
        Steps of the optimiser. Sampled: those of the first annealing search.
    bound_ : float
        Collapsed only. The bound on the log evidence of the standardised data.
    stop_reason_ : str
        Collapsed only. "objective_stalled", "state_stalled" or "iteration_limit".

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> X = np.linspace(-1, 1, 20)[:, None]
    >>> model = suq.DeepGP(1, n_inducing=10, n_starts=1, max_iter=40).fit(X, np.sign(X[:, 0]))
    >>> model.inference_
    'collapsed'
    >>> model.predict([[-0.5], [0.5]]).round().tolist()
    [-1.0, 1.0]
    """

    inference_: str
    samplers_: dict[str, str]

    def __init__(
        self,
        hidden_layers: int = 2,
        inference: str = "auto",
        noise: str | None = None,
        n_inducing: int | None = None,
        hidden_width: int | None = None,
        connect_inputs: bool = True,
        n_starts: int | None = None,
        optimizer: Optimiser = "lbfgs",
        max_iter: int = 300,
        pretrain: bool = False,
        free_hidden_noise: bool = False,
        device: str | torch.device = "cpu",
        random_state: RandomState = 0,
    ) -> None:
        self.hidden_layers = hidden_layers
        self.inference = inference
        self.noise = noise
        self.n_inducing = n_inducing
        self.hidden_width = hidden_width
        self.connect_inputs = connect_inputs
        self.n_starts = n_starts
        self.optimizer = optimizer
        self.max_iter = max_iter
        self.pretrain = pretrain
        self.free_hidden_noise = free_hidden_noise
        self.device = device
        self.random_state = random_state

    def _check_options(self, rows: int, outputs: int) -> None:
        require_choice("inference", self.inference, ["auto", *(k.name for k in _INFERENCES)])
        if self.noise is not None:
            require_choice("noise, unless it is None,", self.noise, ("varying",))
        require_flag("connect_inputs", self.connect_inputs)
        require_flag("free_hidden_noise", self.free_hidden_noise)
        if self.n_starts is not None:
            require_count("n_starts", self.n_starts)
        self._check_training_options()
        self._usable(rows)

    def _usable(self, rows: int, ranks: Ranks = ALONE) -> dict[type[DeepInference], DeepInference]:
        """Those that `inference` allows, that take every option given, and that suit the size."""
        defaults, usable, refusals = type(self)(), {}, []
        options = {field.name for kind in _INFERENCES for field in fields(kind)}
        given = {name for name in options if getattr(self, name) != getattr(defaults, name)}
        for kind in _INFERENCES:
            if self.inference in ("auto", kind.name):
                taken = {field.name: getattr(self, field.name) for field in fields(kind)}
                inference, ignored = kind(**taken), sorted(given - taken.keys())
                why = [
                    *(f"does not take {name}" for name in ignored),
                    *inference.obstacles(rows, ranks),
                ]
                if why:
                    refusals.append(f"inference={kind.name!r} {why[0]}")
                else:
                    usable[kind] = inference
        if not usable:
            raise ValueError("; ".join(refusals))
        return usable

    def _choose(self, data: StandardData, rng: np.random.Generator) -> DeepInference:
        rows, outputs = data.y.shape
        usable = self._usable(rows, data.ranks)
        large = rows > _ALWAYS_SAMPLED_ROWS
        if large and SampledInference in usable and len(usable) > 1:
            large = pilot_fit(snap(data.x), snap(data.y[:, 0]), rng).noise_variance > _NOISY
        preferred: list[type[DeepInference]] = [SampledInference, CollapsedInference]
        if large:
            preferred = [MinibatchInference, SampledInference]
        elif outputs > _MOST_SAMPLED_OUTPUTS:
            preferred = [CollapsedInference]
        return next(usable[kind] for kind in [*preferred, *usable] if kind in usable)

    def _fit_standard(self, data: StandardData, rng: np.random.Generator) -> Process:
        inference = self._choose(data, rng)
        fit = inference.fit(data, rng, self.seed_)
        del self.bound_, self.stop_reason_  # only collapsed inference has them
        self.__dict__.update(fit.attributes, inference_=inference.name, hyperparameters_=fit.shared)
        for name, estimates in zip(data.output_names, fit.by_output, strict=True):
            self._report(name, estimates)
        return fit.process
