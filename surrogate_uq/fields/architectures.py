"""The ways to build a field model from runs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from scipy.linalg import block_diag
from sklearn.base import clone
from torch import Tensor

from surrogate_uq.core.process import Process, ZeroProcess
from surrogate_uq.core.surrogate import Surrogate
from surrogate_uq.fields.basis import patterns, principal_axes
from surrogate_uq.fields.features import Columns, Components, Features, Spectrum
from surrogate_uq.fields.latent import LatentPoint, joint_model
from surrogate_uq.fields.layout import Layout
from surrogate_uq.fields.low_fidelity import LowFidelity
from surrogate_uq.fields.process import FieldProcess, Front
from surrogate_uq.fields.shared_gp import SharedGP
from surrogate_uq.fields.sweeps import Sweeps, can_sweep
from surrogate_uq.models.exact.estimator import ExactGP
from surrogate_uq.numerics.linalg import identity_like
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


@dataclass(frozen=True, eq=False)
class Runs:
    """Flat runs in the user's units. Each row of `x` is an input, then any low-fidelity output."""

    x: Tensor
    y: Tensor
    inputs: Layout
    outputs: Layout
    low_shape: tuple[int, ...] | None

    @classmethod
    def of(
        cls, x: Tensor, y: Tensor, shapes: tuple[tuple[int, ...], ...], low: tuple[int, ...] | None
    ) -> Self:
        given = x[:, : int(np.prod(shapes[0]))]
        return cls(x, y, Layout.of(given, shapes[0]), Layout.of(y, shapes[1]), low)

    def rows(self, index: list[int]) -> Self:
        """Some of the runs, with offsets and scales of their own."""
        x, y = self.x[index], self.y[index]
        inputs = self.inputs.rescaled(x[:, : self.inputs.size])
        return replace(self, x=x, y=y, inputs=inputs, outputs=self.outputs.rescaled(y))

    @cached_property
    def u(self) -> Tensor:
        return self.inputs.scaling.standardise(self.x[:, : self.inputs.size])


class Design(NamedTuple):
    name: str
    reduction: Reduction
    sweeps: bool = False


def designs(method: str, runs: Runs) -> list[Design]:
    """The designs that suit these runs, the likeliest first."""
    inputs, direct = runs.inputs, Design("GP on the input values", "none")
    if not (runs.outputs.scaling.varies.any() and inputs.scaling.varies.any()):
        return [direct if inputs.size <= SHORT_INPUT else Design("two_stage (linear)", "linear")]
    if method == "joint":
        return [Design("joint", "joint")]
    if inputs.size <= SHORT_INPUT:
        return [direct]
    found = [Design("two_stage (linear)", "linear"), Design("two_stage (GP-LVM)", "gplvm")]
    if method == "two_stage":
        return found
    found.append(Design("joint", "joint"))
    if inputs.grid:
        found.insert(0, Design("GP on the input spectrum", "spectrum"))
    elif inputs.size <= _MOST_COLUMNS:
        found.insert(0, direct)
    if can_sweep(inputs, runs.outputs):
        found.insert(0, Design("correction sweeps", "spectrum", sweeps=True))
    return found


