"""Filling, copying and converting arrays.

Where the type stays the same, elements move as unsigned integers. That keeps every bit, needs no feature, and lets
types of one size share a kernel.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.intrinsics import from_scalars, scalars_of
from shoal.dsl.scalars import F32, F64, U32, U64, kind_of, scalar_of
from shoal.dsl.types import (
    Aggregate,
    ValueType,
    i32,
    is_complex_type,
    is_number_type,
    leaves,
    public_type,
    tuple_type,
    u32,
)
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.dtypes import HostArray, to_host_array, to_host_value, warn_of_discarded_imag
from shoal.runtime.array.interop.dlpack import of_producer
from shoal.runtime.array.interop.dlpack_import import from_cuda
from shoal.runtime.array.interop.foreign_arrays import is_cuda_tensor
from shoal.runtime.array.layout import contiguous, retyped
from shoal.runtime.array.transfers import WORD, clear, copy_words, upload, whole_words
from shoal.runtime.device.deferral import finish_reading
from shoal.runtime.device.hooks import is_capturing, is_differentiating
from shoal.runtime.jit.specializations import common_device
from shoal.stdlib.core.broadcast_map import map_into, materialised, unchanged
from shoal.stdlib.core.expressions import store
from shoal.stdlib.core.fusion import fuse
from shoal.stdlib.core.python_numbers import bound_for

MAX_UPLOADED_BYTES = 64 << 10  # of regular data that is sent from the host, rather than compile a kernel for it
# Where the driver's copy command is slow, a kernel makes copies from this size up, in chunks that `i32` can index.
_MIN_KERNEL_COPY_BYTES, _MAX_KERNEL_COPY_BYTES = 4 << 20, 4 << 30


def assign(target: Array, value: Any, owns_storage: bool = False) -> None:
    """`target[...] = value`. With `owns_storage`, no other array has the bytes that follow the target's."""
    element = target._layout.element
    if isinstance(value, LazyArray):
        value = materialised(bound_for(value, element), target.device)
    elif is_cuda_tensor(value):
        value = from_cuda(of_producer(value), target.device)
    if isinstance(value, Array):
        value = value._plain
        common_device([target.device, value.device])
        if value._storage.computation and _fuse_cast(value, element, target) is not None:
            return
        if value._storage is not target._storage or value._layout != target._layout:
            _assign_array(target, value, owns_storage)
            finish_reading([value._storage])
        return
    if element.dtype.shape and np.ndim(value) <= len(element.dtype.shape):
        value = np.broadcast_to(to_host_array(value, _base(element))[0], element.dtype.shape)
    host, _ = to_host_array(value, element)
    shape = host.shape[: host.ndim - len(element.dtype.shape)]
    if not shape:
        _fill(target, host, owns_storage)
    elif shape == target.shape and _movable_bytes(target, owns_storage):
        upload(target._storage, target._layout.offset, host)
    else:
        source = allocate(target.device, contiguous(element, shape))
        upload(source._storage, 0, host)
        _assign_array(target, source, owns_storage)


def converted_copy(source: Array, element: ValueType) -> Array:
    """A contiguous copy with that type. Vectors and matrices stand for trailing axes, as they do in NumPy."""
    own = source._layout.element
    if (own is not element or source._storage.computation) and (fused := _fuse_cast(source, element)) is not None:
        return fused
    if own is not element and (own.dtype.shape or element.dtype.shape) and not (own.dtype.names or element.dtype.names):
        scalars, inner = source.view(_base(own)), element.dtype.shape
        outer = scalars.shape[: scalars.ndim - len(inner)]
        if outer + inner != scalars.shape:
            raise ValueError(f"data for {element} needs a shape that ends in {inner}, not {scalars.shape}")
        return converted_copy(scalars, _base(element))._with(contiguous(element, outer))
    result = allocate(source._storage.device, contiguous(element, source._layout.shape))
    if own is not element:
        _assign_array(result, source, owns_storage=True)
    elif size := _movable_bytes(source, True):
        _copy(result, source, size)
    else:
        _move(result, source)
    finish_reading([source._storage])
    return result


def _fuse_cast(source: Array, element: ValueType, out: Array | None = None) -> Array | None:
    """The cast as a fused expression, stored in any `out`. None if it can't be fused."""
    own = source._layout.element
    is_plain = is_number_type(own) and is_number_type(element) and is_complex_type(own) <= is_complex_type(element)
    if not is_plain or (out is not None and source.ndim > out.ndim):
        return None
    return fuse(unchanged, (source,), out, element)


def _base(element: ValueType) -> ValueType:
    """The scalar type of a vector or matrix. Any other type is its own."""
    return element.items[0] if isinstance(element, Aggregate) and element.shape else element


