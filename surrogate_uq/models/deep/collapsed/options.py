"""The training options that DeepGP and GPLVM share, and their account of how training ended."""

from surrogate_uq.core.options import require_choice, require_count, require_flag
from surrogate_uq.models.deep.collapsed.training import Optimiser, Trained
from surrogate_uq.numerics.runtime.ranks import Ranks

MAX_INDUCING = 1000


class LayeredModel:
    """A mixin for estimators that train a stack of layers."""

    hidden_layers: int
    hidden_width: int | None
    n_inducing: int | None
    optimizer: Optimiser
    max_iter: int
    pretrain: bool

    bound_: float  # on the log evidence of the standardised data
    stop_reason_: str
    n_iter_: int

    def _check_training_options(self) -> None:
        require_count("hidden_layers", self.hidden_layers, minimum=0)
        require_count("max_iter", self.max_iter)
        require_choice("optimizer", self.optimizer, ("lbfgs", "cg"))
        require_flag("pretrain", self.pretrain)
        for name in ("hidden_width", "n_inducing"):
            if (value := getattr(self, name)) is not None:
                require_count(name, value)
        if (self.n_inducing or 0) > MAX_INDUCING:
            raise ValueError(f"n_inducing must be at most {MAX_INDUCING}, not {self.n_inducing}")
        self.bound_, self.stop_reason_, self.n_iter_ = 0.0, "objective_stalled", 0

    def _check_optimizer(self, ranks: Ranks) -> None:
        if self.optimizer == "cg" and not ranks.alone:
            raise ValueError("optimizer='cg' runs in one process only; use 'lbfgs'")

    @property
    def _pretrainer(self) -> Optimiser | None:
        return self.optimizer if self.pretrain else None

    def _record_training(self, trained: Trained, start: int) -> None:
        self.bound_, self.stop_reason_ = float(trained.bounds[start]), trained.stops[start]
        self.n_iter_ = trained.iterations
