"""NumPy 2's type promotion (NEP 50) and default types, and host data stored with those types.

NumPy itself decides each type. The one change is that where it would bring in double precision unasked, and the
default float is `f32`, single precision takes its place. That is so on a device without `"f64"`, and in a NumPy
function that is called on a plain `Array`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shoal.dsl.scalars import kind_of
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import dtype_of, element_type
from shoal.runtime.device.api import Device, DeviceLike
from shoal.runtime.device.api import device as find_device
from shoal.runtime.device.error_ownership import any_on_device
from shoal.runtime.device.hooks import is_capturing
from shoal.stdlib.core import creation
from shoal.stdlib.core.hints import DTypeLike
from shoal.stdlib.core.user_warnings import warn
from shoal.stdlib.core.views import View

DType: TypeAlias = np.dtype[Any]

BOOL, INT32, INT64, UINT64 = np.dtype(np.bool_), np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.uint64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
PYTHON_NUMBERS = (bool, int, float, complex)
_SEQUENCES = (list, tuple)
_HOST_DATA = "text, dates and objects are for NumPy itself, on the host"
SINGLE: dict[object, DType] = {FLOAT64: FLOAT32, np.dtype(np.complex128): np.dtype(np.complex64)}


class NotDataError(TypeError):
    """Text or None, where there should be an array or a number."""


class Defaults(NamedTuple):
    """The types that a function uses where its arguments don't say. These are NumPy's."""

    is_double: bool = True  # on devices that have `"f64"`
    integer: DType = INT64
    indices: DType = INT64  # and counts


defaults: ContextVar[Defaults] = ContextVar("shoal_numpy_defaults", default=Defaults())  # noqa: B039 (it is immutable)
_warned: set[Device] = set()


def has_double_default(device: Device) -> bool:
    return "f64" in device._target.features and defaults.get().is_double


def narrowed(dtype: DType, device: DeviceLike = None) -> DType:
    """A type that NumPy chose and the user didn't, in single precision if that is the default."""
    if dtype not in SINGLE or has_double_default(found := find_device(device)):
        return dtype
    if defaults.get().is_double and found not in _warned:
        _warned.add(found)
        warn(f"{found} has no f64, so shoal.numpy's default float is float32 there, where NumPy's is float64")
    return SINGLE[dtype]


def default_float(device: DeviceLike = None) -> DType:
    return narrowed(FLOAT64, device)


def default_int() -> DType:
    return defaults.get().integer


def index_type() -> DType:
    return defaults.get().indices


def as_dtype(dtype: DTypeLike | None, device: DeviceLike = None) -> DType:
    """The type that a `dtype` argument names. Python's types and None stand for the defaults."""
    if dtype is None or dtype is float or dtype is complex:
        return narrowed(np.dtype(dtype), device)
    if dtype is int:
        return default_int()
    return dtype_of(element_type(np.dtype(dtype) if isinstance(dtype, str) else dtype))


def inexact_type(*arrays_and_dtypes: object) -> DType:
    """The type of a mean: the common type if that is a float or a complex number, and else the default float."""
    common = result_type(*arrays_and_dtypes)
    return common if kind_of(common) in "fc" else default_float(device_of(arrays_and_dtypes))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """As `numpy.result_type`, for arrays of any kind, types and Python's numbers."""
    given = [x if type(x) in PYTHON_NUMBERS else _dtype_behind(x) for x in arrays_and_dtypes]
    if given and isinstance(given[0], np.dtype) and all(x is given[0] for x in given):
        return given[0]
    common = np.result_type(*given)
    if common in SINGLE and not any(x in SINGLE for x in given):
        return narrowed(common, device_of(arrays_and_dtypes))
    return common


def _dtype_behind(x: Any) -> DType:
    if isinstance(x, np.dtype):
        return x
    return np.dtype(x.dtype) if isinstance(x, Array | View | np.ndarray | np.generic) else as_dtype(x)


def device_of(values: Iterable[Any]) -> Device | None:
    """The device of the first array among the values, or in their lists and tuples."""
    for value in values:
        if isinstance(value, Array):
            return value._storage.device
        if isinstance(value, View) and (found := value.device):
            return found
        if isinstance(value, _SEQUENCES) and not _is_all_numbers(value) and (found := device_of(value)):
            return found
    return None


def _is_all_numbers(items: Sequence[object]) -> bool:
    """Whether a list holds only Python's numbers, going by its ends, so that a long one costs nothing."""
    return not items or (type(items[0]) in PYTHON_NUMBERS and type(items[-1]) in PYTHON_NUMBERS)


def stored(data: Any, dtype: DTypeLike | None = None, device: DeviceLike = None) -> Array:
    """Any data as a plain `Array`, with the type that NumPy would give it. An array that suits is not copied."""
    if isinstance(data, Array):
        array = data._plain if device is None else data._plain.to(device)
        return array if dtype is None else cast(array, as_dtype(dtype, array.device))
    if data is None or isinstance(data, str):
        raise NotDataError(f"shoal.numpy takes arrays and numbers, not {type(data).__name__}: {_HOST_DATA}")
    is_sequence = isinstance(data, list | tuple)
    if is_sequence and any_on_device(data):
        return _from_nested_arrays(data, dtype, find_device(device or device_of(data) or _nested_device(data)))
    wanted = None if dtype is None else as_dtype(dtype, device)
    if is_sequence or type(data) in PYTHON_NUMBERS or isinstance(data, range):
        data = np.array(data, wanted)
        if wanted is None and data.dtype == INT64 != default_int() and (data.astype(INT32) == data).all():
            wanted = INT32
        elif data.dtype.kind == "O" and all(type(item) is int for item in data.flat):
            raise OverflowError("a Python int is too large for any of the integer types")
    if wanted is None and isinstance(data, np.ndarray) and data.dtype.kind in "OSUTMm":
        raise NotDataError(f"shoal.numpy takes numbers, not {data.dtype}: {_HOST_DATA}")
    if wanted is None and isinstance(data, np.ndarray | np.generic) and data.dtype in SINGLE:
        wanted = narrowed(data.dtype, device)
    if is_capturing() and isinstance(data, np.ndarray | np.generic) and not data.ndim:  # a fill needs no upload
        return creation.full((), np.asarray(data)[()], data.dtype if wanted is None else wanted, device=device)
    array = creation.asarray(data, wanted, device=device)
    if wanted is None and not isinstance(data, View) and (single := narrowed(array.dtype, array.device)) != array.dtype:
        return creation.asarray(data, single, device=device)  # a data frame or a tensor, whose type is only now known
    return array


def cast(array: Array, dtype: DType) -> Array:
    """The array itself if it has that type. As in NumPy, a complex number gives its real part."""
    own = array.dtype
    if own == dtype:
        return array
    if own.kind == "c" and dtype.kind not in "cb":
        warn("casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning)
        return cast(array.real, dtype)
    return array.astype(dtype)


def _nested_device(data: Any) -> Device | None:
    found = (_nested_device(item) if isinstance(item, list | tuple) else device_of([item]) for item in data)
    return next(filter(None, found), None)


def _from_nested_arrays(items: Iterable[object], dtype: DTypeLike | None, device: Device) -> Array:
    """A list that holds arrays, stacked on the device."""
    rows = [stored(item, dtype, device) for item in items]
    if len(shapes := dict.fromkeys(row.shape for row in rows)) > 1:
        raise ValueError(f"the items of a sequence must have one shape, not {' and '.join(map(str, shapes))}")
    result = creation.empty((len(rows), *rows[0].shape), result_type(*rows), device=device)
    for k, row in enumerate(rows):
        result[k, ...] = row
    return result