def _movable_bytes(array: Array, may_overrun: bool) -> int:
    """The bytes that a driver would move for this array, or 0 if whole words can't cover it."""
    layout = array._layout
    size = layout.size * layout.element.size
    fits = layout.array_type.layout == "contiguous" and not layout.offset % WORD and (may_overrun or not size % WORD)
    return whole_words(size) if fits else 0


def _raw_type(element: ValueType) -> ValueType:
    """An unsigned integer, or a tuple of them, with the element's size and no greater alignment."""
    return element if is_differentiating() else _words_of(element)  # the bits of a float have no derivative


@functools.lru_cache(256)
def _words_of(element: ValueType) -> ValueType:
    word = scalar_of("u", 8 * min(element.dtype.alignment, WORD if isinstance(element, Aggregate) else 8))
    return word if word.size == element.size else tuple_type(*[word] * (element.size // word.size))


def _retyped(array: Array, element: ValueType) -> Array:
    return array._with(retyped(array._layout, element))


def _fill(target: Array, host: HostArray, owns_storage: bool) -> None:
    size, offset, data = _movable_bytes(target, owns_storage), target._layout.offset, host.tobytes()
    if size and not any(data):
        clear(target._storage, offset, size)
    elif 0 < size <= MAX_UPLOADED_BYTES and not is_capturing() and not is_differentiating():
        upload(target._storage, offset, np.frombuffer(data * target.size, np.uint8))
    else:
        raw = _raw_type(target._layout.element)
        value = to_host_value(np.frombuffer(data, raw.dtype), raw)
        store(unchanged, (), (value,), target._storage, retyped(target._layout, raw))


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
    size = _movable_bytes(target, owns_storage)
    if given is F64 and wanted is F32 and "f64" not in target.device.features:
        map_into(_f32_from_f64_bits, [_retyped(source, U64)], _retyped(target, U32))
    elif given is not wanted:
        map_into(_cast(given, wanted), [source], target)
    elif (
        size
        and source.shape == target.shape
        and source._storage is not target._storage
        and _movable_bytes(source, True)
    ):
        _copy(target, source, size)
    else:
        _move(target, source)


def _copy(target: Array, source: Array, size: int) -> None:
    """Copies whole words between contiguous arrays in different storages."""
    if size < _MIN_KERNEL_COPY_BYTES or not target.device._target.has("slow_copies") or is_differentiating():
        copy_words(source._storage, source._layout.offset, target._storage, target._layout.offset, size)
        return
    for start in range(0, size, _MAX_KERNEL_COPY_BYTES):
        shape = (min(size - start, _MAX_KERNEL_COPY_BYTES) // WORD,)
        to, words = (array._with(contiguous(U32, shape, array._layout.offset + start)) for array in (target, source))
        _move(to, words)


def _move(target: Array, source: Array) -> None:
    """Copies the bits of elements of one type, with a kernel."""
    raw = _raw_type(target._layout.element)
    store(
        unchanged, [(source._storage, retyped(source._layout, raw))], (), target._storage, retyped(target._layout, raw)
    )


def _cast(given: ValueType, wanted: ValueType) -> Callable[..., object]:
    if is_number_type(given) and is_number_type(wanted):
        if is_complex_type(given) and kind_of(wanted.dtype) in "iuf":
            warn_of_discarded_imag()
        return _number_cast(wanted)
    if len(leaves(given)) != len(leaves(wanted)):
        raise TypeError(f"can't convert {given} to {wanted}, which has another number of scalars")
    result, casts = public_type(wanted), tuple(public_type(scalar) for scalar, _ in leaves(wanted))
    return lambda value: from_scalars(result, tuple(to(part) for to, part in zip(casts, scalars_of(value))))  # noqa: B905


def _number_cast(wanted: ValueType) -> Callable[..., object]:
    to = public_type(wanted)
    return (lambda value: to(value.real)) if kind_of(wanted.dtype) in "iuf" else lambda value: to(value)


def _f32_from_f64_bits(bits: int) -> object:
    """Rounds the bits of an `f64` to those of the nearest `f32`, on a device that can't compute with the former."""
    high, low = u32(bits >> 32), u32(bits)
    exponent = i32(high >> 20 & 0x7FF) - (1023 - 127)
    fraction = (high & 0xFFFFF) << 10 | low >> 22 | u32(low & 0x3FFFFF != 0)  # the last is the sticky bit
    significand = fraction | 1 << 30
    dropped = 7 + max(0, 1 - exponent)
    kept = significand >> dropped
    rest, half = significand - (kept << dropped), u32(1) << min(dropped, 32) - 1
    magnitude = (u32(max(exponent, 1) - 1) << 23) + kept + u32(rest > half or (rest == half and kept & 1 == 1))
    if exponent >= 255:
        magnitude = u32(0x7FC00000) if high >> 20 & 0x7FF == 0x7FF and fraction != 0 else u32(0x7F800000)
    return high & 0x80000000 | magnitude
