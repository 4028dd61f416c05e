"""Collapsed inference: the partially collapsed variational bound of Zabaras and Atkinson (2017)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from surrogate_uq.core.scaling import snap
from surrogate_uq.models.deep.collapsed.fitted import fitted_layers
from surrogate_uq.models.deep.collapsed.layer import VAGUE, low_noise_priors
from surrogate_uq.models.deep.collapsed.options import DEFAULT_INDUCING
from surrogate_uq.models.deep.collapsed.process import DeepProcess, best_predictors
from surrogate_uq.models.deep.collapsed.response import widened
from surrogate_uq.models.deep.collapsed.stack import Stack, StackProblem
from surrogate_uq.models.deep.collapsed.start import supervised_start
from surrogate_uq.models.deep.collapsed.summaries import stack_estimates
from surrogate_uq.models.deep.collapsed.training import Optimiser, train
from surrogate_uq.models.deep.inference import DeepFit, DeepInference
from surrogate_uq.models.replicates import distinct_among
from surrogate_uq.models.standardised import StandardData
from surrogate_uq.numerics.runtime.ranks import Ranks

_WIDEST_DEFAULT = 4
_ROWS_OF_ALL_STARTS = 2000  # time grows with rows × starts, so larger data get fewer starts
_MOST_DEEP_STARTS, _MOST_SHALLOW_STARTS = 4, 2


@dataclass(frozen=True)
class CollapsedInference(DeepInference):
    """All outputs share the layers. Starts that predict about as well as the best are averaged."""

    name = "collapsed"

    n_inducing: int | None
    connect_inputs: bool
    n_starts: int | None
    optimizer: Optimiser
    max_iter: int
    pretrain: bool
    free_hidden_noise: bool

    def obstacles(self, rows: int, ranks: Ranks) -> Iterator[str]:
        return iter(())

    def fit(self, data: StandardData, rng: np.random.Generator, seed: int) -> DeepFit:
        problem = self._problem(data)
        trained = train(problem, self._start(problem, data, rng), self.optimizer, self.max_iter)
        stacks = {k: fitted_layers(problem, trained.stack.start(k)) for k in trained.ranking}
        kept = trained.ranking[:1]
        if self.hidden_layers and len(stacks) > 1:
            kept = best_predictors(stacks, problem, seed)
        process = DeepProcess(tuple(stacks[k] for k in kept), problem.connect_inputs, seed)

        layers = widened(problem, trained.stack.start(kept[0]))
        units = (data.input_names, data.inputs.scale), (data.output_names, data.output_scale)
        shared, last = stack_estimates(layers, *units, problem.connect_inputs, rng)
        shared["weight"] = last.pop("weight")
        by_output = [{name: last[name][k] for name in last} for k in range(data.y.shape[1])]
        return DeepFit(process, shared, by_output, trained.attributes(kept[0]))

    def _problem(self, data: StandardData) -> StackProblem:
        # Rows agree in this blend of their outputs only if they agree in each.
        blend = data.y @ data.y.new_tensor(np.exp(np.linspace(0, 1, data.y.shape[1])))
        rows = distinct_among(data.ranks, data.x, snap(blend))
        x, y = snap(data.x[rows]), snap(data.y[rows])
        held = self.hidden_layers and not self.free_hidden_noise
        priors = low_noise_priors(self.hidden_layers) if held else VAGUE
        return StackProblem(
            x, y, False, bool(self.connect_inputs), priors, data.ranks, data.checkpoint
        )

    def _start(self, problem: StackProblem, data: StandardData, rng: np.random.Generator) -> Stack:
        deep, passed_on = self.hidden_layers > 0, 0 if self.connect_inputs else data.x.shape[1]
        width = self.hidden_width or min(data.y.shape[1], _WIDEST_DEFAULT) + passed_on
        inducing = min(self.n_inducing or DEFAULT_INDUCING * (1 if deep else 2), problem.size)
        most = _MOST_DEEP_STARTS if deep else _MOST_SHALLOW_STARTS
        starts = self.n_starts or int(np.clip(_ROWS_OF_ALL_STARTS // problem.size, 1, most))
        pretrain = self.optimizer if self.pretrain else None
        return supervised_start(
            problem, [width] * self.hidden_layers, inducing, starts, pretrain, rng
        )