@dataclass(frozen=True)
class Builder:
    """The user's choices, which every design shares."""

    components: int | None
    regressor: Surrogate | None

    def _features(self, design: Design, runs: Runs, rng: np.random.Generator) -> Features:
        if design.reduction == "none":
            return Columns()
        if design.reduction == "spectrum":
            return Spectrum.of(runs.inputs, runs.u)
        if design.reduction == "gplvm":
            return LatentPoint.of(runs.u, runs.u[:, :0], self.components, rng)
        most, left_out = _INPUT_SCORES["shared" if self.regressor is None else "own"]
        return Components.of(runs.u, self.components or most, 0 if self.components else left_out)

    def build(self, design: Design, runs: Runs, rng: np.random.Generator) -> FieldProcess:
        if design.reduction != "none" and not runs.inputs.scaling.varies.any():
            design = Design(design.name, "linear")  # a fold with one input has no latent space
        y = runs.outputs.scaling.standardise(runs.y)
        front = _front(design, runs, self._features(design, runs, rng), y)
        at = front(runs.x)
        residual = (y if at.guess is None else y - at.guess) / at.amplitude
        residual = residual * runs.outputs.scaling.varies
        used, inner = at.z.shape[1], ZeroProcess()
        if residual.abs().max() < _EXACT_RESIDUAL:
            return FieldProcess(front, runs.outputs, inner, used, 0 * y[:1], 0 * y[:1], 0.0)
        coefficients: Process
        if design.reduction == "joint":
            point, coefficients, modes = joint_model(runs.u, residual, self.components, rng)
            front, used = replace(front, features=point), point.space.latents[0].mean.shape[1]
        else:
            coefficients, modes = self._regression(design, front, runs.outputs, at.z, residual, rng)
        rest = patterns(beyond_modes(residual, modes), REST_PATTERNS)
        unresolved = 1.0  # what a reduction drops from the input cannot be told from noise
        if design.reduction == "none":
            unresolved = _noise_in_modes(coefficients.mean(at.z), residual @ modes.T, runs.outputs)
        return FieldProcess(front, runs.outputs, coefficients, used, modes, rest, unresolved)

    def _regression(
        self,
        design: Design,
        front: Front,
        outputs: Layout,
        z: Tensor,
        y: Tensor,
        rng: np.random.Generator,
    ) -> tuple[Process, Tensor]:
        """A process for the coefficients of `y`, and the modes that they multiply."""
        regressor = None if design.reduction == "spectrum" else self.regressor
        if outputs.size <= _FEW_OUTPUTS:
            modes = identity_like(y[0])[y.abs().amax(0) >= _EXACT_RESIDUAL]
            if regressor is None and front.inputs.size <= SHORT_INPUT:
                regressor = ExactGP()
        else:
            kind = "swept" if design.sweeps else "shared" if regressor is None else "own"
            modes = principal_axes(y, *_OUTPUT_MODES[kind])
        if regressor is not None:
            seed = int(rng.integers(2**32))
            model = clone(regressor).set_params(device=z.device, random_state=seed)
            return model.fit(to_numpy(z), to_numpy(y @ modes.T)).process_, modes
        low = front.low_fidelity
        extra = [] if low is None else [low.features.ties(len(low.features.axes))]
        ties = block_diag(front.features.ties(z.shape[1] - sum(map(len, extra))), *extra)
        starts: tuple[int, ...] = () if design.sweeps else _BAND_STARTS
        if outputs.size <= _FEW_OUTPUTS:
            starts = (1, 2)
        return SharedGP.of(z, y @ modes.T, z.new_tensor(ties), starts, rng), modes


def _noise_in_modes(fitted: Tensor, observed: Tensor, outputs: Layout) -> float:
    """The share of the outputs' noise that has gone into the mean field and the useful modes."""
    if outputs.size <= _FEW_OUTPUTS:
        return 0.0
    estimated = 1 + int(((observed - fitted).square().sum(0) < observed.square().sum(0) / 2).sum())
    return estimated / (estimated + len(observed))


def _front(design: Design, runs: Runs, features: Features, y: Tensor) -> Front:
    low, guess, cheap = None, None, runs.x[:, runs.inputs.size :]
    if runs.low_shape is not None:
        low = LowFidelity.of(cheap, runs.low_shape, runs.outputs, features(runs.u)[0], y)
        guess = low.guess(cheap)
    sweeps = Sweeps.of(runs.inputs, runs.outputs, runs.u, y, guess) if design.sweeps else None
    return Front(runs.inputs, features, low, sweeps)


def beyond_modes(fields: Tensor, modes: Tensor) -> Tensor:
    """The part of each field that no sum of the modes can give."""
    return fields - fields @ modes.T @ torch.linalg.pinv(modes @ modes.T, hermitian=True) @ modes
