"""Published simulators with two or three levels of fidelity, on the unit cube."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.stats import qmc

from problems.borehole import BOREHOLE
from problems.problem import Array
from problems.smooth import SMOOTH

_forrester, _branin, _currin = (SMOOTH[k].simulate for k in ("forrester", "branin", "currin"))


@dataclass(frozen=True)
class Levels:
    """`simulators` and their usual numbers of `runs`, from the coarsest to the finest."""

    inputs: int
    simulators: tuple[Callable[[Array], Array], ...]
    runs: tuple[int, ...]

    def design(self, seed: int = 0) -> tuple[Array, Array, Array]:
        """X, y and the level of each row. Each level has its own Latin hypercube."""
        sampler = qmc.LatinHypercube(self.inputs, seed=seed)
        X = [sampler.random(n) for n in self.runs]
        y = [simulate(x) for simulate, x in zip(self.simulators, X, strict=True)]
        return np.vstack(X), np.concatenate(y), np.repeat(np.arange(len(X)), self.runs)


def _coarse_forrester(u: Array) -> Array:
    return 0.5 * _forrester(u) + 10 * (u[:, 0] - 0.5) - 5


def _sine(u: Array) -> Array:
    return np.sin(8 * np.pi * u[:, 0])


def _squared_sine(u: Array) -> Array:
    return (u[:, 0] - np.sqrt(2)) * _sine(u) ** 2


def _shifted_sine(u: Array) -> Array:
    return u[:, 0] ** 2 + _sine(u + 1 / 80) ** 2


def _coarse_currin(u: Array) -> Array:
    corners = [u + np.array([a, b]) for a in (-0.05, 0.05) for b in (-0.05, 0.05)]
    return np.mean([_currin(np.maximum(v, [-1, 1e-9])) for v in corners], 0)


def _park(u: Array) -> Array:
    a, b, c, d = u.T
    return (np.sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * np.exp(1 + np.sin(c))


def _coarse_park(u: Array) -> Array:
    a, b, c, _ = u.T
    return (1 + np.sin(a) / 10) * _park(u) - 2 * a + b**2 + c**2 + 0.5


def _borehole(u: Array, factor: float = 2 * np.pi, offset: float = 1.0) -> Array:
    pairs = zip(BOREHOLE.inputs.values(), u.T, strict=True)
    rw, r, Tu, Hu, Tl, Hl, L, Kw = (marginal.ppf(column) for marginal, column in pairs)
    resistance = np.log(r / rw) * (offset + Tu / Tl) + 2 * L * Tu / (rw**2 * Kw)
    return np.asarray(factor * Tu * (Hu - Hl) / resistance)


def _middle_branin(u: Array) -> Array:
    a, b = (15 * u - [5, 0]).T
    return 10 * np.sqrt(_branin(u - 2 / 15)) + 2 * (a - 0.5) - 3 * (3 * b - 1) - 1


def _coarse_branin(u: Array) -> Array:
    x = 15 * u - [5, 0]
    return _middle_branin((1.2 * (x + 2) + [5, 0]) / 15) - 3 * x[:, 1] + 1


def _hartmann(u: Array, steps: int = 0) -> Array:
    widths = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547]]) / 1e4
    centres = np.vstack([centres, [0.0381, 0.5743, 0.8828]])
    heights = np.array([1, 1.2, 3, 3.2]) + steps * np.array([0.01, -0.01, -0.1, 0.1])
    return np.asarray(np.exp(-(widths * (u[:, None] - centres) ** 2).sum(2)) @ heights)


FIDELITIES = {
    "Forrester": Levels(1, (_coarse_forrester, _forrester), (15, 5)),
    "Squared sine": Levels(1, (_sine, _squared_sine), (50, 14)),
    "Shifted sine": Levels(1, (_sine, _shifted_sine), (50, 16)),
    "Currin": Levels(2, (_coarse_currin, _currin), (50, 12)),
    "Park": Levels(4, (_coarse_park, _park), (80, 12)),
    "Borehole": Levels(8, (partial(_borehole, factor=5, offset=1.5), _borehole), (100, 16)),
    "Branin": Levels(2, (_coarse_branin, _middle_branin, _branin), (80, 30, 12)),
    "Hartmann": Levels(
        3, (partial(_hartmann, steps=2), partial(_hartmann, steps=1), _hartmann), (100, 40, 15)
    ),
}
