"""An ONNX model in float64, for any number of points."""

import json
import math
from typing import Any

import numpy as np
from scipy import linalg

from surrogate_uq import __version__
from surrogate_uq.exports.graph import strides_of
from surrogate_uq.exports.predictor import MAKER, Predictor
from surrogate_uq.exports.runtime import ELEMENTWISE, REDUCTIONS, Node, View, unpack_triangles

_OPSET, _IR_VERSION = 18, 8  # those of 2023, which every maintained runtime reads
_DOUBLE, _INT64, _BOOL = 11, 7, 9  # ONNX's numbers for these types
_COMPARISONS = {"lt": "Less", "le": "LessOrEqual", "eq": "Equal"}
_REDUCTIONS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


class _Builder:
    """As in the NumPy runtime, each result is (points, size), and each constant (1, size)."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.operations: list[Any] = []
        self.constants: list[Any] = []
        self.values = {0: "X"}
        for index, node in enumerate(nodes):
            if node.op not in ("input", "constant"):
                self.values[index] = self.reshaped(self._apply(node), [math.prod(node.shape)])

    def constant(self, data: Any) -> str:
        from onnx import numpy_helper

        self.constants.append(numpy_helper.from_array(np.asarray(data), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def whole(self, *numbers: int) -> str:
        return self.constant(np.array(numbers, np.int64))

    def add(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        from onnx import helper

        name = name or f"v{len(self.operations)}"
        outputs = [f"{name}_values", name] if op == "TopK" else [name]
        self.operations.append(helper.make_node(op, inputs, outputs, **attributes))
        return name

    def reshaped(self, value: str, shape: Any, name: str = "") -> str:
        return self.add("Reshape", value, self.whole(0, *shape), name=name)

    def _positions(self, view: View) -> Any:
        grid = np.indices(view.shape, np.int64, sparse=True)
        return view.offset + sum(s * steps for s, steps in zip(view.strides, grid, strict=True))

    def read(self, view: View) -> str:
        node = self.nodes[view.node]
        if node.op == "constant":
            return self.constant(node.data[self._positions(view)][None])
        flat, size = self.values[view.node], math.prod(view.shape)
        if view.strides == strides_of(view.shape):
            whole = size == math.prod(node.shape)
            part = flat if whole else self._part(flat, (view.offset, view.offset + size))
            return self.reshaped(part, view.shape)
        return self.add(
            "Gather", flat, self.constant(self._positions(view).astype(np.int32)), axis=1
        )

    def _for_each_point(self, view: View) -> str:
        if self.nodes[view.node].op != "constant":
            return self.read(view)
        points = self.add("Shape", "X", end=1)
        shape = self.add("Concat", points, self.whole(1), axis=0)
        return self.add("Expand", self.read(view), shape)

    def _elementwise(self, op: str, *args: str) -> str:
        if op in _COMPARISONS:
            return self.add("Cast", self.add(_COMPARISONS[op], *args), to=_DOUBLE)
        if op == "where":
            return self.add("Where", self.add("Cast", args[0], to=_BOOL), *args[1:])
        if op == "exp2":
            return self.add("Exp", self.add("Mul", *args, self.constant(math.log(2))))
        if op == "rsqrt":
            return self.add("Reciprocal", self.add("Sqrt", *args))
        if op == "cos":  # onnxruntime has it in float64 only for later operator sets
            return self.add("Sin", self.add("Add", *args, self.constant(math.pi / 2)))
        return self.add(op.capitalize(), *args)

    def _part(self, value: str, *ends: tuple[int, int]) -> str:
        """A slice of the last axes."""
        limits = [*zip(*ends, strict=True), range(-len(ends), 0)]
        return self.add("Slice", value, *(self.whole(*each) for each in limits))

    def _cholesky(self, a: str, n: int) -> str:
        """ONNX has no linear algebra but products, so the columns are eliminated one by one."""
        columns = []
        for size in range(n, 0, -1):
            pivot = self.add("Sqrt", self._part(a, (0, 1), (0, 1)))
            columns.append(self.add("Div", self._part(a, (0, 1), (0, size)), pivot))
            if size > 1:
                row = self._part(columns[-1], (1, size))
                outer = self.add("Mul", row, self.add("Transpose", row, perm=[0, 1, 3, 2]))
                a = self.add("Sub", self._part(a, (1, size), (1, size)), outer)
        by_rows = np.lexsort(np.triu_indices(n))
        return self.add(
            "Gather", self.add("Concat", *columns, axis=3), self.whole(*by_rows), axis=3
        )

    def _substitute(self, packed: str, rows: str, n: int) -> str:
        solved = []
        for k in range(n):
            below = np.arange(k, n)
            column = self.add(
                "Gather", packed, self.constant((below * (below + 1) // 2 + k)[None]), axis=2
            )
            solved.append(self.add("Div", self._part(rows, (0, 1)), self._part(column, (0, 1))))
            if k + 1 < n:
                rows = self._part(
                    self.add("Sub", rows, self.add("Mul", column, solved[-1])), (1, n - k)
                )
        return self.add("Concat", *solved, axis=3)

    def _solve(self, lower: Any, rows: str) -> str:
        """For fixed factors. One correction restores the digits that a product with L⁻¹ loses."""
        identity = np.eye(lower.shape[-1])
        inverses = np.array([linalg.solve_triangular(m, identity, lower=True) for m in lower])
        factor, inverse = self.constant(lower.mT), self.constant(inverses.mT)
        rough = self.add("MatMul", rows, inverse)
        residual = self.add("Sub", rows, self.add("MatMul", rough, factor))
        return self.add("Add", rough, self.add("MatMul", residual, inverse))

    def _apply(self, node: Node) -> str:
        op, shape, views, data = node
        if op in ELEMENTWISE:
            return self._elementwise(op, *map(self.read, views))
        if op in REDUCTIONS:
            last = self.whole(-1)
            return self.add(_REDUCTIONS[op.removeprefix("reduce_")], self.read(views[0]), last)
        if op == "gather":
            joined = self.add("Concat", *map(self._for_each_point, views), axis=1)
            return self.add("Gather", joined, self.constant(data.astype(np.int32)), axis=1)
        if op == "take":
            source, positions = (
                self.read(views[0]),
                self.reshaped(self.read(views[1]), [math.prod(shape)]),
            )
            shared = self.nodes[views[0].node].op == "constant"
            picked = self.add("Cast", positions, to=_INT64)
            if shared:
                return self.add(
                    "Squeeze",
                    self.add("Gather", source, picked, axis=1),
                    self.whole(0),
                )
            return self.add("GatherElements", source, picked, axis=1)
        if op == "smallest":
            count = self.whole(shape[-1])
            order = self.add("TopK", self.read(views[0]), count, largest=0)
            return self.add("Cast", order, to=_DOUBLE)
        if op == "cholesky":
            return self._cholesky(self.read(views[0]), views[0].shape[-1])
        if op == "solve" and self.nodes[views[1].node].op != "constant":
            return self._substitute(self.read(views[1]), self.read(views[0]), shape[-1])
        if op == "solve":
            packed = self.nodes[views[1].node].data.reshape(views[1].shape)
            return self._solve(unpack_triangles(packed, shape[-1]), self.read(views[0]))
        return self.add("MatMul", *map(self.read, views))


def onnx_model(predictor: Predictor, name: str) -> bytes:
    from onnx import helper

    built, shape = _Builder(predictor.nodes), predictor.model.output_shape_
    built.reshaped(built.values[predictor.mean], shape, "mean")
    built.reshaped(built.values[predictor.std], shape, "std")
    built.add(
        "Cast",
        built.reshaped(built.values[predictor.extrapolating], []),
        name="extrapolating",
        to=_BOOL,
    )
    declare = helper.make_tensor_value_info
    inputs = [declare("X", _DOUBLE, ["points", len(predictor.columns)])]
    outputs = [declare(key, _DOUBLE, ["points", *shape]) for key in ("mean", "std")]
    outputs.append(declare("extrapolating", _BOOL, ["points"]))
    model = helper.make_model(
        helper.make_graph(built.operations, name, inputs, outputs, built.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name=MAKER,
        producer_version=__version__,
        doc_string=predictor.about,
    )
    metadata = predictor.description() | {"checks": predictor.checks.plain()}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model.SerializeToString()
