"""Tree patterns over a graph's values.

| Pattern | Matches |
|---|---|
| `"x"` | Any value, the same one wherever the name recurs |
| `0.5` | A scalar constant, to the precision of its type |
| `Constant("w")`, `Static("s")` | A constant; a value that follows from constants and shapes |
| `Op("Add", a, b, name="sum")` | The first output of such a node, whose first inputs match. `name` binds the node. |
| `[a, b]` | Either |
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from shoal.dsl.scalars import float_info
from shoal.onnx.graph import Value
from shoal.onnx.tensors import is_float

_COMMUTATIVE = ("Add", "Mul")
_TOLERANCE = 1e-6  # exporters write such constants as 2 / pi to seven digits


@dataclass(frozen=True)
class Constant:
    name: str


@dataclass(frozen=True)
class Static:
    name: str


class Op:
    def __init__(self, op_type: str, *inputs: Pattern, name: str = "") -> None:
        self.op_type, self.inputs, self.name = op_type, inputs, name


Pattern: TypeAlias = "str | float | Constant | Static | Op | Sequence[Pattern]"
Bindings: TypeAlias = dict[str, Any]  # values and nodes


def matches(pattern: Pattern, value: Value | None, bound: Bindings) -> Iterator[Bindings]:
    """Each way in which the value matches, by backtracking."""
    if value is None:
        return
    match pattern:
        case str():
            yield from _bind(pattern, value, bound)
        case float() | int():
            yield from [bound] if _is_about(value, pattern) else []
        case Constant():
            yield from _bind(pattern.name, value, bound) if value.constant is not None else []
        case Static():
            yield from _bind(pattern.name, value, bound) if value.is_static else []
        case Op():
            node = value.producer
            if node and node.op_type == pattern.op_type and node.outputs[0] is value:
                for inputs in (node.inputs, node.inputs[::-1]) if node.op_type in _COMMUTATIVE else (node.inputs,):
                    for found in _all_match(pattern.inputs, inputs, bound):
                        yield from _bind(pattern.name, node, found) if pattern.name else [found]
        case _:
            for alternative in pattern:
                yield from matches(alternative, value, bound)


def _bind(name: str, item: object, bound: Bindings) -> list[Bindings]:
    return [bound | {name: item}] if bound.get(name, item) is item else []


def _all_match(patterns: Sequence[Pattern], values: Sequence[Value | None], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
    elif values:
        for found in matches(patterns[0], values[0], bound):
            yield from _all_match(patterns[1:], values[1:], found)


def _is_about(value: Value, number: float) -> bool:
    given = value.constant
    if given is None or given.ndim:
        return False
    tolerance = max(_TOLERANCE, float(float_info(given.dtype).eps) / 2) if is_float(given) else 0
    return math.isclose(float(given), number, rel_tol=tolerance)
