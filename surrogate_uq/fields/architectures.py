"""The ways to build a field model from runs."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
import torch
from scipy.linalg import block_diag
from sklearn.base import clone
from torch import Tensor

from surrogate_uq.core.process import Process, ZeroProcess
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.fields.bands import calibrated
from surrogate_uq.fields.basis import REST_PATTERNS, beyond_modes, patterns, single_precision
from surrogate_uq.fields.data import TrainingFields
from surrogate_uq.fields.features import Features, PrincipalScores, RawValues, Spectrum
from surrogate_uq.fields.gaps import completed
from surrogate_uq.fields.latent import LatentPoint, joint_model
from surrogate_uq.fields.layout import FieldLayout
from surrogate_uq.fields.low_fidelity import LowFidelity
from surrogate_uq.fields.process import FieldProcess, FrontEnd
from surrogate_uq.fields.shared_gp import MOST_ROWS, Band, SharedGP
from surrogate_uq.fields.sweeps import Sweeps, can_sweep
from surrogate_uq.models.exact.estimator import ExactGP
from surrogate_uq.numerics.linalg import identity_like
from surrogate_uq.numerics.pca import principal_axes
from surrogate_uq.numerics.tensors import to_numpy

METHODS = ("auto", "two_stage", "joint")
SHORT_INPUT = 16  # values; there is nothing to gain from reducing so few

_FEW_OUTPUTS = 3  # each gets an ExactGP of its own
_MOST_COLUMNS = 256  # of a vector input, for a GP with a lengthscale for each
_BAND_STARTS = (1, 4, 12, 32)  # the output modes at which a new kernel starts
# (most, share of the variance left out): a user's regressor is fitted once for each output mode.
_OUTPUT_MODES = {"shared": (64, 1e-12), "swept": (32, 1e-6), "own": (16, 1e-6)}
_INPUT_SCORES = {"shared": (128, 1e-4), "own": (24, 1e-3)}
_COMPLETING_MODES, _NUGGET = 8, 1e-8  # of the GP that continues short runs
_EXACT_RESIDUAL = 1e-11  # a standardised residual below this is rounding

Kind = Literal["sweeps", "spectrum", "values", "linear", "gplvm", "joint"]
_NAMES = {
    "sweeps": "correction sweeps",
    "spectrum": "GP on the input spectrum",
    "values": "GP on the input values",
    "linear": "two_stage (linear)",
    "gplvm": "two_stage (GP-LVM)",
    "joint": "joint",
}


def suitable_kinds(method: str, runs: TrainingFields, has_levels: bool = False) -> list[Kind]:
    """The kinds of architecture that suit these runs, the likeliest first."""
    inputs = runs.inputs
    varies = runs.outputs.scaling.varies.any() and inputs.scaling.varies.any()
    if varies and method == "joint":
        return ["joint"]
    if inputs.size <= SHORT_INPUT or has_levels:
        return ["values"]
    if not varies:
        return ["linear"]
    if method == "two_stage":
        return ["linear", "gplvm"]
    kinds: list[Kind] = ["sweeps"] if can_sweep(inputs, runs.outputs) else []
    if inputs.grid or inputs.size <= _MOST_COLUMNS:
        kinds.append("spectrum" if inputs.grid else "values")
    return [*kinds, "linear", "gplvm", "joint"]


@dataclass(frozen=True, eq=False)
class Architecture:
    """One kind of field model, with the user's `n_components` and `regressor`."""

    handicap: ClassVar[float] = 1.0
    calibrated = staticmethod(calibrated)

    kind: Kind
    components: int | None
    regressor: Surrogate | None

    @property
    def name(self) -> str:
        return _NAMES[self.kind]

    def _features(self, runs: TrainingFields, rng: np.random.Generator) -> Features:
        if self.kind == "values":
            return RawValues()
        if self.kind in ("sweeps", "spectrum"):
            return Spectrum.of(runs.inputs, runs.u)
        if self.kind == "gplvm":
            return LatentPoint.of(runs.u, runs.u[:, :0], self.components, rng)
        if self.components:
            return PrincipalScores.of(runs.u, self.components, 0)
        return PrincipalScores.of(runs.u, *_INPUT_SCORES["own" if self.regressor else "shared"])

    def _front(self, runs: TrainingFields, y: Tensor, rng: np.random.Generator) -> FrontEnd:
        front, guess = FrontEnd(runs.inputs, self._features(runs, rng)), None
        if runs.low_shape is not None:
            cheap, z = runs.points.low_fidelity, front.features(runs.u)[0]
            low = LowFidelity.of(cheap, runs.low_shape, runs.outputs, z, y)
            front, guess = replace(front, low_fidelity=low), low.guess(cheap)
        if self.kind == "sweeps":
            return replace(front, sweeps=Sweeps.of(runs.inputs, runs.outputs, runs.u, y, guess))
        return front

    def _completed(
        self, runs: TrainingFields, reached: Tensor, rng: np.random.Generator
    ) -> TrainingFields:
        """The runs with predictions where they do not reach."""
        if len(reached) > MOST_ROWS:  # they come in random order, and the GP would use no more
            runs, reached = runs.take(list(range(MOST_ROWS))), reached[:MOST_ROWS]
        features, layout = self._features(runs, rng), runs.outputs
        z = features(runs.u)[0]

        def kernel(rows: Tensor, values: Tensor) -> Tensor:
            values = values - values.mean(0)
            scores = values @ principal_axes(values, _COMPLETING_MODES).T
            if not scores.any():
                return identity_like(z.T) + 1
            unit = Band.of(z[rows], scores, z.new_tensor(features.ties(z.shape[1]))).unit
            covariance = unit.covariance(z, z)[0]
            return covariance + covariance.mean() + (unit.new_noise + _NUGGET) * identity_like(z.T)

        scale = layout.arranged(layout.scaling.scale[None]).amax(2, True).clamp_min(1e-300)
        curves = completed(layout.arranged(runs.y) / scale, layout.arranged(reached), kernel)
        y = torch.where(reached, runs.y, layout.flat(curves * scale))
        return replace(runs, y=y, outputs=layout.rescaled(y), reached=None)

    def fit(self, runs: TrainingFields, rng: np.random.Generator) -> FieldProcess:
        if self.kind not in ("values", "linear") and not runs.inputs.scaling.varies.any():
            return replace(self, kind="linear").fit(runs, rng)  # one input has no latent space
        if runs.reached is not None:
            runs = self._completed(runs, runs.reached, rng)
        y = runs.outputs.scaling.standardise(runs.y)
        front = self._front(runs, y, rng)
        at = front(runs.points.packed())
        residual = (y if at.guess is None else y - at.guess) / at.amplitude
        residual = residual * runs.outputs.scaling.varies
        used = at.z.shape[1]
        if residual.abs().max() < _EXACT_RESIDUAL:
            return FieldProcess(front, runs.outputs, ZeroProcess(), used, 0 * y[:1], 0 * y[:1], 0.0)
        if self.kind == "joint":
            point, coefficients, modes = joint_model(runs.u, residual, self.components, rng)
            front, used = replace(front, features=point), point.space.latents[0].mean.shape[1]
        else:
            coefficients, modes = self._regression(front, at.z, residual, rng)
        rest = patterns(beyond_modes(residual, modes), REST_PATTERNS)
        unresolved = 1.0  # what a reduction drops from the input cannot be told from noise
        if self.kind == "values":
            unresolved = _noise_in_modes(coefficients.mean(at.z), residual @ modes.T, runs.outputs)
        return FieldProcess(front, runs.outputs, coefficients, used, modes, rest, unresolved)

    def _regression(
        self, front: FrontEnd, z: Tensor, y: Tensor, rng: np.random.Generator
    ) -> tuple[Process, Tensor]:
        """A process for the coefficients of `y`, and the modes that they multiply."""
        regressor = None if self.kind in ("sweeps", "spectrum") else self.regressor
        starts: tuple[int, ...]
        if y.shape[1] <= _FEW_OUTPUTS:
            modes, starts = identity_like(y[0])[y.abs().amax(0) >= _EXACT_RESIDUAL], (1, 2)
            if regressor is None and front.inputs.size <= SHORT_INPUT:
                regressor = ExactGP()
        elif self.kind == "sweeps":
            modes, starts = principal_axes(y, *_OUTPUT_MODES["swept"]), ()
        else:
            limits = _OUTPUT_MODES["own" if regressor else "shared"]
            modes, starts = principal_axes(y, *limits), _BAND_STARTS
        modes = single_precision(modes)
        if regressor is not None:
            seed = int(rng.integers(2**32))
            model = clone(regressor).set_params(device=z.device, random_state=seed)
            return model.fit(to_numpy(z), to_numpy(y @ modes.T)).process_, modes
        low = front.low_fidelity
        extra = [] if low is None else [low.features.ties(len(low.features.axes))]
        ties = block_diag(front.features.ties(z.shape[1] - sum(map(len, extra))), *extra)
        return SharedGP.of(z, y @ modes.T, z.new_tensor(ties), starts, rng), modes


def _noise_in_modes(fitted: Tensor, observed: Tensor, outputs: FieldLayout) -> float:
    """The share of the outputs' noise that has gone into the mean field and the useful modes."""
    if outputs.size <= _FEW_OUTPUTS:
        return 0.0
    estimated = 1 + int(((observed - fitted).square().sum(0) < observed.square().sum(0) / 2).sum())
    return estimated / (estimated + len(observed))
