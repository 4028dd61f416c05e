"""The ways to build a field model from runs."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag
from sklearn.base import clone
from torch import Tensor

from surrogate_uq.core.process import Process, ZeroProcess
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.fields.basis import patterns
from surrogate_uq.fields.data import TrainingFields
from surrogate_uq.fields.features import Features, PrincipalScores, RawValues, Spectrum
from surrogate_uq.fields.latent import LatentPoint, joint_model
from surrogate_uq.fields.layout import FieldLayout
from surrogate_uq.fields.low_fidelity import LowFidelity
from surrogate_uq.fields.process import FieldProcess, FrontEnd
from surrogate_uq.fields.shared_gp import SharedGP
from surrogate_uq.fields.sweeps import Sweeps, can_sweep
from surrogate_uq.models.exact.estimator import ExactGP
from surrogate_uq.numerics.linalg import identity_like
from surrogate_uq.numerics.pca import principal_axes
from surrogate_uq.numerics.tensors import to_numpy

METHODS = ("auto", "two_stage", "joint")
REST_PATTERNS = 16
SHORT_INPUT = 16  # values; there is nothing to gain from reducing so few

_FEW_OUTPUTS = 3  # each gets an ExactGP of its own
_MOST_COLUMNS = 256
_BAND_STARTS = (1, 4, 12, 32)
# (most, share of the variance left out): a user's regressor is fitted once for each output mode.
_OUTPUT_MODES = {"shared": (64, 1e-12), "swept": (32, 1e-6), "own": (16, 1e-6)}
_INPUT_SCORES = {"shared": (128, 1e-4), "own": (24, 1e-3)}
_EXACT_RESIDUAL = 1e-11

Reduction = Literal["none", "spectrum", "linear", "gplvm", "joint"]


class Architecture(NamedTuple):
    name: str
    reduction: Reduction
    sweeps: bool = False


def architectures(method: str, runs: TrainingFields) -> list[Architecture]:
    """The architectures that suit these runs, the likeliest first."""
    inputs, direct = runs.inputs, Architecture("GP on the input values", "none")
    if not (runs.outputs.scaling.varies.any() and inputs.scaling.varies.any()):
        return [
            direct if inputs.size <= SHORT_INPUT else Architecture("two_stage (linear)", "linear")
        ]
    if method == "joint":
        return [Architecture("joint", "joint")]
    if inputs.size <= SHORT_INPUT:
        return [direct]
    found = [
        Architecture("two_stage (linear)", "linear"),
        Architecture("two_stage (GP-LVM)", "gplvm"),
    ]
    if method == "two_stage":
        return found
    found.append(Architecture("joint", "joint"))
    if inputs.grid:
        found.insert(0, Architecture("GP on the input spectrum", "spectrum"))
    elif inputs.size <= _MOST_COLUMNS:
        found.insert(0, direct)
    if can_sweep(inputs, runs.outputs):
        found.insert(0, Architecture("correction sweeps", "spectrum", sweeps=True))
    return found


@dataclass(frozen=True)
class FieldModelBuilder:
    """The user's choices, which every architecture shares."""

    components: int | None
    regressor: Surrogate | None

    def _features(
        self, architecture: Architecture, runs: TrainingFields, rng: np.random.Generator
    ) -> Features:
        if architecture.reduction == "none":
            return RawValues()
        if architecture.reduction == "spectrum":
            return Spectrum.of(runs.inputs, runs.u)
        if architecture.reduction == "gplvm":
            return LatentPoint.of(runs.u, runs.u[:, :0], self.components, rng)
        most, left_out = _INPUT_SCORES["shared" if self.regressor is None else "own"]
        return PrincipalScores.of(
            runs.u, self.components or most, 0 if self.components else left_out
        )

    def build(
        self, architecture: Architecture, runs: TrainingFields, rng: np.random.Generator
    ) -> FieldProcess:
        if architecture.reduction != "none" and not runs.inputs.scaling.varies.any():
            architecture = Architecture(
                architecture.name, "linear"
            )  # a fold with one input has no latent space
        y = runs.outputs.scaling.standardise(runs.y)
        front = _front(architecture, runs, self._features(architecture, runs, rng), y)
        at = front(runs.points.packed())
        residual = (y if at.guess is None else y - at.guess) / at.amplitude
        residual = residual * runs.outputs.scaling.varies
        used, inner = at.z.shape[1], ZeroProcess()
        if residual.abs().max() < _EXACT_RESIDUAL:
            return FieldProcess(front, runs.outputs, inner, used, 0 * y[:1], 0 * y[:1], 0.0)
        coefficients: Process
        if architecture.reduction == "joint":
            point, coefficients, modes = joint_model(runs.u, residual, self.components, rng)
            front, used = replace(front, features=point), point.space.latents[0].mean.shape[1]
        else:
            coefficients, modes = self._regression(
                architecture, front, runs.outputs, at.z, residual, rng
            )
        rest = patterns(beyond_modes(residual, modes), REST_PATTERNS)
        unresolved = 1.0  # what a reduction drops from the input cannot be told from noise
        if architecture.reduction == "none":
            unresolved = _noise_in_modes(coefficients.mean(at.z), residual @ modes.T, runs.outputs)
        return FieldProcess(front, runs.outputs, coefficients, used, modes, rest, unresolved)

    def _regression(
        self,
        architecture: Architecture,
        front: FrontEnd,
        outputs: FieldLayout,
        z: Tensor,
        y: Tensor,
        rng: np.random.Generator,
    ) -> tuple[Process, Tensor]:
        """A process for the coefficients of `y`, and the modes that they multiply."""
        regressor = None if architecture.reduction == "spectrum" else self.regressor
        if outputs.size <= _FEW_OUTPUTS:
            modes = identity_like(y[0])[y.abs().amax(0) >= _EXACT_RESIDUAL]
            if regressor is None and front.inputs.size <= SHORT_INPUT:
                regressor = ExactGP()
        else:
            kind = "swept" if architecture.sweeps else "shared" if regressor is None else "own"
            modes = principal_axes(y, *_OUTPUT_MODES[kind])
        if regressor is not None:
            seed = int(rng.integers(2**32))
            model = clone(regressor).set_params(device=z.device, random_state=seed)
            return model.fit(to_numpy(z), to_numpy(y @ modes.T)).process_, modes
        low = front.low_fidelity
        extra = [] if low is None else [low.features.ties(len(low.features.axes))]
        ties = block_diag(front.features.ties(z.shape[1] - sum(map(len, extra))), *extra)
        starts: tuple[int, ...] = () if architecture.sweeps else _BAND_STARTS
        if outputs.size <= _FEW_OUTPUTS:
            starts = (1, 2)
        return SharedGP.of(z, y @ modes.T, z.new_tensor(ties), starts, rng), modes


def _noise_in_modes(fitted: Tensor, observed: Tensor, outputs: FieldLayout) -> float:
    """The share of the outputs' noise that has gone into the mean field and the useful modes."""
    if outputs.size <= _FEW_OUTPUTS:
        return 0.0
    estimated = 1 + int(((observed - fitted).square().sum(0) < observed.square().sum(0) / 2).sum())
    return estimated / (estimated + len(observed))


def _front(
    architecture: Architecture, runs: TrainingFields, features: Features, y: Tensor
) -> FrontEnd:
    low, guess, cheap = None, None, runs.points.low_fidelity
    if runs.low_shape is not None:
        low = LowFidelity.of(cheap, runs.low_shape, runs.outputs, features(runs.u)[0], y)
        guess = low.guess(cheap)
    sweeps = Sweeps.of(runs.inputs, runs.outputs, runs.u, y, guess) if architecture.sweeps else None
    return FrontEnd(runs.inputs, features, low, sweeps)


def beyond_modes(fields: Tensor, modes: Tensor) -> Tensor:
    """The part of each field that no sum of the modes can give."""
    return fields - fields @ modes.T @ torch.linalg.pinv(modes @ modes.T, hermitian=True) @ modes
