"""The deep Gaussian process."""

from dataclasses import replace

import numpy as np
import torch

from surrogate_uq.core.options import require_choice, require_count, require_flag
from surrogate_uq.core.process import IndependentOutputs, Process
from surrogate_uq.core.scaling import snap
from surrogate_uq.models.deep.collapsed.fitted import fitted_layers
from surrogate_uq.models.deep.collapsed.layer import VAGUE, Layer, quiet_priors
from surrogate_uq.models.deep.collapsed.options import LayeredModel
from surrogate_uq.models.deep.collapsed.process import DeepProcess, best_predictors
from surrogate_uq.models.deep.collapsed.response import widened
from surrogate_uq.models.deep.collapsed.stack import Problem
from surrogate_uq.models.deep.collapsed.start import supervised_start
from surrogate_uq.models.deep.collapsed.summaries import hidden_estimates, layer_estimates
from surrogate_uq.models.deep.collapsed.training import Optimiser, train
from surrogate_uq.models.deep.minibatch.fitting import fit_minibatch, minibatch_steps
from surrogate_uq.models.deep.sampled.fitting import fit_sampled
from surrogate_uq.models.deep.sampled.inference import ANNEALING_STEPS
from surrogate_uq.models.exact.pilot import pilot_fit
from surrogate_uq.models.replicates import distinct_among
from surrogate_uq.models.standardised import ScalableSurrogate, StandardData
from surrogate_uq.numerics.random import RandomState
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks
from surrogate_uq.records import record

_WIDEST_DEFAULT = 4
_WIDEST_MINIBATCH = 16
_ALWAYS_SAMPLED_ROWS, _MOST_SAMPLED_ROWS, _MOST_SAMPLED_OUTPUTS = 1500, 3000, 16
_NOISY = 0.01  # as a share of the output's variance
_OPTIONS = {  # that only some methods take
    "sampled": {"noise"},
    "minibatch": {"n_inducing"},
    "collapsed": {
        "n_inducing",
        "connect_inputs",
        "n_starts",
        "optimizer",
        "max_iter",
        "pretrain",
        "free_hidden_noise",
    },
}


