"""Problems with real and categorical inputs. Real ones lie in [0, 1], and levels are 0, 1, 2, ...

The levels are shuffled, so that their numbers say nothing about which are alike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from problems.borehole import BOREHOLE
from problems.problem import Array, Simulated, uniform
from problems.smooth import SMOOTH

Levels = NDArray[np.intp]


@dataclass(frozen=True, kw_only=True)
class Mixed(Simulated):
    """`levels` counts those of each categorical input. These inputs come last."""

    levels: tuple[int, ...]

    def frame(self, X: Array) -> Any:
        """The runs as a DataFrame that declares its categorical columns."""
        import pandas as pd

        frame = pd.DataFrame(X, columns=list(self.inputs))
        for name, count in zip(frame.columns[-len(self.levels) :], self.levels, strict=True):
            frame[name] = pd.Categorical(frame[name].astype(int), range(count))
        return frame


def mixed(
    name: str,
    description: str,
    reals: int,
    levels: Sequence[int],
    runs: int,
    function: Callable[..., Array],
) -> Mixed:
    """`function` takes the real inputs as an array, and then each categorical one."""
    orders = [np.random.default_rng(count).permutation(count) for count in levels]
    inputs = {f"x{k + 1}": uniform(0, 1) for k in range(reals)}
    inputs |= {f"c{k + 1}": stats.randint(0, count) for k, count in enumerate(levels)}

    def simulate(X: Array) -> Array:
        chosen = zip(orders, X[:, reals:].T.astype(int), strict=True)
        return function(X[:, :reals], *(order[codes] for order, codes in chosen))

    return Mixed(
        name=name,
        description=description,
        inputs=inputs,
        simulate=simulate,
        usual_runs=runs,
        levels=tuple(levels),
    )


def _beam(u: Array, section: Levels) -> Array:
    # Second moments of area, over the area squared: four shapes, each solid, thick and thin.
    inertia = [0.0833, 0.139, 0.38, 0.0796, 0.133, 0.363, 0.0859, 0.136, 0.36, 0.0922, 0.138, 0.369]
    length, area = 10 + 10 * u[:, 0], 1 + u[:, 1]
    return length**3 / (3 * area**2 * np.array(inertia)[section])


def _cosines(u: Array, level: Levels) -> Array:
    phase = np.where(level < 8, 0.4 * np.pi + np.pi * (level + 1) / 15, 0) - (level + 1) / 20
    return np.cos(3.5 * np.pi * u[:, 0] + phase)


def _branin(u: Array, first: Levels, second: Levels) -> Array:
    height, case = (SMOOTH["branin"].simulate(u) - 54.8) / 51.9, 2 * first + second
    return np.take([1, 0.4, -0.75, -0.5], case) * height + np.take([0, 0, 3, 1.4], case)


def _goldstein(u: Array, first: Levels, second: Levels) -> Array:
    a, b, c, d = *(100 * u.T), 20 + 30 * first, 20 + 30 * second
    alone = (
        np.polyval([7.72522e-8, 0, 0, 0.184901, 53.3108], a)
        - 5.02914e-6 * a**3
        - 0.0870775 * b
        + np.polyval([7.98772e-6, 0, -0.106959, 0], c)
        + np.polyval([1.32851e-6, 0, 0.00242482, 0], d)
    )
    pairs = -0.00146393 * a * b - 0.00301588 * a * c - 0.00272291 * a * d + 0.0017004 * b * c
    pairs += 0.0038428 * b * d - 0.000198969 * c * d
    triples = 1.86025e-5 * a * b * c - 1.88719e-6 * a * b * d + 2.50923e-5 * a * c * d
    return alone + pairs + triples - 5.62199e-5 * b * c * d


def _borehole(u: Array, radius: Levels, head: Levels) -> Array:
    unit = np.column_stack([radius / 2, u[:, :4], head / 3, u[:, 4:]])
    pairs = zip(BOREHOLE.inputs.values(), unit.T, strict=True)
    return BOREHOLE.simulate(np.column_stack([marginal.ppf(x) for marginal, x in pairs]))


def _circuit(u: Array, feedback: Levels, gain: Levels) -> Array:
    return SMOOTH["circuit"].simulate(np.column_stack([u[:, :2], feedback / 3, u[:, 2:], gain / 5]))


MIXED = {
    problem.name: problem
    for problem in [
        mixed("beam", "A cantilever's deflection, for 12 cross-sections.", 2, [12], 60, _beam),
        mixed("cosines", "Twelve cosines, in two groups of phases.", 1, [12], 48, _cosines),
        mixed("branin", "Branin's valley, scaled and shifted in 4 ways.", 2, [2, 2], 40, _branin),
        mixed("goldstein", "A quartic, with 2 inputs as levels.", 2, [3, 3], 45, _goldstein),
        mixed("borehole", "The borehole, with 2 inputs as levels.", 6, [3, 4], 72, _borehole),
        mixed("circuit", "The amplifier, with 2 inputs as levels.", 4, [4, 6], 60, _circuit),
    ]
}
