"""A graph as plain loops over flat arrays, in the syntax that C and JavaScript nearly share.

Each step is a small function, which suits optimising compilers of both kinds. A chain of
elementwise operations becomes one step, with no array between its links. Steps write into one
working array, and reuse each part of it once it has been read for the last time.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from surrogate_uq.exports.graph import SHORT_SUM, strides_of
from surrogate_uq.exports.runtime import ELEMENTWISE, REDUCTIONS, Node, View, needed

_FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "pow": "pow({0}, {1})",
    "max": "{0} < {1} ? {1} : {0}",
    "min": "{1} < {0} ? {1} : {0}",
    "lt": "{0} < {1} ? 1.0 : 0.0",
    "le": "{0} <= {1} ? 1.0 : 0.0",
    "eq": "{0} == {1} ? 1.0 : 0.0",
    "where": "{0} != 0 ? {1} : {2}",
    "abs": "fabs({0})",
    "rsqrt": "1 / sqrt({0})",
    "exp2": "two_to({0})",
}
# A loop that may call the C library is not vectorised, so these keep out of the others' loops.
_CALLS = ("pow", "floor", "log", "sin", "cos", "tanh")
_SUM_PARTS = 8  # which fill the widest vectors


class Dialect(NamedTuple):
    real: str  # declares a number
    whole: str  # declares an index
    to_whole: str  # converts a number to an index


C = Dialect("double", "int", "(int){}")
JAVASCRIPT = Dialect("let", "let", "({} | 0)")


class Step(NamedTuple):
    """The body of a function that fills `out` from arrays `a0`, `a1`, ... and perhaps `table`."""

    node: int
    sources: list[int]  # the nodes behind a0, a1, ...
    lines: list[str]


class Call(NamedTuple):
    """The steps that give one result, and where in the working array each puts its own."""

    steps: list[Step]
    places: dict[int, int]
    work: int  # the size of the working array


def literal(value: float) -> str:
    return repr(float(value)).replace("inf", "HUGE_VAL").replace("nan", "NAN")


def _index(offset: int, strides: Sequence[int], counters: Sequence[str]) -> str:
    terms = [c if s == 1 else f"{s} * {c}" for s, c in zip(strides, counters, strict=True) if s]
    return " + ".join([*terms, *[str(offset)] * bool(offset)]) or "0"


class _Writer:
    """Writes one step."""

    def __init__(self, nodes: Sequence[Node], dialect: Dialect) -> None:
        self.nodes, self.dialect = nodes, dialect
        self.sources: list[int] = []

    def array(self, node: int) -> str:
        if node not in self.sources:
            self.sources.append(node)
        return f"a{self.sources.index(node)}"

    def element(self, view: View, counters: Sequence[str]) -> str:
        node = self.nodes[view.node]
        if node.op == "constant" and not any(view.strides):
            return f"({literal(node.data[view.offset])})"
        return f"{self.array(view.node)}[{_index(view.offset, view.strides, counters)}]"

    def loop(self, counter: str, end: object, body: Sequence[str], start: int = 0) -> list[str]:
        head = f"for ({self.dialect.whole} {counter} = {start}; {counter} < {end}; {counter}++) {{"
        return [head, *(f"    {line}" for line in body), "}"]

    def over(self, shape: Sequence[int], body: Callable[[list[str], str], list[str]]) -> list[str]:
        """`body(counters, flat index)` for every index of `shape`."""
        counters = [f"i{axis}" for axis in range(len(shape))]
        lines = body(counters, _index(0, strides_of(shape), counters))
        for counter, size in reversed(list(zip(counters, shape, strict=True))):
            lines = self.loop(counter, size, lines) if size > 1 else lines
        return lines

    def elementwise(self, chain: Sequence[int]) -> list[str]:
        def body(counters: list[str], flat: str) -> list[str]:
            lines = []
            for link in chain:
                op, _, views, _ = self.nodes[link]
                args = [
                    f"t{v.node}" if v.node in chain else self.element(v, counters) for v in views
                ]
                formula = _FORMULAS.get(op, op + "({0})").format(*args)
                lines.append(f"{self.dialect.real} t{link} = {formula};")
            return [*lines, f"out[{flat}] = t{chain[-1]};"]

        return self.over(self.nodes[chain[-1]].shape, body)

    def reduction(self, node: Node) -> list[str]:
        (view,), formula = node.args, _FORMULAS[node.op.removeprefix("reduce_")]

        def body(counters: list[str], flat: str) -> list[str]:
            first, term = (self.element(view, [*counters, k]) for k in ("0", "k"))
            rest = self.loop("k", view.shape[-1], [f"t = {formula.format('t', term)};"], 1)
            return [f"{self.dialect.real} t = {first};", *rest, f"out[{flat}] = t;"]

        return self.over(node.shape, body)

    def _sum(self, term: Callable[[str], str], count: object) -> list[str]:
        """In several parts, so that each addition need not wait for the one before."""
        parts, real = range(_SUM_PARTS), self.dialect.real
        return [
            f"{real} {', '.join(f't{j} = 0' for j in parts)};",
            f"{self.dialect.whole} k = 0;",
            f"for (; k + {_SUM_PARTS - 1} < {count}; k += {_SUM_PARTS}) {{",
            *(f"    t{j} += {term(f'(k + {j})')};" for j in parts),
            "}",
            f"for (; k < {count}; k++) t0 += {term('k')};",
            f"{real} sum = {' + '.join(f'(t{j} + t{j + 1})' for j in parts[::2])};",
        ]

    def matmul(self, node: Node) -> list[str]:
        a, b = node.args

        def body(counters: list[str], flat: str) -> list[str]:
            batch, row, column = counters

            def term(k: str) -> str:
                return f"{self.element(a, [batch, row, k])} * {self.element(b, [batch, k, column])}"

            if a.shape[-1] > SHORT_SUM:
                return [*self._sum(term, a.shape[-1]), f"out[{flat}] = sum;"]
            return [f"out[{flat}] = {' + '.join(term(str(k)) for k in range(a.shape[-1]))};"]

        return self.over(node.shape, body)

    def cholesky(self, node: Node) -> list[str]:
        (view,), whole = node.args, self.dialect.whole

        def body(counters: list[str], _: str) -> list[str]:
            batch, row = counters
            first = f"{node.shape[1]} * {batch} + " * (node.shape[0] > 1)
            rest = f"{self.element(view, [batch, row, 'j'])} - sum"
            entry = [
                f"{whole} own = {first}{row} * ({row} + 1) / 2, other = {first}j * (j + 1) / 2;",
                *self._sum(lambda k: f"out[own + {k}] * out[other + {k}]", "j"),
                f"out[own + j] = j < {row} ? ({rest}) / out[other + j] : sqrt({rest});",
            ]
            return self.loop("j", f"{row} + 1", entry)

        return self.over(view.shape[:2], body)

    def solve(self, node: Node) -> list[str]:
        """The systems advance together, so that one's division overlaps the next one's sum."""
        given, lower = node.args

        def body(loops: list[str], _: str) -> list[str]:
            row, batch, system = loops
            counters = [batch, system, row]
            flat = _index(0, strides_of(node.shape), counters)

            def entry(k: str) -> str:
                return self.element(lower, [batch, f"(start + {k})"])

            def term(k: str) -> str:
                return f"{entry(k)} * out[{_index(0, strides_of(node.shape), [batch, system, k])}]"

            return [
                f"{self.dialect.whole} start = {row} * ({row} + 1) / 2;",
                *self._sum(term, row),
                f"out[{flat}] = ({self.element(given, counters)} - sum) / {entry(row)};",
            ]

        return self.over((node.shape[2], *node.shape[:2]), body)

    def gather(self, node: Node) -> list[str]:
        choices, start = [], 0
        for view in node.args:
            end = start + view.shape[0]
            test = f"k < {end} ? " * (view is not node.args[-1])
            choices.append(f"{test}{self.array(view.node)}[k - {start}]")
            start = end
        lines = [f"{self.dialect.whole} k = table[i];", f"out[i] = {' : '.join(choices)};"]
        return self.loop("i", len(node.data), lines)

    def take(self, node: Node) -> list[str]:
        source, positions = node.args

        def body(counters: list[str], flat: str) -> list[str]:
            position = self.dialect.to_whole.format(self.element(positions, counters))
            return [f"out[{flat}] = {self.element(source, [position])};"]

        return self.over(node.shape, body)

    def smallest(self, node: Node) -> list[str]:
        """Insertion into a short sorted list, which most values pass by after one comparison."""
        (view,), count = node.args, node.shape[-1]

        def body(counters: list[str], flat: str) -> list[str]:
            def slot(place: str) -> str:
                return f"out[({flat}) * {count} + {place}]"

            held = self.element(view, [*counters, self.dialect.to_whole.format(slot("j - 1"))])
            insertion = [
                f"{self.dialect.whole} j = k < {count} ? k : {count};",
                f"for (; j > 0 && {self.element(view, [*counters, 'k'])} < {held}; j--)",
                f"    if (j < {count}) {slot('j')} = {slot('j - 1')};",
                f"if (j < {count}) {slot('j')} = k;",
            ]
            return self.loop("k", view.shape[-1], insertion)

        return self.over(node.shape[:-1], body)


def _chains(nodes: Sequence[Node], results: Sequence[int]) -> dict[int, list[int]]:
    """For each node that needs an array, the nodes that its step computes, in order."""
    readers: dict[int, set[int | None]] = defaultdict(set)  # the step that it could join, or None
    chains: dict[int, list[int]] = {}
    for index in range(len(nodes) - 1, 0, -1):
        op, shape, views, _ = nodes[index]
        joins = op in ELEMENTWISE and op not in _CALLS
        root = index
        if joins and index not in results and len(readers[index]) == 1:
            root = readers[index].pop() or index
        if op != "constant":
            chains.setdefault(root, []).insert(0, index)
        for view in views:
            in_step = view[1:] == (0, shape, strides_of(shape)) and nodes[view.node].shape == shape
            readers[view.node].add(root if joins and in_step else None)
    return chains


def steps(nodes: Sequence[Node], results: Sequence[int], dialect: Dialect) -> Iterator[Step]:
    """The steps of the whole graph, in an order in which they can run."""
    for index, chain in sorted(_chains(nodes, results).items()):
        node, writer = nodes[index], _Writer(nodes, dialect)
        if node.op in ELEMENTWISE:
            lines = writer.elementwise(chain)
        else:
            lines = getattr(writer, "reduction" if node.op in REDUCTIONS else node.op)(node)
        yield Step(index, writer.sources, lines)


def call(nodes: Sequence[Node], every: Sequence[Step], results: Sequence[int]) -> Call:
    """Those of `every` step that the results need, each put in the first gap that holds it."""
    wanted = set(needed(nodes, results))
    run = [step for step in every if step.node in wanted]
    last_use = {source: step.node for step in run for source in step.sources}
    places, live, work = {}, dict[int, tuple[int, int]](), 0
    for step in run:
        start, size = 0, math.prod(nodes[step.node].shape)
        for low, high in sorted(live.values()):
            if start + size <= low:
                break
            start = high
        places[step.node], live[step.node] = start, (start, start + size)
        work = max(work, start + size)
        for source in step.sources:
            if last_use[source] == step.node and source not in results:
                live.pop(source, None)
    return Call(run, places, work)
