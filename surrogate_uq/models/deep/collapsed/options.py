"""The training options that DeepGP and GPLVM share."""

from surrogate_uq.core.options import require_choice, require_count, require_flag
from surrogate_uq.models.deep.collapsed.training import Optimiser

DEFAULT_INDUCING, MAX_INDUCING = 50, 1000


class StackOptions:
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
        # These stand if every output is constant, and there is nothing to train.
        self.bound_, self.stop_reason_, self.n_iter_ = 0.0, "objective_stalled", 0
