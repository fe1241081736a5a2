"""The functions that make arrays: from other data, of one value, or as an arithmetic sequence."""

from __future__ import annotations

import math
from typing import Any, SupportsFloat

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.language import global_id, opaque
from shoal.dsl.scalars import F32, Scalar
from shoal.dsl.types import (
    Aggregate,
    ValueType,
    host_leaves,
    host_scalar,
    host_value,
    is_number_type,
    type_of_host,
)
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.dtypes import element_type, requested_type, to_host_array
from shoal.runtime.array.interop.dlpack import of_producer
from shoal.runtime.array.interop.dlpack_import import from_cuda, home_of, shared_view
from shoal.runtime.array.interop.foreign_arrays import as_tensor, is_cuda_tensor
from shoal.runtime.array.layout import as_shape, contiguous
from shoal.runtime.array.transfers import clear, upload, whole_words
from shoal.runtime.device.api import DeviceLike
from shoal.runtime.device.api import device as find_device
from shoal.runtime.device.hooks import is_capturing
from shoal.runtime.device.pytorch import graph_break
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.assignment import MAX_UPLOADED_BYTES, assign
from shoal.stdlib.core.broadcast_map import materialised
from shoal.stdlib.core.hints import DTypeLike, Number, ShapeLike
from shoal.stdlib.core.python_numbers import bound_for


