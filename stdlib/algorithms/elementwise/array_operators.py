"""Operators and NumPy's ufuncs on arrays. Each is the kernel language's own, applied to every element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.builtins import mathematics  # noqa: F401 (it registers the ufuncs that kernels know)
from shoal.dsl.builtins.registry import find_builtin
from shoal.dsl.diagnostics import CompileError, NegativePowerError
from shoal.dsl.scalars import BOOL, F64, I32, U32, Scalar
from shoal.dsl.types import ValueType, type_of_host
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.dtypes import requested_type, scalars_in
from shoal.runtime.array.interop.foreign_arrays import is_foreign
from shoal.runtime.array.layout import contiguous
from shoal.runtime.jit.specializations import common_device, devices_in
from shoal.stdlib.algorithms.elementwise.mask_arithmetic import on_masks
from shoal.stdlib.algorithms.elementwise.ufuncs import apply
from shoal.stdlib.core.broadcast_map import as_operand, flattened, map_elements
from shoal.stdlib.core.creation import asarray
from shoal.stdlib.core.operations import ON_THE_HOST, Operation, operation_of
from shoal.stdlib.core.python_numbers import comparable, is_literal_sequence, meeting

_OPERANDS = (Array, int, float, complex, np.generic, np.ndarray, LazyArray, list, tuple)
_fast_path_types: dict[tuple[object, ...], ValueType] = {}  # result types, by the key that `_fast_path_key` gives


class NumberOverflowError(CompileError, OverflowError):
    """A kernel would raise the first of these, and NumPy the second."""


class OperandError(CompileError, TypeError):
    """The elements don't support the operation. A kernel would raise the first of these, and NumPy the second."""


def _square(value: float) -> float:
    return value**2


def operate(function: Callable[..., object], *operands: object, out: object = None, name: str = "") -> Any:
    """Applies an operator or ufunc to each element, or gives `NotImplemented` if an operand is not data.

    Result types are cached by `function`, so it must capture nothing. Errors call it `name`, if that is given.
    """
    name, operation = name or function.__name__, operation_of(function)
    if operation.is_logical_on_masks:
        function = on_masks(function, operands, out)
    if len(operands) == 2:
        left, right = operands
        if type(right) is int:
            if function is operator.pow and right == 2:
                function, operands = _square, (left,)
            elif operation.int_must_fit:
                require_fit(right, left)
        elif type(left) is int and operation.int_must_fit:
            require_fit(left, right)
        elif type(left) is int and operation.is_shift:
            operands = (meeting(left, right), right)
    model, key = _fast_path_key(function, operands, out)
    try:
        if model is not None and (element := _fast_path_types.get(key)):
            return _launch_fast_path(function, operands, out, model, element)
        if not all(isinstance(x, _OPERANDS) or is_foreign(x) or type_of_host(x) for x in operands):
            return NotImplemented
        result = apply(function, _with_all_digits(operation, operands, out), out)
    except NegativePowerError as error:
        raise NegativePowerError(error.message, None, error.hint) from None  # its position is in Shoal's own code
    except CompileError as error:
        subject = f"{name} of {' and '.join(map(_described, operands))}"
        raise OperandError(f"{subject}: {error.message}", None, error.hint) from None
    if model is not None and type(result) is Array:
        _fast_path_types[key] = result._layout.element
    return result


def _with_all_digits(operation: Operation, operands: Sequence[object], out: object) -> Sequence[object]:
    """Widens Python's data where the computation has a 64-bit type that no operand has."""
    is_division = operation.function is operator.truediv
    if (operation.is_comparison or is_division) and any(map(is_literal_sequence, operands)):
        left, right = (list(operand) if isinstance(operand, tuple) else operand for operand in operands)
        if not is_division or scalars_in(operands) != {U32}:
            return comparable(left, right)
    if out is not None and F64 in scalars_in([out]) and not any(scalar.is_float for scalar in scalars_in(operands)):
        return [np.float64(operand) if type(operand) is float else operand for operand in operands]
    return operands


def _fast_path_key(
    function: object, operands: Sequence[object], out: object
) -> tuple[Array | None, tuple[object, ...]]:
    """The fast path is for Python numbers and contiguous arrays of one shape, written to a new array or in place.

    This gives the first array, or None if the path doesn't apply; and all that decides the result's type.
    """
    model, key = None, [function, out is None]
    for operand in operands:
        if type(operand) is Array:
            if model is None:
                model = operand
                key.append(operand._storage.device._target.features)
            is_aliased = out is not None and operand is not out and operand._storage is model._storage
            if operand._array_type.layout != "contiguous" or operand._layout.shape != model._layout.shape or is_aliased:
                return None, ()
            key.append(operand._layout.element)
        elif (kind := type(operand)) is int or kind is float or kind is bool or kind is complex:
            key.append(kind)
        else:
            return None, ()
    return model if out is None or out is model else None, tuple(key)


def _launch_fast_path(
    function: object, operands: Sequence[object], out: object, model: Array, element: ValueType
) -> Array:
    layout = model._layout
    result = allocate(model._storage.device, contiguous(element, layout.shape)) if out is None else model
    if len(layout.shape) == 1:
        map_elements[layout.size](function, result, *map(as_operand, operands))
    else:
        inputs = [flattened(operand) if type(operand) is Array else as_operand(operand) for operand in operands]
        map_elements[layout.size](function, flattened(result), *inputs)
    return result


def call_ufunc(ufunc: np.ufunc, inputs: Sequence[object], named: dict[str, Any]) -> object:
    """An elementwise ufunc's call, as `__array_ufunc__` is given it."""
    out, dtype = named.pop("out", None), named.pop("dtype", None)
    if not find_builtin(ufunc):
        raise _unknown(ufunc.__name__)
    if named:
        raise TypeError(f"on an Array, {ufunc.__name__} works by element, and takes no keywords but out and dtype")
    function = operation_of(ufunc).function
    if dtype is not None:
        element = requested_type(dtype, *inputs)
        # As in NumPy, `dtype` is the result's type, which for a predicate says nothing of its operands.
        if not (element is BOOL and all(signature.endswith(("?", "O")) for signature in ufunc.types)):
            device = common_device(devices_in([*inputs, out]))
            inputs = [asarray(value, element, device=device) for value in inputs]
        if element is BOOL and ufunc is np.add:
            function = operator.or_
    return operate(function, *inputs, out=out[0] if out and len(out) == 1 else out, name=ufunc.__name__)


def _unknown(name: str) -> OperandError:
    """For a ufunc that kernels lack. It may be another library's, and have an equivalent in `math`."""
    hint = ON_THE_HOST
    if find_builtin(getattr(math, name, None)):
        hint = f"shoal.elementwise(math.{name})(a) computes it on the device; or {hint}"
    return OperandError(f"Shoal has no implementation of the ufunc {name}", None, hint)


def require_fit(number: object, array: object) -> None:
    """Refuses a Python int that is beyond the range of an integer array's type, as NumPy 2 does."""
    if type(number) is int and isinstance(array, Array) and isinstance(element := array._layout.element, Scalar):
        element = I32 if element.kind == "b" else element
        if element.is_int and not element.lowest <= number <= element.highest:
            raise NumberOverflowError(f"{number} doesn't fit in {element}", None, "widen the array with astype first")


def _described(operand: object) -> str:
    return f"an array of {operand._layout.element}" if isinstance(operand, Array) else type(operand).__name__
