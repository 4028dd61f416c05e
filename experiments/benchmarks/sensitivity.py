"""Shapley effects, group and second-order indices against analytic values; many inputs."""

from collections.abc import Callable
from functools import partial
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import surrogate_uq as suq
from experiments.benchmarks.harness import timed, write_table
from problems.ishigami import ISHIGAMI
from surrogate_uq.numerics.tensors import Array

PAGE = "sensitivity"


class Case(NamedTuple):
    response: Callable[[Array], Array]
    inputs: suq.Inputs
    runs: int
    questions: dict[str, Any]  # a function of (model, inputs, seed), and its true value


def _shapley(model: suq.Surrogate, inputs: Any, seed: int) -> suq.Estimate:
    return suq.shapley(model, inputs, random_state=seed).effects


def _shapley_of_samples(model: suq.Surrogate, inputs: suq.Inputs, seed: int) -> suq.Estimate:
    uniform = np.random.default_rng(seed).random((4000, len(inputs.names)))
    return _shapley(model, inputs.from_unit_cube(uniform), seed)


def _second(model: suq.Surrogate, inputs: Any, seed: int) -> Any:
    return suq.sobol(model, inputs, second_order=True, random_state=seed).second


def _grouped(groups: dict[str, list[str]], model: Any, inputs: Any, seed: int) -> suq.Estimate:
    return suq.sobol(model, inputs, groups=groups, random_state=seed).first


def _ishigami() -> Case:
    first, total = (np.asarray(ISHIGAMI.reference[kind]) for kind in ("first", "total"))
    questions = {
        "Shapley effects": (_shapley, (first + total) / 2),
        "second order": (_second, [0, total[2], 0]),
        "groups": (partial(_grouped, {"ends": ["x1", "x3"]}), [1 - first[1], first[1]]),
    }
    return Case(ISHIGAMI.simulate, suq.Inputs(ISHIGAMI.inputs), 150, questions)


def _product() -> Case:
    """Π (1 + cᵢ √2 cos πxᵢ). A set of inputs owns the product of its cᵢ² of the variance."""
    parts = np.array([0.8, 0.5, 0.3, 0.1]) ** 2
    variance = np.prod(1 + parts) - 1
    halves = [np.prod(1 + half) - 1 for half in np.split(parts, 2)]
    groups = {"ab": ["a", "b"], "cd": ["c", "d"]}
    questions = {
        "second order": (_second, [p * q / variance for p, q in combinations(parts, 2)]),
        "groups": (partial(_grouped, groups), np.divide(halves, variance)),
    }
    inputs = suq.Inputs({name: stats.uniform() for name in "abcd"})
    return Case(
        lambda X: (1 + np.sqrt(2 * parts) * np.cos(np.pi * X)).prod(1), inputs, 150, questions
    )


def _exponential() -> Case:
    """exp(βᵀx) of correlated normals. Var E[y | some] is ∝ exp(Var E[βᵀx | those]) − 1."""
    slopes = np.array([0.3, 0.2, -0.15, 0])
    correlation = 0.6 ** np.abs(np.subtract.outer(np.arange(4), np.arange(4)))

    def explained(given: tuple[int, ...]) -> float:
        cross = correlation[list(given)] @ slopes
        return np.expm1(cross @ np.linalg.inv(correlation[np.ix_(given, given)]) @ cross)

    effects = np.zeros(4)
    for order in permutations(range(4)):
        effects[list(order)] += np.diff([0, *(explained(order[:k]) for k in range(1, 5))])
    questions = {
        "Shapley effects": (_shapley, effects / effects.sum()),
        "Shapley effects, 4000 samples": (_shapley_of_samples, effects / effects.sum()),
    }
    inputs = suq.Inputs({name: stats.norm() for name in "abcd"}, correlation)
    return Case(lambda X: np.exp(X @ slopes), inputs, 60, questions)


def accuracy(seeds: int = 10) -> None:
    rows = []
    cases = {"Ishigami": _ishigami, "Product": _product, "Correlated exponential": _exponential}
    for title, case in ((title, make()) for title, make in cases.items()):
        designs = [case.inputs.sample(case.runs, seed) for seed in range(seeds)]
        models = [suq.ExactGP().fit(X, case.response(X)) for X in designs]
        for name, (ask, truth) in case.questions.items():
            found = [ask(model, case.inputs, seed) for seed, model in enumerate(models)]
            errors = [np.abs(each.value - truth).max() for each in found]
            low, high = np.swapaxes([each.interval(0.95) for each in found], 0, 1)
            held = ((low <= truth) & (truth <= high)).mean()
            cells = f"{np.median(errors):.3f}", f"{max(errors):.3f}", f"{held:.0%}"
            rows.append([f"{title}, {case.runs} runs", name, *cells])
    header = ["Function", "Indices", "Largest error, median", "Worst design", "Intervals hold"]
    write_table(PAGE, "accuracy", header, rows)


def many_inputs() -> None:
    rows = []
    for d, runs in ((10, 100), (100, 300)):
        slopes = 1 / np.arange(1, d + 1)
        inputs = suq.Inputs({f"x{k}": stats.uniform(-1, 2) for k in range(d)})
        X = inputs.sample(runs)
        model = suq.ExactGP().fit(X, np.sin(X) @ slopes)
        indices, seconds = timed(partial(suq.sobol, model, inputs))
        error = np.abs(indices.total.value - slopes**2 / (slopes @ slopes)).max()
        rows.append([d, runs, f"{seconds:.1f}", f"{error:.3f}"])
    write_table(PAGE, "many", ["Inputs", "Runs", "`sobol`, s", "Largest error"], rows)


def main() -> None:
    accuracy()
    many_inputs()
