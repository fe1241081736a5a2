"""The table of NumPy's functions, and what their implementations share.

A function is written once, as NumPy code over `ndarray`s:

    @implements("ptp")
    def ptp(a: ArrayLike, axis: Axes = None, out: Out = None) -> ndarray:
        x = asarray(a)
        return into(out, x.max(axis) - x.min(axis))

That is `shoal.numpy.ptp`, and it answers `numpy.ptp` for both kinds of array. While it runs, the default device is that
of its arrays. It takes default types from `promotion`, which has those of the kernel language for a plain `Array`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from shoal.dsl.scalars import kind_of
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import DeviceLike
from shoal.runtime.device.api import device as find_device
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.elementwise.array_operators import operate
from shoal.stdlib.core.composite_calls import composite_call
from shoal.stdlib.core.hints import Axes, DTypeLike, NumPyArray
from shoal.stdlib.numpy.ndarray import ndarray, store, wrap
from shoal.stdlib.numpy.promotion import (
    PYTHON_NUMBERS,
    as_dtype,
    defaults,
    device_of,
    index_type,
    inexact_type,
    result_type,
    stored,
)
from shoal.stdlib.numpy.ufunc_loops import typed_scalar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
Out: TypeAlias = Array | NumPyArray | None

FUNCTIONS: dict[str, Callable[..., Any]] = {}  # by their names under `numpy`, such as "pad" and "linalg.norm"


def implements(*names: str) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Enters a function in the table under these names. It becomes one library call, on the device of its arrays."""

    def register(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        call = cached_on_own_device(function)
        call.__name__ = names[0].rpartition(".")[2]
        call.__doc__ = function.__doc__ or f"As `numpy.{names[0]}`, on the device."
        FUNCTIONS.update(dict.fromkeys(names, call))
        return call

    return register


def on_own_device(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes the function one library call, in which the default device is that of its arrays."""
    return library_call(_in_device_scope(function), takes_subclasses=True)


def cached_on_own_device(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`on_own_device` for a function that has no state, so that a repeated call can be replayed."""
    return library_call(composite_call(_in_device_scope(function), defaults.get), takes_subclasses=True)


def _in_device_scope(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(function)
    def call(*args: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        if (device := device_of(args) or (device_of(named.values()) if named else None)) is None:
            return function(*args, **named)
        with device:
            return function(*args, **named)

    return call


def asarray(
    a: object,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
) -> ndarray:
    """The data as an operand: always on a device, and copied only if need be. `creation` has the public one."""
    if type(a) is ndarray and dtype is None and order is None and device is None and not copy:
        return a
    if copy is False and not (
        isinstance(a, Array)
        and (dtype is None or as_dtype(dtype, a.device) == a.dtype)
        and (device is None or find_device(device) is a.device)
    ):
        raise ValueError("copy=False, but this data has to be copied: it has another type, or isn't on the device")
    array = stored(a, dtype, device)
    is_shared = isinstance(a, Array) and (array is a._plain or a.dtype.kind == "c" != array.dtype.kind)
    result = a if type(a) is ndarray and array is a._array else wrap(array)
    if (copy and is_shared) or (order in ("C", "F") and not result.flags[order]):
        return wrap(result.copy(order or "C")._array)
    return result


def plain(data: object, dtype: DTypeLike | None = None) -> Array:
    """The data as the library and its kernels take it. `wrap` is the way back."""
    return stored(data, dtype)


def promoted(*values: object) -> list[ndarray]:
    """The values as arrays of their common type. Python's numbers are weak."""
    operands = [value if type(value) in PYTHON_NUMBERS else asarray(value) for value in values]
    common = result_type(*operands)
    return [asarray(operand, common) for operand in operands]


def promoted_operands(*values: object) -> list[Any]:
    """As `promoted`, for `mapped`: Python's numbers become NumPy scalars, and so need no upload."""
    operands = [value if type(value) in PYTHON_NUMBERS else asarray(value) for value in values]
    if any(isinstance(x, ndarray) and kind_of(x.dtype) == "V" for x in operands):
        return operands  # vectors and structs meet numbers by the kernel language's rules
    common = result_type(*operands)
    return [asarray(x, common) if isinstance(x, ndarray) else typed_scalar(x, common) for x in operands]


def inexact(data: object) -> ndarray:
    """The data as floats or complex numbers: integers and booleans become the default float."""
    array = asarray(data)
    return asarray(array, inexact_type(array))


def mapped(function: Callable[..., object], *operands: object) -> ndarray:
    """Kernel code at each position of arrays and numbers, fused as an operator is. It may capture nothing."""
    given = [operand._plain if isinstance(operand, Array) else operand for operand in operands]
    if not any(isinstance(operand, Array) for operand in given):
        given[0] = stored(given[0])
    return wrap(operate(function, *given), True)


def scalar(array: Array) -> ndarray:
    """An array as a function's result, which stands for a NumPy scalar if it has no axes."""
    return wrap(array._plain, True)


def into(out: Any, result: ndarray, casting: str = "same_kind") -> ndarray:
    """The result; or if there is an `out`, that, holding it."""
    if out is None:
        return result
    if np.shape(out) != result.shape:
        raise ValueError(f"out has shape {np.shape(out)}, but the result has {result.shape}")
    store(out, result, casting=casting)
    return out  # type: ignore[no-any-return]


def as_indices(found: Array) -> ndarray:
    """The library's `i32` indices or counts, in the type that NumPy's have."""
    return scalar(stored(found, index_type()))


def host_number(value: Any) -> Any:
    """A Python number, for one that decides a shape. An array's is read back."""
    return value.item() if isinstance(value, Array | np.ndarray | np.generic) else value


def axes_of(x: Array, axis: Axes) -> tuple[int, ...]:
    """The axes that an `axis` argument names, counted from the front."""
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def flat_or_along(a: object, axis: int | None) -> tuple[ndarray, int]:
    """The array and the axis, counted from the front; or with no axis, the flattened array and 0."""
    x = asarray(a)
    x = x.reshape(-1) if axis is None or not x.ndim else x
    return x, normalize_axis_index(axis or 0, x.ndim)


def slice_along(x: ndarray, axis: int, part: slice) -> ndarray:
    return x[(*[slice(None)] * axis, part)]


def reduced(function: Callable[..., Array], a: object, axis: Axes, keepdims: bool, **options: Any) -> ndarray:
    """One of the library's reductions, with its result left on the device."""
    x = stored(a)
    axes = axes_of(x, axis) if x.ndim or axis not in (0, -1) else ()
    if (mask := options.pop("where", True)) is not True:
        options["where"] = stored(mask)
    if (initial := options.pop("initial", None)) is not None:
        options["initial"] = host_number(initial)
    along = None if len(axes) == x.ndim else axes[0] if len(axes) == 1 else axes
    result = function(x if x.ndim else x.reshape(1), along, keepdims=True, **options)
    if not (keepdims and x.ndim):
        result = result.reshape(tuple([size for k, size in enumerate(x.shape) if k not in axes]))
    return wrap(result, True)