@graph_break
def asarray(data: object, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Array:
    """The data on a device. An `Array` that already has this type and device is returned as it is.

    NumPy, DLPack and buffer input keeps its dtype; Python numbers and lists give `i32` or `f32`.
    """
    element = None if dtype is None else requested_type(dtype, data, device=device or _device_of(data))
    if isinstance(data, LazyArray):
        data = bound_for(data, element)
        data = materialised(data, find_device(_device_of(data) or device))
    if isinstance(data, Array):
        typed = data._plain.astype(element, copy=False) if element else data._plain
        typed._storage.evaluate()
        return typed if device is None else typed.to(device)
    if is_cuda_tensor(data):
        tensor = of_producer(data)
        return asarray(from_cuda(tensor, find_device(device or home_of(tensor))), element)
    target = find_device(device)
    if isinstance(data, np.ndarray) and not (element and element.dtype.shape):
        # A broadcast array can be huge and yet take no memory, until it is converted.
        layout = contiguous(element or element_type(data.dtype), data.shape)
        target._require_room(layout.size * layout.element.size)
    host, element = to_host_array(data, element)
    result = allocate(target, contiguous(element, host.shape[: host.ndim - len(element.dtype.shape)]))
    upload(result._storage, 0, host)
    return result


@graph_break
def from_dlpack(data: object, *, device: DeviceLike = None, copy: bool | None = None) -> Array:
    """Another library's tensor: in the same memory where the device can share it, and else a copy.

    `copy=True` always copies, and `copy=False` raises `BufferError` rather than copy.
    """
    if not hasattr(data, "__dlpack__"):
        raise TypeError(f"{type(data).__name__} has no __dlpack__ method; asarray takes more kinds of data")
    if isinstance(data, Array):
        target = find_device(device or data.device)
        shared = data if target is data.device else None
    else:
        tensor = as_tensor(data)
        target = find_device(device or home_of(tensor))
        shared = None if copy else shared_view(tensor, target)
    if shared is not None:
        return shared.copy() if copy else shared
    if copy is False:
        raise BufferError(f"{target} can't share this array's memory: it has to be writable, and where the device is")
    if is_cuda_tensor(data):
        return from_cuda(tensor, target, copy=True)
    return asarray(data, device=target)


def empty(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Array:
    """An array with arbitrary contents."""
    layout = contiguous(F32 if dtype is None else element_type(dtype), as_shape(shape))
    return allocate(find_device(device), layout)


def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Array:
    result = empty(shape, dtype, device=device)
    clear(result._storage, 0, whole_words(result.nbytes))
    return result


def _one(element: ValueType) -> object:
    """The value whose numbers are all 1."""
    if is_number_type(element):
        return element.dtype.type(1)
    assert isinstance(element, Aggregate)
    return host_value(element, iter([leaf for item in element.items for leaf in host_leaves(_one(item), item)]))


def ones(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Array:
    element = F32 if dtype is None else element_type(dtype)
    return full(shape, _one(element), element, device=device)


def full(shape: ShapeLike, fill_value: object, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Array:
    """An array of one value. With no `dtype`, it has the value's type."""
    if dtype is None:
        dtype = type_of_host(fill_value) or _type_of_data(fill_value)
    device = device or _device_of(fill_value)
    result = empty(shape, requested_type(dtype, fill_value, device=device), device=device)
    assign(result, fill_value, owns_storage=True)
    return result


def arange(
    start: SupportsFloat,
    stop: SupportsFloat | None = None,
    step: SupportsFloat = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Array:
    """As NumPy's, but integers give `i32` and floats `f32`. With a `dtype` of a stated width, it has NumPy's bits."""
    bounds: list[Any] = [value.item() if isinstance(value, np.generic) else value for value in (start, stop, step)]
    start, stop, step = (0, bounds[0], bounds[2]) if stop is None else bounds
    if not (isinstance(start, int | float) and isinstance(stop, int | float) and isinstance(step, int | float)):
        raise TypeError(f"arange takes numbers, not {start!r}, {stop!r} and {step!r}; give the dtype by keyword")
    is_whole = all(isinstance(value, int) for value in (start, stop, step))
    if not step or not (is_whole or math.isfinite((stop - start) / step)):
        raise ValueError(f"arange can't count from {start} to {stop} in steps of {step}")
    element = element_type(dtype if dtype is not None else int if is_whole else float)
    if not isinstance(element, Scalar) or element.kind == "b":
        raise TypeError(f"arange makes integers or floats, not {element}")
    is_ahead = stop > start if step > 0 else stop < start  # then there is a first element, however long the step
    count = max(int(is_ahead), -int((start - stop) // step) if is_whole else math.ceil((stop - start) / step))
    step = step if count > 1 else 0
    layout = contiguous(element, (count,))
    if element.is_int:
        start, step = int(start), int(start + step) - int(start)
        for end in (start, start + (count - 1) * step) if count else ():
            host_scalar(end, element)
    result = allocate(find_device(device), layout)
    _fill_sequence(result, element, start, step, as_numpy=dtype is not None and dtype is not float)
    return result


def _fill_sequence(out: Array, element: Scalar, start: float, step: float, as_numpy: bool) -> None:
    """Fills a new one-dimensional array with an arithmetic sequence.

    NumPy rounds the first two elements, and steps by their difference. Rounding the step itself drifts less.
    """
    working = element if element.is_int or element.bits > 16 else F32
    with np.errstate(over="ignore", invalid="ignore"):
        first, second, stride = (
            working.dtype.type(element.dtype.type(element.wrap(int(value)) if element.is_int else value))
            for value in (start, start + step, step)
        )
        if as_numpy:
            stride = second - first
        if element.is_int and out.nbytes <= MAX_UPLOADED_BYTES and not is_capturing():
            upload(out._storage, 0, first + stride * np.arange(out.size).astype(element.dtype))
            return
    made = out if working is element else allocate(out.device, contiguous(working, out.shape))
    arange_elements[out.size](made, first, second, stride)
    assign(out, made)


@kernel
def arange_elements(out: Array, first: Number, second: Number, step: Number) -> None:
    i = global_id()
    later = first + opaque(step * out.dtype(i))  # never fused, so that every device rounds alike
    out[i] = first if i == 0 else second if i == 1 else later


def empty_like(
    a: object, dtype: DTypeLike | None = None, *, shape: ShapeLike | None = None, device: DeviceLike = None
) -> Array:
    return empty(**_like(a, dtype, shape, device))


def zeros_like(
    a: object, dtype: DTypeLike | None = None, *, shape: ShapeLike | None = None, device: DeviceLike = None
) -> Array:
    return zeros(**_like(a, dtype, shape, device))


def ones_like(
    a: object, dtype: DTypeLike | None = None, *, shape: ShapeLike | None = None, device: DeviceLike = None
) -> Array:
    return ones(**_like(a, dtype, shape, device))


def full_like(
    a: object,
    fill_value: object,
    dtype: DTypeLike | None = None,
    *,
    shape: ShapeLike | None = None,
    device: DeviceLike = None,
) -> Array:
    dtype = None if dtype is None else requested_type(dtype, a, fill_value, device=device or _device_of(a))
    return full(fill_value=fill_value, **_like(a, dtype, shape, device))


def _device_of(data: Any) -> DeviceLike:
    return getattr(data, "device", None) if isinstance(data, Array | LazyArray) else None


def _type_of_data(data: object) -> ValueType:
    return element_type(data.dtype) if isinstance(data, Array | LazyArray) else to_host_array(data, None)[1]  # type: ignore[union-attr]


def _like(a: object, dtype: DTypeLike | None, shape: ShapeLike | None, device: DeviceLike) -> dict[str, Any]:
    """The arguments that make an array like `a`, but for those that are given."""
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
        "dtype": own_type if dtype is None else requested_type(dtype, own_type, device=device),
        "device": device,
    }
