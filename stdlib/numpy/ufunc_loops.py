"""A ufunc's call under NumPy's rules: NumPy picks the loop, the operands are cast for it, and an operator runs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shoal.dsl.builtins import mathematics  # noqa: F401 (it registers the ufuncs that kernels know)
from shoal.dsl.builtins.registry import find_builtin
from shoal.dsl.scalars import kind_of
from shoal.dsl.types import TYPED_NUMBERS, ValueType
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
    Defaults,
    DType,
    cast,
    default_int,
    defaults,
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
    operands: list[Any] = [
        x._plain if isinstance(x, Array) else x if type(x) in _WEAK else _from_host(x, device) for x in inputs
    ]
    types: list[type | ValueType] = [x._layout.element if isinstance(x, Array) else type(x) for x in operands]
    function, conversions, outputs = _plan(ufunc, dtype, casting, device, defaults.get(), *types)
    if ufunc is np.power and type(exponent := operands[1]) in (int, float) and outputs:
        if exponent in _POWERS and kind_of(outputs[0]) in "fc":
            return evaluate(_POWERS[exponent], operands[:1], outputs[0], casting, out)
        if type(exponent) is int and (outputs[0].kind in "iu" or exponent in (3, 4)):
            typed_scalar(exponent, outputs[0])  # which checks that it fits
            conversions = [each for each in conversions if each[0] == 0]  # a known exponent is a few multiplications
    for k, wanted in conversions:
        operands[k] = cast(operands[k], wanted) if isinstance(operands[k], Array) else typed_scalar(operands[k], wanted)
    if Array not in map(type, operands):
        operands[0] = stored(operands[0], device=device)
    if out is not None and (not outputs or outputs == (out.dtype,)):
        return operate(function, *operands, out=out, name=ufunc.__name__)
    result = operate(function, *operands, name=ufunc.__name__)
    if not outputs:
        return result
    return tuple(map(cast, result, outputs)) if type(result) is tuple else cast(result, outputs[0])


@functools.lru_cache(4096)
def _plan(
    ufunc: np.ufunc, dtype: DType | None, casting: str, device: Device, rules: Defaults, *types: Any
) -> tuple[Callable[..., object], list[tuple[int, DType]], tuple[DType, ...]]:
    """The function of elements, the operands to convert, and the results' types. `rules` is only part of the key."""
    kinds = tuple(each if each in _WEAK else np.dtype(each) if isinstance(each, type) else each.dtype for each in types)
    if any(not isinstance(kind, type) and kind_of(kind) == "V" for kind in kinds):
        return operation_of(ufunc).function, [], ()  # vectors and structs follow the kernel language
    loop = resolve(ufunc, kinds, dtype, casting, device)
    pairs = [] if _is_compared_exactly(loop, kinds) else enumerate(loop.inputs)
    return loop.function, [(k, wanted) for k, wanted in pairs if types[k] in _WEAK or kinds[k] != wanted], loop.outputs


def typed_scalar(number: Any, dtype: DType) -> Any:
    """As in NumPy, an int that doesn't fit raises `OverflowError`, and a float becomes infinite."""
    if kind_of(dtype) in "fc" and not abs(number) <= _LARGEST_HALF:
        with np.errstate(over="ignore"):
            return dtype.type(number)
    try:
        return dtype.type(number)
    except OverflowError:
        message = f"{number} doesn't fit in {element_type(dtype)}"
        raise NumberOverflowError(message, None, "widen the array with astype first") from None


def _from_host(data: Any, device: Device) -> Any:
    """Numbers stay on the host, to be a kernel's parameters."""
    if type(data) is np.ndarray and not data.ndim:
        data = data[()]
    if isinstance(data, bool | np.bool_):
        return np.bool_(data)
    if isinstance(data, TYPED_NUMBERS):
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
    # `long long` becomes `int64`.
    types = tuple(integer if each.kind == "O" else each if each.kind == "V" else np.dtype(each.str) for each in types)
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
