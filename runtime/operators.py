"""Operators and NumPy's ufuncs on arrays. Each is the kernel language's own, applied to every element."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.scalars import I32, Scalar
from shoal.dsl.types import type_of_host
from shoal.runtime.arrays import Array
from shoal.runtime.creation import asarray
from shoal.runtime.families import common_device, devices_in
from shoal.runtime.ufuncs import apply

_OPERANDS = (Array, int, float, np.generic, np.ndarray, LazyArray, list, tuple)
_NEED_TO_FIT = {
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, divmod),
    *(operator.and_, operator.or_, operator.xor, np.minimum, np.maximum),
}
_AS_OPERATORS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.divmod: divmod,
    np.power: operator.pow,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.absolute: abs,
    np.invert: operator.invert,
}


class NumberOverflowError(CompileError, OverflowError):
    """A kernel would raise the first of these, and NumPy the second."""


class OperandError(CompileError, TypeError):
    """The elements don't support the operation. A kernel would raise the first of these, and NumPy the second."""


def _square(value: Any) -> Any:
    return value**2


def operate(function: Callable[..., Any], *operands: Any, out: Any = None) -> Any:
    if not all(isinstance(operand, _OPERANDS) or type_of_host(operand) for operand in operands):
        return NotImplemented
    if len(operands) == 2:
        left, right = operands
        if function is operator.pow and type(right) is int and right == 2:
            function, operands = _square, (left,)
        elif function in _NEED_TO_FIT:
            _require_fit(left, right) if type(left) is int else _require_fit(right, left)
    try:
        return apply(function, operands, out)
    except CompileError as error:
        name = getattr(function, "__name__", function)
        raise OperandError(
            f"{name} of {' and '.join(map(_described, operands))}: {error.message}", None, error.hint
        ) from None


def call_ufunc(ufunc: np.ufunc, inputs: Sequence[Any], named: dict[str, Any]) -> Any:
    out, dtype = named.pop("out", None), named.pop("dtype", None)
    if named or ufunc.signature:
        raise TypeError(f"on an Array, {ufunc.__name__} works by element, and takes no keywords but out and dtype")
    if dtype is not None:
        device = common_device(devices_in([*inputs, out]))
        inputs = [asarray(value, dtype, device=device) for value in inputs]
    return operate(_AS_OPERATORS.get(ufunc, ufunc), *inputs, out=out[0] if out and len(out) == 1 else out)


def _require_fit(number: Any, array: Any) -> None:
    if type(number) is int and isinstance(array, Array) and isinstance(element := array._layout.element, Scalar):
        element = I32 if element.kind == "b" else element
        if element.is_int and not element.lowest <= number <= element.highest:
            raise NumberOverflowError(f"{number} doesn't fit in {element}", None, "widen the array with astype first")


def _described(operand: Any) -> str:
    return f"an array of {operand._layout.element}" if isinstance(operand, Array) else type(operand).__name__
