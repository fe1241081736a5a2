"""Filling, copying and converting arrays.

Where the type stays the same, elements move as unsigned integers. That keeps every bit, needs no feature, and lets
types of one size share a kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.intrinsics import from_scalars, scalars_of
from shoal.dsl.language import global_id, opaque
from shoal.dsl.scalars import F32, F64, U32, U64, Scalar, scalar_of
from shoal.dsl.types import Aggregate, ValueType, i32, leaves, public_type, tuple_type, u32
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.dtypes import HostArray, element_type, to_host_array, to_host_value
from shoal.runtime.array.layout import contiguous, strided
from shoal.runtime.array.transfers import WORD, clear, copy_words, upload, whole_words
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import is_recording
from shoal.runtime.jit.kernels import kernel
from shoal.runtime.jit.specializations import common_device
from shoal.stdlib.algorithms.elementwise.broadcast_map import launch_over, map_into
from shoal.stdlib.algorithms.elementwise.creation import asarray, is_cuda_tensor
from shoal.stdlib.algorithms.elementwise.python_numbers import bound_for

_MAX_UPLOADED = 64 << 10  # bytes of regular data that are sent from the host, rather than compile a kernel for them
_LONG_COPY, _LONGEST_COPY = 4 << 20, 4 << 30  # the bytes that a kernel takes over from a slow copy command


def _same(value: Any) -> Any:
    return value


def assign(target: Array, value: Any, owns_storage: bool = False) -> None:
    """`target[...] = value`. With `owns_storage`, no other array has the bytes that follow the target's."""
    element = target._layout.element
    if isinstance(value, LazyArray):
        value = materialised(bound_for(value, element), target.device)
    elif is_cuda_tensor(value):
        value = asarray(value, device=target.device)
    if isinstance(value, Array):
        common_device([target.device, value.device])
        if value._storage is not target._storage or value._layout != target._layout:
            _assign_array(target, value, owns_storage)
        return
    if element.dtype.shape and np.ndim(value) <= len(element.dtype.shape):
        value = np.broadcast_to(to_host_array(value, _base(element))[0], element.dtype.shape)
    host, _ = to_host_array(value, element)
    shape = host.shape[: host.ndim - len(element.dtype.shape)]
    if not shape:
        _fill(target, host, owns_storage)
    elif shape == target.shape and _word_count(target, owns_storage):
        upload(target._storage, target._layout.offset, host)
    else:
        source = allocate(target.device, contiguous(element, shape))
        upload(source._storage, 0, host)
        _assign_array(target, source, owns_storage)


def converted(source: Array, element: ValueType) -> Array:
    """A contiguous copy with that type. Vectors and matrices stand for trailing axes, as they do in NumPy."""
    own = source._layout.element
    if own is not element and (own.dtype.shape or element.dtype.shape) and not (own.dtype.names or element.dtype.names):
        scalars, inner = source.view(_base(own)), element.dtype.shape
        outer = scalars.shape[: scalars.ndim - len(inner)]
        if outer + inner != scalars.shape:
            raise ValueError(f"data for {element} needs a shape that ends in {inner}, not {scalars.shape}")
        return converted(scalars, _base(element))._with(contiguous(element, outer))
    result = allocate(source.device, contiguous(element, source.shape))
    _assign_array(result, source, owns_storage=True)
    return result


def materialised(view: Any, device: Device) -> Array:
    result = allocate(view.device or device, contiguous(element_type(view.dtype), tuple(map(int, view.shape))))
    if result.size:
        launch_over(result.shape, result.size)(_same, result, view)
    return result


@kernel
def arange_elements(out: Any, first: Any, second: Any, step: Any) -> None:
    i = global_id()
    later = first + opaque(step * out.dtype(i))  # never fused, so that every device rounds alike
    out[i] = first if i == 0 else second if i == 1 else later


def count_up(out: Array, start: Any, step: Any, as_numpy: bool) -> None:
    """Fills a new one-dimensional array with an arithmetic sequence.

    NumPy rounds the first two elements, and steps by their difference. Rounding the step itself drifts less.
    """
    element = out._layout.element
    assert isinstance(element, Scalar)
    working = element if element.is_int or element.bits > 16 else F32
    with np.errstate(over="ignore", invalid="ignore"):
        first, second, step = (
            working.dtype.type(element.dtype.type(element.wrap(value) if element.is_int else value))
            for value in (start, start + step, step)
        )
        if as_numpy:
            step = second - first
        if element.is_int and out.nbytes <= _MAX_UPLOADED and not is_recording():
            upload(out._storage, 0, first + step * np.arange(out.size).astype(element.dtype))
            return
    made = out if working is element else allocate(out.device, contiguous(working, out.shape))
    arange_elements[out.size](made, first, second, step)
    assign(out, made)