@record("deep_gp")
class DeepGP(LayeredModel, ScalableSurrogate):
    """Layers of Gaussian processes, for responses with jumps or changing smoothness.

    Parameters
    ----------
    hidden_layers
        Layers between the inputs and the output layer. 0 is a sparse GP.
    inference
        "sampled" keeps the output layer exact and samples the rest: the most accurate, for up to
        a few thousand runs. "minibatch" is doubly stochastic, for large data. "collapsed"
        maximises the partially collapsed variational bound. "auto" picks by size and noise,
        among those that take the options given.
    noise
        None learns a constant noise, and "varying" one that depends on the inputs (sampled only).
    n_inducing
        Inducing points in each layer. Collapsed: by default 50, or 100 without hidden layers.
        Minibatch: 128, and twice as many in the output layer.
    hidden_width
        Dimensions of each hidden layer. Sampled: by default 1. Minibatch: one for each input, up
        to 16. Collapsed: one for each output, up to 4; and without `connect_inputs`, one more
        for each input.

    The remaining options are for collapsed inference.

    connect_inputs
        Whether every layer sees the inputs as well as the layer before it.
    n_starts
        Fits from different starting points. Those that predict the runs best are averaged. By
        default 4, falling to 1 as the runs number thousands.
    optimizer
        "lbfgs", or "cg" for conjugate gradients.
    max_iter
        The most iterations from each start.
    pretrain
        Whether each layer is briefly fitted alone before all are fitted together.
    free_hidden_noise
        Whether hidden layers have a vague prior on their noise, not one that keeps it small. The
        posterior at a jump is then bimodal, but spread well beyond the jump.
    """

    inference_: str  # the method that was used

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
        require_choice("inference", self.inference, ("auto", *_OPTIONS))
        if self.noise is not None:
            require_choice("noise, unless it is None,", self.noise, ("varying",))
        require_flag("connect_inputs", self.connect_inputs)
        require_flag("free_hidden_noise", self.free_hidden_noise)
        if self.n_starts is not None:
            require_count("n_starts", self.n_starts)
        self._check_training_options()
        self._usable_methods(rows)

    def _usable_methods(self, rows: int, ranks: Ranks = ALONE) -> list[str]:
        """Those that `inference` allows, that take every option given, and that suit the size."""
        plain = type(self)()
        given = {
            name
            for name in set().union(*_OPTIONS.values())
            if getattr(self, name) != getattr(plain, name)
        }
        obstacles = {}
        for method in _OPTIONS if self.inference == "auto" else [self.inference]:
            obstacles[method] = [
                f"does not take {name}" for name in sorted(given - _OPTIONS[method])
            ]
            if method != "collapsed" and not self.hidden_layers:
                obstacles[method].append("needs a hidden layer")
            if method != "collapsed" and not ranks.alone:
                obstacles[method].append("runs in one process only, unlike 'collapsed'")
            if method == "sampled" and rows > _MOST_SAMPLED_ROWS:
                obstacles[method].append(
                    f"takes at most {_MOST_SAMPLED_ROWS:,} rows, unlike 'minibatch'"
                )
        if all(obstacles.values()):
            raise ValueError("; ".join(f"inference={m!r} {why[0]}" for m, why in obstacles.items()))
        return [method for method, why in obstacles.items() if not why]

    def _choose_method(self, data: StandardData, rng: np.random.Generator) -> str:
        rows, outputs = data.y.shape
        usable = self._usable_methods(rows, data.ranks)
        large = rows > _ALWAYS_SAMPLED_ROWS
        if large and "sampled" in usable and len(usable) > 1:
            # Only exact data repay an exact layer.
            large = pilot_fit(snap(data.x), snap(data.y[:, 0]), rng).noise_variance > _NOISY
        if large:
            preferred = ["minibatch", "sampled"]
        else:
            preferred = (
                ["collapsed"] if outputs > _MOST_SAMPLED_OUTPUTS else ["sampled", "collapsed"]
            )
        return next(method for method in [*preferred, *usable] if method in usable)

    def _fit_standard(self, data: StandardData, rng: np.random.Generator) -> Process:
        self.inference_ = self._choose_method(data, rng)
        if self.inference_ == "collapsed":
            return self._fit_collapsed(data, rng)
        del self.bound_, self.stop_reason_
        process: Process
        if self.inference_ == "sampled":
            options = self.hidden_layers, self.hidden_width or 1, self.noise is not None
            fits = [fit_sampled(data, k, *options, rng) for k in range(data.y.shape[1])]
            process, estimates = IndependentOutputs(tuple(f[0] for f in fits)), [f[1] for f in fits]
            self.n_iter_ = ANNEALING_STEPS
        else:
            widths = [
                self.hidden_width or min(data.x.shape[1], _WIDEST_MINIBATCH)
            ] * self.hidden_layers
            self.n_iter_ = minibatch_steps(len(data.x))
            process, estimates = fit_minibatch(
                data, widths, self.n_inducing or 128, self.n_iter_, rng
            )
        for name, own in zip(data.output_names, estimates, strict=True):
            self._report(name, own)
        return process

    def _fit_collapsed(self, data: StandardData, rng: np.random.Generator) -> Process:
        ranks = data.ranks
        self._check_optimizer(ranks)
        # Rows agree in this blend of their outputs only if they agree in each.
        blend = data.y @ data.y.new_tensor(np.exp(np.linspace(0, 1, data.y.shape[1])))
        distinct = distinct_among(ranks, data.x, snap(blend))
        x, y = snap(data.x[distinct]), snap(data.y[distinct])
        rows, inputs, deep = ranks.total(len(x)), x.shape[1], self.hidden_layers > 0
        connect = bool(self.connect_inputs)
        width = min(data.y.shape[1], _WIDEST_DEFAULT) + (0 if connect else inputs)
        widths = [self.hidden_width or width] * self.hidden_layers
        inducing = min(self.n_inducing or (50 if deep else 100), rows)
        starts = self.n_starts or int(np.clip(2000 // rows, 1, 4 if deep else 2))

        priors = quiet_priors(len(widths)) if deep and not self.free_hidden_noise else VAGUE
        problem = Problem(x, y, False, connect, priors, ranks, data.checkpoint)
        stack = supervised_start(problem, widths, inducing, starts, self._pretrainer, rng)
        trained = train(problem, stack, self.optimizer, self.max_iter)
        stacks = {k: fitted_layers(problem, trained.stack.start(k)) for k in trained.ranking}
        kept = trained.ranking[:1]
        if deep and len(stacks) > 1:
            sample = replace(problem, x=ranks.sample(x), y=ranks.sample(y), ranks=ALONE)
            kept = ranks.told(best_predictors(stacks, sample, self.seed_))[0]
        self._record_training(trained, kept[0])
        self._describe(widened(problem, trained.stack.start(kept[0])), data, rng)
        return DeepProcess(tuple(stacks[k] for k in kept), connect, self.seed_)

    def _describe(self, layers: list[Layer], data: StandardData, rng: np.random.Generator) -> None:
        self.hyperparameters_, names, scales = hidden_estimates(
            layers, data.input_names, data.inputs.scale, self.connect_inputs, rng
        )
        last = layer_estimates(layers[-1], names, scales, data.output_names, data.output_scale, rng)
        self.hyperparameters_["weight"] = last.pop("weight")
        for k, output in enumerate(data.output_names):
            self._report(output, {name: estimate[k] for name, estimate in last.items()})
