"""Runs a graph node by node. Shape arithmetic stays on the host, and a value is dropped after its last reader."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shoal.dsl.diagnostics import UnsupportedError
from shoal.onnx.graph import Graph, Node, Value
from shoal.onnx.narrow_types import is_narrow
from shoal.onnx.operators.registry import Role
from shoal.onnx.tensors import Data, Tensor, as_tensor, converted, is_on_host, on_device, on_host, widened

_MAX_HOST_ELEMENTS = 1 << 16  # in an operand, while the model runs; constants are folded whatever their size


def run_graph(graph: Graph, inputs: Sequence[Data], outer: Mapping[Value, Data] | None = None) -> list[Data]:
    if len(inputs) != len(graph.inputs):
        raise ValueError(f"a subgraph with {len(graph.inputs)} inputs is given {len(inputs)}")
    values = {value: outer[value] for value in graph.captures} if outer else {}
    values.update(_bound(graph.inputs, inputs))
    for node, dead in graph.steps:
        try:
            values.update(_bound(node.outputs, _run_node(node, _read(node.inputs, values), values)))
        except Exception as error:
            error.add_note(f"in the model's {node.op_type} node {node.name!r}")
            raise
        for value in dead:
            values.pop(value, None)
    return _read(graph.outputs, values)


def _bound(values: Sequence[Value | None], contents: Sequence[Data]) -> dict[Value, Data]:
    return {value: contents[k] for k, value in enumerate(values) if value}


def _read(wanted: Sequence[Value | None], values: Mapping[Value, Data]) -> list[Data]:
    return [None if v is None else values[v] if v.constant is None else v.constant for v in wanted]


class _Subgraph:
    """A graph attribute as operators get it: a function that sees the values around it."""

    def __init__(self, graph: Graph, outer: Mapping[Value, Data]) -> None:
        self._graph, self._outer = graph, outer

    def __call__(self, *inputs: Data) -> list[Data]:
        return run_graph(self._graph, inputs, self._outer)

    def empty_stack(self, output: int) -> Tensor:
        port = self._graph.output_ports[output]
        sizes = [size if isinstance(size, int) else 0 for size in port.shape or ()]
        return np.empty((0, *sizes), port.dtype or np.float32)


def _run_node(node: Node, operands: list[Data], values: Mapping[Value, Data]) -> list[Data]:
    if operator := node.operator:
        tensors: list[Any] = [x for k, x in enumerate(operands) if x is not None and operator.role(k).is_data]
        folds = operator.runs_on_host and all(is_on_host(x) and x.size <= _MAX_HOST_ELEMENTS for x in tensors)
        if results := apply_operator(node, operands, folds, values):
            return results
    assert node.fallback
    return run_graph(node.fallback(operands), operands)


def apply_operator(
    node: Node, operands: Sequence[Any], folds: bool, values: Mapping[Value, Data] | None = None
) -> list[Any]:
    """The results, or none if the operator declines. With `folds`, it computes them on the host."""
    operator = node.operator
    assert operator
    for operand in () if operator.takes_narrow else operands:
        if is_narrow(dtype := getattr(operand, "dtype", None)):
            raise UnsupportedError(f"{node.op_type} isn't supported on tensors of {dtype}")
    arguments = [_argument(operand, operator.role(k), folds) for k, operand in enumerate(operands)]
    if not folds and all(map(is_on_host, arguments)):  # scalars alone
        arguments = [on_device(x) if x is not None and operator.role(k).is_data else x for k, x in enumerate(arguments)]
    named = {k: _Subgraph(v, values or {}) if isinstance(v, Graph) else v for k, v in node.attributes.items()}
    if "outputs" in operator.parameters:
        named["outputs"] = len(node.outputs)
    if operator.widens:
        arguments = [widened(x) if x is not None and operator.role(k).is_data else x for k, x in enumerate(arguments)]
    with np.errstate(all="ignore"):
        returned = operator.function(*arguments, **named)
        if returned is NotImplemented:
            return []
        results = [*returned] if isinstance(returned, tuple) else [returned]
        results = [x if x is None or isinstance(x, list) else as_tensor(x) for x in results[: len(node.outputs)]]
        if operator.widens:
            results = [converted(x, operands[0].dtype) if x.dtype.kind == "f" else x for x in results]
    return results


def _argument(operand: Any, role: Role, folds: bool) -> Any:
    if operand is None:
        return None
    if role is Role.KNOWN:
        return on_host(operand)
    if role is Role.INTS:
        return [int(number) for number in on_host(operand).flat]
    if role.is_data and not folds and (role is Role.TENSOR or operand.ndim):
        return on_device(operand)
    return operand
