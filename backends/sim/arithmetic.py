"""Operations that depend only on their operands. They run in every lane, active or not."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.backends.sim.batch import Frame, Step
from shoal.dsl.ir.nodes import Const, Op
from shoal.dsl.ir.numpy_semantics import Values
from shoal.dsl.ir.operations import OPERATIONS


def _select(condition: Values, yes: Values, no: Values) -> Values:
    if condition.ndim:
        return np.where(condition, yes, no)
    return yes if condition else no


def _wrapped_count(value: Values, count: Values) -> Values:
    return (count & np.uint32(8 * value.dtype.itemsize - 1)).astype(value.dtype)


# The same as the references, but ten times as quick on scalars.
_QUICKER: dict[str, Callable[..., Values]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "xor", "eq", "ne", "lt", "le", "gt", "ge")
    },
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "select": _select,
}

# Outside their domains these do as hardware does, unlike the language's own, so that a pass which strays there shows.
_AS_HARDWARE: dict[str, Callable[..., Values]] = {
    "native_shl": lambda value, count: value << _wrapped_count(value, count),
    "native_shr": lambda value, count: value >> _wrapped_count(value, count),
    "native_div": lambda a, b: np.where(b == 0, ~b, a // b),
    "native_rem": lambda a, b: np.where(b == 0, ~b, a % b),
    "native_min": lambda a, b: np.where(b != b, a, np.where(a != a, b, np.minimum(a, b))),
    "native_max": lambda a, b: np.where(b != b, a, np.where(a != a, b, np.maximum(a, b))),
    "native_to_int": lambda value, dtype: value.astype(dtype),
}

_SHIFTS = {"shl": operator.lshift, "native_shl": operator.lshift, "shr": operator.rshift, "native_shr": operator.rshift}


def arithmetic_step(op: Op, target: int, args: list[int]) -> Step:
    name, declared = op.name, OPERATIONS[op.name]
    if name in _SHIFTS:
        value, count = op.args
        if isinstance(count, Const) and count.value < value.type.bits:
            return _with_constant(_SHIFTS[name], target, args[0], value.type.dtype.type(count.value))
    function = _QUICKER.get(name) or _AS_HARDWARE.get(name) or declared.reference
    assert function is not None
    if declared.signature.endswith("R"):
        return _with_constant(function, target, args[0], op.results[0].type.dtype)
    return _BY_ARITY[len(args)](function, target, *args)


def _with_constant(function: Callable[..., Values], target: int, a: int, constant: Any) -> Step:
    def step(frame: Frame) -> None:
        frame[target] = function(frame[a], constant)

    return step


def _unary(function: Callable[..., Values], target: int, a: int) -> Step:
    def step(frame: Frame) -> None:
        frame[target] = function(frame[a])

    return step


def _binary(function: Callable[..., Values], target: int, a: int, b: int) -> Step:
    def step(frame: Frame) -> None:
        frame[target] = function(frame[a], frame[b])

    return step


def _ternary(function: Callable[..., Values], target: int, a: int, b: int, c: int) -> Step:
    def step(frame: Frame) -> None:
        frame[target] = function(frame[a], frame[b], frame[c])

    return step


_BY_ARITY: dict[int, Callable[..., Step]] = {1: _unary, 2: _binary, 3: _ternary}