def _base(element: ValueType) -> ValueType:
    return element.items[0] if isinstance(element, Aggregate) and element.shape else element


def _word_count(array: Array, may_overrun: bool) -> int:
    """The bytes that a driver would move for this array, or 0 if whole words can't cover it."""
    size = array.nbytes
    fits = array._is_contiguous and not array._layout.offset % WORD and (may_overrun or not size % WORD)
    return whole_words(size) if fits else 0


def _raw_type(element: ValueType) -> ValueType:
    word = scalar_of("u", 8 * min(element.dtype.alignment, WORD if isinstance(element, Aggregate) else 8))
    return word if word.size == element.size else tuple_type(*[word] * (element.size // word.size))


def _retyped(array: Array, element: ValueType) -> Array:
    return array._with(strided(element, *array._layout[1:4]))


def _fill(target: Array, host: HostArray, owns_storage: bool) -> None:
    size, offset, data = _word_count(target, owns_storage), target._layout.offset, host.tobytes()
    if size and not any(data):
        clear(target._storage, offset, size)
    elif 0 < size <= _MAX_UPLOADED and not is_recording():
        upload(target._storage, offset, np.frombuffer(data * target.size, np.uint8))
    else:
        raw = _raw_type(target._layout.element)
        map_into(_same, [to_host_value(np.frombuffer(data, raw.dtype), raw)], _retyped(target, raw))


def _assign_array(target: Array, source: Array, owns_storage: bool) -> None:
    wanted, given = target._layout.element, source._layout.element
    if (
        given is not wanted
        and wanted.dtype.shape != given.dtype.shape
        and not (wanted.dtype.names or given.dtype.names)
    ):
        _assign_array(target.view(_base(wanted)), source.view(_base(given)), owns_storage)
        return
    while source.ndim > target.ndim and source.shape[0] == 1:
        source = source[0, ...]
    size = _word_count(target, owns_storage)
    if given is F64 and wanted is F32 and "f64" not in target.device.features:
        map_into(_single_from_double, [_retyped(source, U64)], _retyped(target, U32))
    elif given is not wanted:
        map_into(_cast(given, wanted), [source], target)
    elif size and source.shape == target.shape and source._storage is not target._storage and _word_count(source, True):
        _copy(target, source, size)
    else:
        raw = _raw_type(wanted)
        map_into(_same, [_retyped(source, raw)], _retyped(target, raw))


def _copy(target: Array, source: Array, size: int) -> None:
    """Copies whole words between contiguous arrays in different storages."""
    if size < _LONG_COPY or not target.device._target.has("slow_copies"):
        copy_words(source._storage, source._layout.offset, target._storage, target._layout.offset, size)
        return
    for start in range(0, size, _LONGEST_COPY):
        shape = (min(size - start, _LONGEST_COPY) // WORD,)
        to, words = (array._with(contiguous(U32, shape, array._layout.offset + start)) for array in (target, source))
        map_into(_same, [words], to)


def _cast(given: ValueType, wanted: ValueType) -> Callable[[Any], Any]:
    if len(leaves(given)) != len(leaves(wanted)):
        raise TypeError(f"can't convert {given} to {wanted}, which has another number of scalars")
    result, casts = public_type(wanted), tuple(public_type(scalar) for scalar, _ in leaves(wanted))
    return lambda value: from_scalars(result, tuple(cast(part) for cast, part in zip(casts, scalars_of(value))))  # noqa: B905


def _single_from_double(bits: Any) -> Any:
    """Rounds the bits of an `f64` to those of the nearest `f32`, on a device that can't compute with the former."""
    high, low = u32(bits >> 32), u32(bits)
    exponent = i32(high >> 20 & 0x7FF) - (1023 - 127)
    fraction = (high & 0xFFFFF) << 10 | low >> 22 | u32(low & 0x3FFFFF != 0)  # the last bit stands for all lower ones
    significand = fraction | 1 << 30
    dropped = 7 + max(0, 1 - exponent)
    kept = significand >> dropped
    rest, half = significand - (kept << dropped), u32(1) << min(dropped, 32) - 1
    magnitude = (u32(max(exponent, 1) - 1) << 23) + kept + u32(rest > half or (rest == half and kept & 1 == 1))
    if exponent >= 255:
        magnitude = u32(0x7FC00000) if high >> 20 & 0x7FF == 0x7FF and fraction != 0 else u32(0x7F800000)
    return high & 0x80000000 | magnitude
