"""The base of models that work on standardised data."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.core.columns import Columns
from surrogate_uq.core.process import Process, ZeroProcess
from surrogate_uq.core.scaling import Rescaled, Scaling
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.models.blind_spots import with_blind_spots
from surrogate_uq.models.features.learning import Features, learn_features
from surrogate_uq.models.long_fit import Distributed, Folder, long_fit
from surrogate_uq.numerics.runtime.checkpoint import NO_CHECKPOINT, Checkpoint
from surrogate_uq.numerics.runtime.ranks import ALONE, Ranks
from surrogate_uq.numerics.tensors import to_numpy


@dataclass(frozen=True)
class StandardData:
    """Training data with zero mean and unit variance. Constant outputs are left out."""

    x: Tensor  # (n, features); a constant input is all zero
    y: Tensor  # (n, varying outputs)
    inputs: Scaling  # of the features
    outputs: Scaling  # of all outputs
    input_names: tuple[str, ...]  # of the features
    output_names: tuple[str, ...]  # of the varying outputs
    ranks: Ranks = ALONE  # `x` and `y` are this rank's rows
    checkpoint: Checkpoint = NO_CHECKPOINT
    features: Features | None = None  # gives `x` from the user's inputs

    @property
    def output_scale(self) -> Tensor:
        """The standard deviation of each column of `y`, in the user's units."""
        return self.outputs.scale[self.outputs.varies]


class StandardisedSurrogate(Surrogate):
    """A base for models that handles units, constant columns, levels and scales for them.

    A subclass stores its options in `__init__`, with `device` and `random_state` among them, and
    defines `_check_options(rows, outputs)` and `_fit_standard(data, rng)`. The latter returns a
    `Process` from `data.x` to `data.y`, whose columns have zero mean and unit variance. Constant
    outputs are left out of `data.y`; `data.output_names` and `data.output_scale` give the name and
    the standard deviation of the others.

    The columns of `data.x` are features, named in `data.input_names`: a number or its log, and one
    or more coordinates for a categorical input, in which levels that act alike lie close together.

    Attributes
    ----------
    process_ : Process
        The subclass's process, wrapped so that it works in the user's units.

    Examples
    --------
    >>> import surrogate_uq as suq
    >>> class OneKernel(suq.StandardisedSurrogate):
    ...     def __init__(self, device="cpu", random_state=0):
    ...         self.device, self.random_state = device, random_state
    ...
    ...     def _check_options(self, rows, outputs):
    ...         pass
    ...
    ...     def _fit_standard(self, data, rng):
    ...         gp = suq.ExactGP("rbf", hyperparameters="map", device=self.device)
    ...         return gp.fit(data.x, data.y).process_
    >>> OneKernel().fit([[0], [1], [2], [3]], [100, 200, 300, 400]).predict([[1]]).round(-1)
    array([200.])
    """

    @abstractmethod
    def _check_options(self, rows: int, outputs: int) -> None:
        """Refuse bad options and data past the model's limits, before any work."""

    @abstractmethod
    def _fit_standard(self, data: StandardData, rng: np.random.Generator) -> Process:
        """Learn a process from `data.x` to `data.y`, and fill `hyperparameters_`."""

    @property
    def _plain(self) -> bool:
        """Whether to leave out the doubt about what the runs cannot show."""
        return getattr(self, "hyperparameters", None) == "map"

    @property
    def _learns_scales(self) -> bool:
        """Whether inputs may be logged. A kernel of the user's own is meant for them as given."""
        return isinstance(getattr(self, "kernel", ""), str)

    def _fit(
        self,
        x: Tensor,
        y: Tensor,
        rng: np.random.Generator,
        ranks: Ranks = ALONE,
        checkpoint: Checkpoint = NO_CHECKPOINT,
    ) -> Process:
        self._check_options(ranks.total(len(y)), y.shape[1])
        outputs = Scaling.of(y, ranks)
        for name in compress(self.output_names_, (~outputs.varies).tolist()):
            self.notices_.append(f"{name} is the same in every run; the model is that constant.")
        if not outputs.varies.any():
            return Rescaled(ZeroProcess(), Scaling.of(x, ranks), outputs)
        features = learn_features(x, y, self.input_names_, self.levels_, ranks, self._learns_scales)
        for name in compress(features.names, (~features.scaling.varies).tolist()):
            self.notices_.append(f"{name} is the same in every run; its effect is unknown.")
        self.notices_ += features.notices
        names = tuple(compress(self.output_names_, outputs.varies.tolist()))
        targets = outputs.standardise(y)[:, outputs.varies]
        data = StandardData(
            features(x),
            targets,
            features.scaling,
            outputs,
            features.names,
            names,
            ranks,
            checkpoint,
            features,
        )
        process = features.on_inputs(
            Rescaled(self._fit_standard(data, rng), data.inputs, outputs), x
        )
        if self._plain:
            return process
        if not ranks.alone:
            x = torch.cat([ranks.sample(x), ranks.gather(_extreme_rows(x))])
        columns = Columns.of_runs(self.input_names_, to_numpy(x), self.levels_)
        return with_blind_spots(process, x, columns, outputs.scale)


class ScalableSurrogate(StandardisedSurrogate):
    """A model whose fit can be spread over many processes, and can resume after a kill."""

    def fit(
        self, X: Any, y: Any, *, distributed: Distributed = False, checkpoint: Folder = None
    ) -> Self:
        """Learn from inputs of shape (n, d) and outputs of shape (n,) or (n, outputs).

        Parameters
        ----------
        X : array_like or DataFrame
            The inputs, one row for each run.
        y : array_like or DataFrame
            The outputs of those runs.
        distributed : bool or torch.distributed.ProcessGroup, default False
            True, or a torch.distributed process group: every process in it makes this call with
            its own rows, and each ends with the model of all the rows.
        checkpoint : str, path or None, default None
            A folder that keeps the fit's progress. The same call goes on from what it finds there.

        Returns
        -------
        self
            The fitted model.
        """
        with long_fit(self, lambda: self._take_data(X, y), distributed, checkpoint) as fit:
            inputs, outputs = fit.data
            self.process_ = self._fit(inputs, outputs, fit.rng, fit.ranks, fit.checkpoint)
            if not fit.ranks.alone:
                self._keep_common_rows(inputs, outputs, fit.ranks)
        return self

    def _keep_common_rows(self, x: Tensor, y: Tensor, ranks: Ranks) -> None:
        """The same training rows on every rank, which reach as far in each column as all do."""
        rows = torch.cat([x, y], 1)
        kept, total = ranks.sample(rows), ranks.total(len(rows))
        if len(kept) < total:
            ends = _extreme_rows(ranks.gather(_extreme_rows(rows)))
            beyond = ((ends < kept.amin(0)) | (ends > kept.amax(0))).any(1)
            kept = torch.cat([kept, ends[beyond]])
            self.notices_.append(
                f"Fitted to {total:,} runs in {ranks.count} processes; the model keeps a sample "
                f"of {len(kept):,} as its training data."
            )
        self.__dict__.pop("columns_", None)  # if it was cached, then for this rank's rows
        self.X_train_ = to_numpy(kept[:, : x.shape[1]].contiguous())
        self.y_train_ = to_numpy(kept[:, x.shape[1] :].contiguous()).reshape(
            -1, *self.output_shape_
        )


def _extreme_rows(rows: Tensor) -> Tensor:
    return rows[torch.cat([rows.argmin(0), rows.argmax(0)]).unique()]
