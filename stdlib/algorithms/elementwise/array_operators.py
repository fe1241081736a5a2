"""Operators and NumPy's ufuncs on arrays. Each is the kernel language's own, applied to every element."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.builtins import mathematics  # noqa: F401 (it registers the ufuncs that kernels know)
from shoal.dsl.builtins.registry import find_builtin
from shoal.dsl.diagnostics import CompileError, NegativePowerError
from shoal.dsl.scalars import BOOL, F64, I32, U32, Scalar
from shoal.dsl.types import type_of_host
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import requested_type, scalars_in
from shoal.runtime.array.interop.foreign_arrays import is_foreign
from shoal.runtime.array.upcalls import upcalls
from shoal.runtime.device.error_ownership import current, library_call
from shoal.runtime.device.pytorch import DYNAMO
from shoal.runtime.jit.specializations import common_device, devices_in
from shoal.stdlib.algorithms.elementwise.mask_arithmetic import ON_MASKS, is_mask, on_masks
from shoal.stdlib.algorithms.elementwise.ufuncs import apply
from shoal.stdlib.core.creation import asarray
from shoal.stdlib.core.deferred_views import DeferredView, fuse_views
from shoal.stdlib.core.fusion import ElementFunction, fuse
from shoal.stdlib.core.operands import finish_reading_operands
from shoal.stdlib.core.operations import ON_THE_HOST, OPERATIONS, Operation, operation_of
from shoal.stdlib.core.python_numbers import comparable, is_literal_sequence, meeting
from shoal.stdlib.core.views import View, element_of

_KEYWORDS = {"out", "dtype"}
_OPERANDS = (Array, int, float, complex, np.generic, np.ndarray, LazyArray, list, tuple)


class NumberOverflowError(CompileError, OverflowError):
    """A kernel would raise the first of these, and NumPy the second."""


class OperandError(CompileError, TypeError):
    """The elements don't support the operation. A kernel would raise the first of these, and NumPy the second."""


def _power_of(exponent: float) -> ElementFunction:
    return lambda value: value**exponent


# A kernel multiplies for these exponents if it knows them, so each has its own function, whose bits never vary.
_POWERS: dict[tuple[type, object], ElementFunction] = {
    (kind, n): _power_of(kind(n)) for kind in (int, float) for n in range(5)
}


def operate(function: ElementFunction, *operands: object, out: object = None, name: str = "") -> Any:
    """Applies an operator or ufunc to each element, or gives `NotImplemented` if an operand is not data.

    The result may be deferred, so `function` must capture nothing. Errors call it `name`, if that is given.
    """
    if DYNAMO in sys.modules and not current.caller.is_in_call:
        return _operate_untraced(function, *operands, out=out, name=name)
    if function is operator.pow and type(exponent := operands[1]) in (int, float):
        if power := _POWERS.get((type(exponent), exponent)):
            function, operands, name = power, operands[:1], name or "pow"
        elif type(exponent) is int and exponent < 0 and _holds_ints(operands[0]):
            return _operate_now(function, operands, out, name)  # which raises
    result = fuse(function, operands, out, None, _fusable) if out is None or isinstance(out, Array) else None
    if result is None and out is None and any(map(_is_lazy, operands)) and (chosen := _fusable(function, operands)):
        result = fuse_views(chosen, operands)
    return _operate_now(function, operands, out, name) if result is None else result


_operate_untraced = library_call(operate)  # which comes back, out of the sight of `torch.compile`


def _fusable(function: ElementFunction, operands: Sequence[object]) -> ElementFunction | None:
    """What the function means for such operands, or None if it can fail on the device, warns or widens a number."""
    operation = operation_of(function)
    if operation.is_logical_on_masks and all(map(is_mask, operands)):
        return ON_MASKS.get(function)
    if operation.is_shift and type(operands[0]) is int:
        return None
    if function is operator.pow and type(operands[1]) not in (int, float) and all(map(_holds_ints, operands)):
        return None
    return function


def _is_lazy(operand: object) -> bool:
    return (
        isinstance(operand._storage.computation, DeferredView)
        if isinstance(operand, Array)
        else isinstance(operand, View)
    )


def _holds_ints(operand: object) -> bool:
    return type(operand) not in (float, complex) and not any(scalar.is_float for scalar in scalars_in([operand]))


def _operate_now(function: ElementFunction, operands: Sequence[object], out: object, name: str) -> Any:
    name, operation = name or function.__name__, operation_of(function)
    if operation.is_logical_on_masks:
        function = on_masks(function, operands, out)
    if len(operands) == 2:
        left, right = operands
        if operation.int_must_fit:
            require_fit(right, left)
            require_fit(left, right)
        elif type(left) is int and type(right) is not int and operation.is_shift:
            operands = (meeting(left, right), right)
    if not all(isinstance(x, _OPERANDS) or is_foreign(x) or type_of_host(x) for x in operands):
        return NotImplemented
    try:
        result = apply(function, _with_all_digits(operation, operands, out), out)
    except NegativePowerError as error:
        raise NegativePowerError(error.message, None, error.hint) from None  # its position is in Shoal's own code
    except CompileError as error:
        subject = f"{name} of {' and '.join(map(_described, operands))}"
        raise OperandError(f"{subject}: {error.message}", None, error.hint) from None
    finish_reading_operands(*operands)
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


def array_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[object, ...], named: dict[str, Any]) -> object:
    """Answers `__array_ufunc__`: a plain call that kernels know is an operator, and `numpy/` has the rest."""
    if method != "__call__" or ufunc.signature or not find_builtin(ufunc) or (named and named.keys() - _KEYWORDS):
        return upcalls.numpy_ufunc(ufunc, method, inputs, named)
    function = OPERATIONS[ufunc].function if ufunc in OPERATIONS else ufunc
    if not named:
        return operate(function, *inputs, name=ufunc.__name__)
    out, dtype = named.get("out"), named.get("dtype")
    if dtype is not None:
        device = common_device(devices_in([*inputs, out]))
        element = requested_type(dtype, *inputs, device=device)
        # As in NumPy, `dtype` is the result's type, which for a predicate says nothing of its operands.
        if not (element is BOOL and all(signature.endswith(("?", "O")) for signature in ufunc.types)):
            inputs = tuple([asarray(value, element, device=device) for value in inputs])
        if element is BOOL and ufunc is np.add:
            function = operator.or_
    return operate(function, *inputs, out=out[0] if out and len(out) == 1 else out, name=ufunc.__name__)


def unknown_ufunc(name: str) -> OperandError:
    """For a ufunc that kernels lack. It may be another library's, and have an equivalent in `math`."""
    hint = ON_THE_HOST
    if find_builtin(getattr(math, name, None)):
        hint = f"shoal.elementwise(math.{name})(a) computes it on the device; or {hint}"
    return OperandError(f"Shoal has no implementation of the ufunc {name}", None, hint)


def require_fit(number: object, array: object) -> None:
    """Refuses a Python int that is beyond the range of an integer array's type, as NumPy 2 does."""
    if type(number) is int and isinstance(array, Array | View) and isinstance(element := element_of(array), Scalar):
        element = I32 if element.kind == "b" else element
        if element.is_int and not element.lowest <= number <= element.highest:
            raise NumberOverflowError(f"{number} doesn't fit in {element}", None, "widen the array with astype first")


def _described(operand: object) -> str:
    return f"an array of {element_of(operand)}" if isinstance(operand, Array | View) else type(operand).__name__
