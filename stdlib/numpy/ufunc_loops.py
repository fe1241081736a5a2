"""A ufunc's call under NumPy's rules: NumPy picks the loop, the operands are cast for it, and an operator runs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shoal.dsl.builtins import mathematics  # noqa: F401 (it registers the ufuncs that kernels know)
from shoal.dsl.builtins.registry import find_builtin
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import element_type
from shoal.runtime.device.api import Device
from shoal.runtime.device.api import device as find_device
from shoal.stdlib.algorithms.elementwise.array_operators import NumberOverflowError, operate
from shoal.stdlib.core.broadcast_map import unchanged
from shoal.stdlib.core.operations import operation_of
from shoal.stdlib.numpy.element_functions import ELEMENT_FUNCTIONS, integer_reciprocal
from shoal.stdlib.numpy.promotion import (
    BOOL,
    SINGLE,
    DType,
    cast,
    default_int,
    device_of,
    has_double_default,
    narrowed,
    stored,
)

_LARGEST_HALF = 65504  # up to which no float type overflows
_WEAK = (int, float, complex)
_ON_MASKS: dict[np.ufunc, Callable[..., object]] = {
    np.add: operator.or_,
    np.multiply: operator.and_,
    np.absolute: unchanged,
}
_POWERS: dict[float, np.ufunc] = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal, 1: np.positive}


class Loop(NamedTuple):
    function: Callable[..., object]  # of elements
    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]
    is_comparison: bool


def is_known(ufunc: np.ufunc) -> bool:
    return ufunc in ELEMENT_FUNCTIONS or ufunc is np.conjugate or find_builtin(ufunc) is not None


def evaluate(
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    dtype: DType | None = None,
    casting: str = "same_kind",
    out: Array | None = None,
) -> Any:
    """The result as a plain `Array`, or a tuple of them. It is `out` if that has the result's type, and else new."""
    device = device_of(inputs) or (find_device() if out is None else out.device)
    operands = [x._plain if isinstance(x, Array) else _host_operand(x, device) for x in inputs]
    kinds = tuple([type(x) if type(x) in _WEAK else x.dtype for x in operands])
    loop = resolve(ufunc, kinds, dtype, casting, device)
    if ufunc is np.power and type(inputs[1]) in _WEAK and loop.outputs[0].kind in "fc" and operands[1] in _POWERS:
        return evaluate(_POWERS[operands[1]], operands[:1], loop.outputs[0], casting, out)
    has_array = False
    for k, wanted in enumerate(loop.inputs):
        if isinstance(operand := operands[k], Array):
            has_array = True
            if kinds[k] != wanted and not _is_compared_exactly(loop, kinds):
                operands[k] = cast(operand, wanted)
        elif not _is_compared_exactly(loop, kinds):
            operands[k] = typed_scalar(operand, wanted)
    if not has_array:
        operands[0] = stored(operands[0], device=device)
    if out is not None and loop.outputs == (out.dtype,):
        return operate(loop.function, *operands, out=out, name=ufunc.__name__)
    result = operate(loop.function, *operands, name=ufunc.__name__)
    return tuple(map(cast, result, loop.outputs)) if isinstance(result, tuple) else cast(result, loop.outputs[0])


def typed_scalar(number: Any, dtype: DType) -> Any:
    """As in NumPy, an int that doesn't fit raises `OverflowError`, and a float becomes infinite."""
    if dtype.kind in "fc" and not abs(number) <= _LARGEST_HALF:
        with np.errstate(over="ignore"):
            return dtype.type(number)
    try:
        return dtype.type(number)
    except OverflowError:
        message = f"{number} doesn't fit in {element_type(dtype)}"
        raise NumberOverflowError(message, None, "widen the array with astype first") from None


def _host_operand(data: Any, device: Device) -> Any:
    """Numbers stay on the host, to be a kernel's parameters."""
    if type(data) in _WEAK:
        return data
    if isinstance(data, bool | np.bool_):
        return np.bool_(data)
    if isinstance(data, np.number):
        return data if data.dtype not in SINGLE else typed_scalar(data, narrowed(data.dtype, device))
    return stored(data, device=device)


def _is_compared_exactly(loop: Loop, kinds: tuple[Any, ...]) -> bool:
    """Whether integers are compared with a Python number, which kernels do exactly, whatever its range."""
    if not loop.is_comparison:
        return False
    left, right = kinds
    number, other = (left, right) if isinstance(left, type) else (right, left)
    return (number is int or number is float) and isinstance(other, np.dtype) and other.kind in "iu"


def resolve(ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: DType | None, casting: str, device: Device) -> Loop:
    """The loop for operands of these dtypes, or of Python's types `int`, `float` and `complex`."""
    # A dtype equals Python's type of the same name, which is weak where it is not.
    weak = tuple([isinstance(kind, type) for kind in kinds])
    loop, brings_in_double = _numpys_loop(ufunc, kinds, weak, dtype, casting, default_int())
    if not brings_in_double or has_double_default(device) or _is_compared_exactly(loop, kinds):
        return loop
    inputs, outputs = (tuple([narrowed(x, device) for x in types]) for types in (loop.inputs, loop.outputs))
    return loop._replace(inputs=inputs, outputs=outputs)


@functools.lru_cache(4096)
def _numpys_loop(
    ufunc: np.ufunc, kinds: tuple[Any, ...], weak: tuple[bool, ...], dtype: DType | None, casting: Any, integer: DType
) -> tuple[Loop, bool]:
    typed = [kind for kind, is_weak in zip(kinds, weak, strict=True) if not is_weak]
    if all(kind == BOOL for kind in typed):
        kinds = tuple(integer if kind is int else kind for kind in kinds)
    wanted: dict[str, Any] = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    types = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), casting=casting, **wanted)
    types = tuple(integer if each.kind == "O" else np.dtype(each.str) for each in types)  # `long long` is `int64`
    inputs, outputs = types[: ufunc.nin], types[ufunc.nin :]
    loop = Loop(_element_function(ufunc, inputs[0]), inputs, outputs, operation_of(ufunc).is_comparison)
    return loop, any(each in SINGLE for each in types) and not any(each in SINGLE for each in (*typed, dtype))


def _element_function(ufunc: np.ufunc, dtype: DType) -> Callable[..., object]:
    if dtype == BOOL and ufunc in _ON_MASKS:
        return _ON_MASKS[ufunc]
    if ufunc is np.reciprocal and dtype.kind in "iu":
        return integer_reciprocal
    if ufunc is np.conjugate and dtype.kind != "c":
        return unchanged
    return ELEMENT_FUNCTIONS.get(ufunc) or operation_of(ufunc).function
