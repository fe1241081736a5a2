"""Rewrites the usual spellings of layer norm, GELU, attention, linear layers and QDQ products as fused nodes.

Shapes aren't known yet, so a fused operator may decline when it sees them. The nodes that it replaced then run.
Elementwise operators need no rule, as the library defers and fuses them.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shoal.dsl.scalars import float_info, kind_of
from shoal.onnx.graph import Graph, Node, Value
from shoal.onnx.operators import find_operator
from shoal.onnx.patterns import Bindings, Constant, Op, Pattern, Static, matches
from shoal.onnx.tensors import DTYPES, Tensor, along, is_float, widened

_MAX_MERGED_BYTES = 32 << 20  # of weights; a larger product fills the device alone


class _Fused(NamedTuple):
    """The node that a rule puts in place of those that it matched."""

    op_type: str
    inputs: list[Value | None]
    attributes: dict[str, Any]
    absorbs: Sequence[Node] = ()  # costly nodes, which would run twice if anything else read them
    may_decline: bool = False


_Rewrite: TypeAlias = Callable[[Bindings], _Fused | None]
# Activations and norms read their inputs twice, and so have the first pass: a node is absorbed only by its sole reader.
_FUNCTIONS, _BLOCKS, _LAYERS = _PASSES = tuple[list[tuple[Pattern, _Rewrite]], ...]([] for _ in range(3))


def fuse(graph: Graph) -> Graph:
    for rules in _PASSES:
        graph = _rewritten(graph, rules)
    return _with_mask_peaks(_with_merged_projections(graph))


def _rewritten(graph: Graph, rules: Sequence[tuple[Pattern, _Rewrite]]) -> Graph:
    readers = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.reads())])

    def replacement(node: Node) -> Node:
        for pattern, rewrite in rules:
            for bound in matches(pattern, node.outputs[0], {}):
                fused = rewrite(bound)
                if fused and all(readers[inner.outputs[0]] <= 1 for inner in fused.absorbs):
                    original = _subgraph(fused.inputs, node) if fused.may_decline else None
                    fallback = original and (lambda operands: original)  # noqa: B023 (the loop ends here)
                    return _node(fused.op_type, node.name, fused.inputs, node.outputs, fused.attributes, fallback)
        return node

    return graph.with_nodes([replacement(node) for node in graph.nodes])


def _node(op_type: str, name: str, *rest: Any) -> Node:
    return Node(op_type, name, find_operator(op_type), *rest)


def _subgraph(inputs: Sequence[Value | None], last: Node) -> Graph:
    """The nodes from these values to that node."""
    nodes: dict[Node, None] = {}

    def visit(node: Node) -> None:
        for value in node.reads():
            if value not in inputs and value.producer and value.producer not in nodes:
                visit(value.producer)
        nodes[node] = None

    visit(last)
    return Graph(inputs, [*nodes], last.outputs)


def _rule(rules: list[tuple[Pattern, _Rewrite]], *patterns: Pattern) -> Callable[[_Rewrite], _Rewrite]:
    """Registers a rewrite in a pass. It gets the bindings of a match, and may refuse it by giving None."""

    def register(rewrite: _Rewrite) -> _Rewrite:
        rules.append((patterns, rewrite))
        return rewrite

    return register


def _product_of(a: Pattern, b: Pattern, c: Pattern) -> Pattern:
    return [Op("Mul", Op("Mul", x, y), z) for x, y, z in ((a, b, c), (a, c, b), (b, c, a))]


def _padded(values: Sequence[Value | None], count: int) -> list[Value | None]:
    """Exactly `count` inputs, with None for those that are left out."""
    return [*values, *[None] * count][:count]


_ERF = Op("Erf", [Op("Div", "x", math.sqrt(2)), Op("Mul", "x", math.sqrt(0.5))])
_CUBE = [Op("Pow", "x", 3), Op("Mul", "x", Op("Mul", "x", "x"))]
_TANH = Op("Tanh", Op("Mul", math.sqrt(2 / math.pi), Op("Add", "x", Op("Mul", 0.044715, _CUBE))))


@_rule(_FUNCTIONS, _product_of("x", 0.5, Op("Add", 1, _ERF)))
def _gelu(bound: Bindings) -> _Fused:
    return _Fused("Gelu", [bound["x"]], {})


@_rule(_FUNCTIONS, _product_of("x", 0.5, Op("Add", 1, _TANH)))
def _tanh_gelu(bound: Bindings) -> _Fused:
    return _Fused("Gelu", [bound["x"]], {"approximate": "tanh"})


def _over_root_mean_square(x: Pattern) -> Pattern:
    squares = Op("ReduceMean", [Op("Pow", x, 2), Op("Mul", x, x)], name="squares")
    root = Op("Sqrt", Op("Add", squares, Constant("epsilon")))
    return [Op("Div", x, root), Op("Mul", x, [Op("Reciprocal", root), Op("Div", 1, root)])]


def _kept_axes(mean: Node) -> list[int] | None:
    """The axes that a reduction names, if it keeps them and they are constant."""
    _, given = _padded(mean.inputs, 2)
    axes = mean.attributes.get("axes") if given is None else given.constant
    return [*map(int, axes)] if axes is not None and mean.attributes.get("keepdims", 1) else None


@_rule(
    _FUNCTIONS, _over_root_mean_square(Op("Sub", "x", Op("ReduceMean", "x", name="mean"))), _over_root_mean_square("x")
)
def _norm(bound: Bindings) -> _Fused | None:
    axes, epsilon = _kept_axes(bound["squares"]), bound["epsilon"].constant
    if not axes or epsilon.ndim or not is_float(epsilon) or ("mean" in bound and _kept_axes(bound["mean"]) != axes):
        return None
    attributes = {"axes": axes, "epsilon": float(epsilon), "centres": "mean" in bound}
    return _Fused("shoal.Norm", [bound["x"], None, None], attributes, may_decline=True)


@_rule(
    _BLOCKS,
    Op("Mul", Op("shoal.Norm", name="norm"), Constant("scale")),
    Op("Add", Op("shoal.Norm", name="norm"), Constant("bias")),
)
def _affine_norm(bound: Bindings) -> _Fused | None:
    norm: Node = bound["norm"]
    x, scale, bias = norm.inputs
    if bias or (scale and "scale" in bound):
        return None
    return _Fused("shoal.Norm", [x, bound.get("scale", scale), bound.get("bias")], norm.attributes, [norm], True)


_SHIFTED = Op("Sub", "x", Op("ReduceMax", "x", name="peak"))
_TOTAL = Op("ReduceSum", Op("Exp", _SHIFTED), name="total")


@_rule(_FUNCTIONS, Op("Div", Op("Exp", _SHIFTED), _TOTAL), Op("Sub", _SHIFTED, Op("Log", _TOTAL, name="log")))
def _softmax(bound: Bindings) -> _Fused | None:
    axes = _kept_axes(bound["peak"])
    if not axes or len(axes) > 1 or axes != _kept_axes(bound["total"]):
        return None
    return _Fused("LogSoftmax" if "log" in bound else "Softmax", [bound["x"]], {"axis": axes[0]})


def _scaled(x: Pattern, name: str) -> Pattern:
    return [Op("Mul", x, Static(f"{name} factor")), Op("Div", x, Static(f"{name} divisor")), x]


def _maybe_cast(x: Pattern, name: str) -> Pattern:
    return [Op("Cast", x, name=f"{name} cast"), x]


_PRODUCT = Op("MatMul", _scaled("query", "query"), _scaled("key", "key"), name="scores")
_SCORES = _scaled(_maybe_cast(_PRODUCT, "product"), "scores")
_MASKED = Op("Add", _SCORES, "mask", name="masked")
_SOFTMAX = Op("Softmax", _maybe_cast([_MASKED, _SCORES], "scores"), name="softmax")
_WEIGHTS = _maybe_cast(_SOFTMAX, "weights")
# Two ways to find the queries that see no key: torch's, and that of ONNX's own function.
_IS_BLIND = [
    Op("IsNaN", _WEIGHTS, name="guard"),
    Op("Equal", Op("ReduceMax", "mask", name="guard"), Static("lowest")),
]


@_rule(_BLOCKS, Op("MatMul", [Op("Where", _IS_BLIND, Static("zero"), _WEIGHTS), _WEIGHTS], "value"))
def _attention(bound: Bindings) -> _Fused | None:
    casts = [node for name, node in bound.items() if name.endswith("cast")]
    if any(kind_of(DTYPES[node.attributes["to"]]) != "f" for node in casts):
        return None
    if "lowest" in bound and ("masked" not in bound or _kept_axes(bound["guard"]) != [-1]):
        return None
    softmax: Node = bound["softmax"]
    default_axis = -1 if softmax.operator is find_operator("Softmax") else 1
    names = [name for name in bound if name.endswith(("factor", "divisor"))]
    attributes = {
        "powers": [1 if name.endswith("factor") else -1 for name in names],
        "axis": softmax.attributes.get("axis", default_axis),
    }
    inputs = [bound.get(name) for name in ("query", "key", "value", "mask", "mask peaks", "zero", "lowest", *names)]
    absorbed = [bound["scores"]] if "guard" in bound else [bound["scores"], softmax]
    return _Fused("shoal.Attention", inputs, attributes, absorbed, may_decline=True)


_DEQUANTIZED = Op("DequantizeLinear", name="left"), Op("DequantizeLinear", name="right")


@_rule(_BLOCKS, Op("MatMul", *_DEQUANTIZED, name="product"), Op("Conv", *_DEQUANTIZED, name="product"))
def _integer_product(bound: Bindings) -> _Fused | None:
    left, right, product = bound["left"], bound["right"], bound["product"]
    if any(side.attributes.get(name) for side in (left, right) for name in ("block_size", "output_dtype")):
        return None
    inputs = [*_padded(left.inputs, 3), *_padded(right.inputs, 3), *product.inputs[2:]]
    attributes = product.attributes | {"axis": right.attributes.get("axis", 1)}
    return _Fused(f"shoal.Dequantized{product.op_type}", inputs, attributes, may_decline=True)


def _is_row(value: Value, weight: Tensor) -> bool:
    return value.constant is not None and value.constant.shape == weight.shape[1:]


@_rule(_LAYERS, Op("MatMul", "x", Constant("weight")), Op("Gemm", "x", Constant("weight"), name="gemm"))
def _linear(bound: Bindings) -> _Fused | None:
    weight, bias = bound["weight"], None
    if weight.constant.ndim != 2 or not is_float(weight.constant):
        return None
    if gemm := bound.get("gemm"):
        settings, bias = gemm.attributes, _padded(gemm.inputs, 3)[2]
        matrix = weight.constant.T if settings.get("transB") else weight.constant
        weight = Value.of(matrix)
        is_plain = (settings.get("alpha", 1), settings.get("beta", 1), settings.get("transA", 0)) == (1, 1, 0)
        if not is_plain or (bias and not _is_row(bias, matrix)):
            return None
    return _Fused("shoal.Linear", [bound["x"], weight, bias, None], {})


_LINEAR = Op("shoal.Linear", name="linear")


@_rule(_LAYERS, Op("Add", _LINEAR, "addend"))
def _linear_with_addend(bound: Bindings) -> _Fused | None:
    linear, addend = bound["linear"], bound["addend"]
    x, weight, bias, residual = linear.inputs
    if residual:
        return None
    is_bias = not (bias or linear.attributes) and _is_row(addend, weight.constant)
    return _Fused(
        "shoal.Linear", [x, weight, *((addend, None) if is_bias else (bias, addend))], linear.attributes, [linear]
    )


@_rule(_LAYERS, Op("Gelu", _LINEAR, name="gelu"), Op("Relu", _LINEAR))
def _activated_linear(bound: Bindings) -> _Fused | None:
    linear, gelu = bound["linear"], bound.get("gelu")
    activation = (
        {"none": "gelu", "tanh": "gelu_tanh"}.get(gelu.attributes.get("approximate", "none")) if gelu else "relu"
    )
    if linear.attributes or linear.inputs[3] or not activation:
        return None
    return _Fused("shoal.Linear", linear.inputs, {"activation": activation}, [linear])


_STATISTICS = ("scale", "shift", "mean", "variance")


@_rule(
    _LAYERS,
    Op(
        "BatchNormalization", Op("Conv", "x", Constant("weight"), name="conv"), *map(Constant, _STATISTICS), name="norm"
    ),
)
def _folded_batch_norm(bound: Bindings) -> _Fused | None:
    conv, norm, weight = bound["conv"], bound["norm"], bound["weight"].constant
    bias = _padded(conv.inputs, 3)[2] or Value.of(np.zeros(len(weight), weight.dtype))
    vectors: list[Any] = [value.constant for value in (bias, *map(bound.__getitem__, _STATISTICS))]
    is_training = len(norm.outputs) > 1 or norm.attributes.get("training_mode")
    if is_training or any(vector is None or vector.shape != weight.shape[:1] for vector in vectors):
        return None
    offset, scale, shift, mean, variance = map(widened, vectors)
    factor = scale / np.sqrt(variance + norm.attributes.get("epsilon", 1e-5))
    folded = widened(weight) * along(0, weight.ndim, factor), (offset - mean) * factor + shift
    if not all((abs(each) <= float_info(weight.dtype).max).all() for each in folded):
        return None
    return _Fused(
        "Conv", [bound["x"], *(Value.of(each.astype(weight.dtype)) for each in folded)], conv.attributes, [conv]
    )


def _with_mask_peaks(graph: Graph) -> Graph:
    """Gives attention the largest entry in each row of its mask, which is found once for all the layers."""
    peaks: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        if node.op_type == "shoal.Attention" and (mask := node.inputs[3]) and not node.inputs[5]:
            if mask not in peaks:
                peaks[mask] = Value("mask peaks")
                nodes.append(_node("shoal.MaskPeaks", node.name, [mask], [peaks[mask]]))
            node.inputs[4] = peaks[mask]
        nodes.append(node)
    return graph.with_nodes(nodes)


# For each product: the places of its inputs that have an entry for each column, the weights first.
_BY_COLUMN = {"shoal.Linear": (1, 2), "MatMulInteger": (1, 3)}


def _with_merged_projections(graph: Graph) -> Graph:
    """Products that share an input, such as a query's, a key's and a value's, become one product and a `Split`."""
    siblings: dict[tuple[object, ...], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if key := _sibling_key(node):
            siblings[key].append(node)
    replacements: dict[Node, list[Node]] = {}
    for first, *others in siblings.values():
        group = [first, *others]
        weights = [_constant_input(node, 1) for node in group]
        if not others or sum(weight.nbytes for weight in weights) > _MAX_MERGED_BYTES:
            continue
        inputs, widths, joined = _padded(first.inputs, 4), [weight.shape[1] for weight in weights], Value("projections")
        for k in filter(inputs.__getitem__, _BY_COLUMN[first.op_type]):
            parts = [_constant_input(node, k) for node in group]
            full = [np.broadcast_to(part, (*part.shape[:-1], n)) for part, n in zip(parts, widths, strict=True)]
            inputs[k] = Value.of(np.concatenate(full, -1))
        outputs = [node.outputs[0] for node in group]
        split = _node("Split", first.name, [joined, Value.of(np.array(widths))], outputs, {"axis": -1})
        replacements |= {node: [] for node in others} | {
            first: [_node(first.op_type, first.name, inputs, [joined]), split]
        }
    return graph.with_nodes([each for node in graph.nodes for each in replacements.get(node, [node])])


def _sibling_key(node: Node) -> tuple[object, ...] | None:
    """What products must have in common to be merged, or None if this one can't be."""
    if node.op_type not in _BY_COLUMN or node.attributes:
        return None
    key: list[object] = [node.op_type]
    for k, value in enumerate(_padded(node.inputs, 4)):
        if value and k in _BY_COLUMN[node.op_type]:
            if value.constant is None or (value.constant.ndim == 2) != (k == 1):
                return None
            key.append((value.constant.dtype, value.constant.shape[:-1]))
        elif value and k == 3:  # a residual, which has the result's width
            return None
        else:
            key.append(value)
    return tuple(key)


def _constant_input(node: Node, position: int) -> Tensor:
    value = node.inputs[position]
    assert value and value.constant is not None
    return value.constant
