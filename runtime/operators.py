"""Operators and NumPy's ufuncs on arrays. Each is the kernel language's own, applied to every element."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.diagnostics import CompileError, NegativePowerError
from shoal.dsl.scalars import I32, Scalar
from shoal.dsl.types import ValueType, type_of_host
from shoal.runtime.arrays import Array, allocate
from shoal.runtime.creation import asarray
from shoal.runtime.families import common_device, devices_in
from shoal.runtime.interop.foreign import is_foreign
from shoal.runtime.layout import contiguous
from shoal.runtime.maps import as_operand, flattened, map_elements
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
_plain_results: dict[tuple[Any, ...], ValueType] = {}  # the types of plain cases that have gone the long way once


class NumberOverflowError(CompileError, OverflowError):
    """A kernel would raise the first of these, and NumPy the second."""


class OperandError(CompileError, TypeError):
    """The elements don't support the operation. A kernel would raise the first of these, and NumPy the second."""


def _square(value: Any) -> Any:
    return value**2


def operate(function: Callable[..., Any], *operands: Any, out: Any = None) -> Any:
    """`function` is one whose meaning never changes."""
    if len(operands) == 2:
        left, right = operands
        if type(right) is int:
            if function is operator.pow and right == 2:
                function, operands = _square, (left,)
            elif function in _NEED_TO_FIT:
                _require_fit(right, left)
        elif type(left) is int and function in _NEED_TO_FIT:
            _require_fit(left, right)
    model, key = _plain_case(function, operands, out)
    if model is not None and (element := _plain_results.get(key)):
        return _map_plainly(function, operands, out, model, element)
    if not all(isinstance(operand, _OPERANDS) or is_foreign(operand) or type_of_host(operand) for operand in operands):
        return NotImplemented
    try:
        result = apply(function, operands, out)
    except NegativePowerError:
        raise
    except CompileError as error:
        subject = f"{getattr(function, '__name__', function)} of {' and '.join(map(_described, operands))}"
        raise OperandError(f"{subject}: {error.message}", None, error.hint) from None
    if model is not None and type(result) is Array:
        _plain_results[key] = result._layout.element
    return result


def _plain_case(function: Any, operands: Sequence[Any], out: Any) -> tuple[Array | None, tuple[Any, ...]]:
    """For Python numbers and contiguous arrays of one shape: the first array, and what decides the result's type."""
    model, key = None, [function, out is None]
    for operand in operands:
        kind = type(operand)
        if kind is Array:
            if model is None:
                model = operand
                key.append(operand._storage.device._target.features)
            is_entangled = out is not None and operand is not out and operand._storage is model._storage
            if operand._kind.layout != "contiguous" or operand._layout.shape != model._layout.shape or is_entangled:
                return None, ()
            key.append(operand._layout.element)
        elif kind is int or kind is float or kind is bool:
            key.append(kind)
        else:
            return None, ()
    return model if out is None or out is model else None, tuple(key)


def _map_plainly(function: Any, operands: Sequence[Any], out: Any, model: Array, element: ValueType) -> Any:
    layout = model._layout
    result = allocate(model._storage.device, contiguous(element, layout.shape)) if out is None else out
    if len(layout.shape) == 1:
        map_elements[layout.size](function, result, *map(as_operand, operands))
    else:
        inputs = [flattened(operand) if type(operand) is Array else as_operand(operand) for operand in operands]
        map_elements[layout.size](function, flattened(result), *inputs)
    return result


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
