"""Making arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.scalars import F32, Scalar
from shoal.dsl.types import ValueType, host_scalar, host_value, leaves, type_of_host
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.dtypes import element_type, requested_type, to_host_array
from shoal.runtime.array.layout import as_shape, contiguous
from shoal.runtime.array.transfers import clear, upload, whole_words
from shoal.runtime.device.api import DeviceLike
from shoal.runtime.device.api import device as find_device
from shoal.runtime.device.pytorch import graph_break
from shoal.stdlib.algorithms.elementwise.python_numbers import bound_for


@graph_break
def asarray(data: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """The data on a device. An `Array` that already has this type and device is returned as it is.

    NumPy, DLPack and buffer input keeps its dtype; Python numbers and lists give `i32` or `f32`.
    """
    element = None if dtype is None else requested_type(dtype, data)
    if isinstance(data, LazyArray):
        from shoal.stdlib.algorithms.elementwise.assignment import materialised

        data = bound_for(data, element)
        data = materialised(data, find_device(getattr(data, "device", None) or device))
    if isinstance(data, Array):
        typed = data.astype(element, copy=False) if element else data
        return typed if device is None else typed.to(device)
    target = find_device(device)
    if is_cuda_tensor(data):
        from shoal.runtime.array.interop.dlpack import of_producer
        from shoal.runtime.array.interop.dlpack_import import from_cuda

        return asarray(from_cuda(of_producer(data), target), element)
    if isinstance(data, np.ndarray) and not (element and element.dtype.shape):
        # A broadcast array can be huge and yet take no memory, until it is converted.
        layout = contiguous(element or element_type(data.dtype), data.shape)
        target._require_room(layout.size * layout.element.size)
    host, element = to_host_array(data, element)
    result = allocate(target, contiguous(element, host.shape[: host.ndim - len(element.dtype.shape)]))
    upload(result._storage, 0, host)
    return result


@graph_break
def from_dlpack(data: Any, *, device: DeviceLike = None, copy: bool | None = None) -> Array:
    """Another library's tensor: in the same memory where the device can share it, and else a copy.

    `copy=True` always copies, and `copy=False` raises `BufferError` rather than copy.
    """
    from shoal.runtime.array.interop import dlpack_import, foreign_arrays

    if not hasattr(data, "__dlpack__"):
        raise TypeError(f"{type(data).__name__} has no __dlpack__ method; asarray takes more kinds of data")
    if isinstance(data, Array):
        target = find_device(device or data.device)
        shared = data if target is data.device else None
    else:
        target, tensor = find_device(device), foreign_arrays.as_tensor(data)
        shared = None if copy else dlpack_import.shared_view(tensor, target)
    if shared is not None:
        return shared.copy() if copy else shared
    if copy is False:
        raise BufferError(f"{target} can't share this array's memory: it has to be writable, and where the device is")
    if is_cuda_tensor(data):
        return dlpack_import.from_cuda(tensor, target, copy=True)
    return asarray(data, device=target)


def is_cuda_tensor(data: Any) -> bool:
    if isinstance(data, np.ndarray | Array) or not hasattr(data, "__dlpack_device__"):
        return False
    from shoal.runtime.array.interop.foreign_arrays import is_on_cuda

    return is_on_cuda(data)


def empty(shape: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An array with arbitrary contents."""
    layout = contiguous(F32 if dtype is None else element_type(dtype), as_shape(shape))
    return allocate(find_device(device), layout)


def zeros(shape: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    result = empty(shape, dtype, device=device)
    clear(result._storage, 0, whole_words(result.nbytes))
    return result


def ones(shape: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    element = F32 if dtype is None else element_type(dtype)
    one = host_value(element, (scalar.dtype.type(1) for scalar, _ in leaves(element)))
    return full(shape, one, element, device=device)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An array of one value. With no `dtype`, it has the value's type."""
    from shoal.stdlib.algorithms.elementwise.assignment import assign

    if dtype is None:
        dtype = type_of_host(fill_value) or _type_of_data(fill_value)
    dtype = requested_type(dtype, fill_value)
    result = empty(shape, dtype, device=device or (getattr(fill_value, "_storage", None) and fill_value.device))
    assign(result, fill_value, owns_storage=True)
    return result


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """As NumPy's, but integers give `i32` and floats `f32`. With a `dtype` of a stated width, it has NumPy's bits."""
    from shoal.stdlib.algorithms.elementwise.assignment import count_up

    bounds = [value.item() if isinstance(value, np.generic) else value for value in (start, stop, step)]
    start, stop, step = (0, bounds[0], bounds[2]) if stop is None else bounds
    if not all(isinstance(value, int | float) for value in (start, stop, step)):
        raise TypeError(f"arange takes numbers, not {start!r}, {stop!r} and {step!r}; give the dtype by keyword")
    is_whole = all(isinstance(value, int) for value in (start, stop, step))
    if not step or not (is_whole or math.isfinite((stop - start) / step)):
        raise ValueError(f"arange can't count from {start} to {stop} in steps of {step}")
    element = element_type(dtype if dtype is not None else int if is_whole else float)
    if not isinstance(element, Scalar) or element.kind == "b":
        raise TypeError(f"arange makes integers or floats, not {element}")
    is_ahead = stop > start if step > 0 else stop < start  # then there is a first element, however long the step
    count = max(int(is_ahead), -((start - stop) // step) if is_whole else math.ceil((stop - start) / step))
    step = step if count > 1 else 0
    layout = contiguous(element, (count,))
    if element.is_int:
        start, step = int(start), int(start + step) - int(start)
        for end in (start, start + (count - 1) * step) if count else ():
            host_scalar(end, element)
    result = allocate(find_device(device), layout)
    count_up(result, start, step, as_numpy=dtype is not None and dtype is not float)
    return result


def empty_like(a: Any, dtype: Any = None, *, shape: Any = None, device: DeviceLike = None) -> Array:
    return empty(**_like(a, dtype, shape, device))


def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None, device: DeviceLike = None) -> Array:
    return zeros(**_like(a, dtype, shape, device))


def ones_like(a: Any, dtype: Any = None, *, shape: Any = None, device: DeviceLike = None) -> Array:
    return ones(**_like(a, dtype, shape, device))


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: DeviceLike = None) -> Array:
    dtype = None if dtype is None else requested_type(dtype, a, fill_value)
    return full(fill_value=fill_value, **_like(a, dtype, shape, device))


def _type_of_data(data: Any) -> ValueType:
    return element_type(data.dtype) if isinstance(data, Array | LazyArray) else to_host_array(data, None)[1]  # type: ignore[union-attr]


def _like(a: Any, dtype: Any, shape: Any, device: DeviceLike) -> dict[str, Any]:
    model: Any = a
    if isinstance(a, Array | LazyArray):
        own_shape, own_type, device = model.shape, model.dtype, device or model.device
    elif isinstance(a, np.ndarray):
        own_shape, own_type = a.shape, a.dtype
    else:
        host, own_type = to_host_array(a, None)
        own_shape = host.shape[: host.ndim - len(own_type.dtype.shape)]
    return {
        "shape": own_shape if shape is None else shape,
        "dtype": own_type if dtype is None else requested_type(dtype, own_type),
        "device": device,
    }
