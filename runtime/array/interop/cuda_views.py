"""CUDA tensors as `Array`s in the same memory, on a device that runs in CUDA's own context."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import TypeGuard, TypeVar

from shoal.backends.interface import BUFFER_ALIGNMENT, DEFAULT_STREAM, SharingStreams
from shoal.runtime.array.arrays import Array, _wrap, allocate
from shoal.runtime.array.dtypes import element_type
from shoal.runtime.array.interop.dlpack import Tensor, overlapping_groups
from shoal.runtime.array.interop.external_memory import (
    AddressRange,
    BorrowedStorage,
    DeferredRelease,
    list_region,
    overlapping,
)
from shoal.runtime.array.interop.streams import OnStream, keep_until_done, meet, release_dropped
from shoal.runtime.array.layout import MAX_ELEMENTS, Layout, contiguous, strided
from shoal.runtime.device.api import Device

_Result = TypeVar("_Result")


def layout_of(tensor: Tensor, origin: int) -> Layout:
    """The tensor's elements, in a storage whose first byte stands for the address `origin`."""
    return strided(element_type(tensor.dtype), tensor.shape, tensor.strides, tensor.address - origin)


class CudaStorage(BorrowedStorage):
    """A range of another library's CUDA memory. Its `tensors` keep that in being."""

    __slots__ = ("is_stream_ordered", "region", "sharing")

    def __init__(self, device: Device, sharing: SharingStreams, low: int, high: int) -> None:
        origin = low & -BUFFER_ALIGNMENT  # so that every element stays as aligned as it was
        super().__init__(device, sharing.buffer_at(origin), high + -high % BUFFER_ALIGNMENT - origin)
        self.region = AddressRange(origin, low, high)
        self.sharing = sharing
        self.is_stream_ordered = True  # every use is on the stream in whose order the library reuses the memory

    def view(self, tensor: Tensor) -> Array:
        return _wrap(self, layout_of(tensor, self.region.origin))

    def outlive_call(self) -> None:
        """From now on it may be used on any stream, and beside any other array. The caller holds the driver's lock."""
        self.is_stream_ordered = False
        list_region(self, self.region)

    def __del__(self) -> None:
        if not self.is_stream_ordered:
            sharing, tensors = self.sharing, self.tensors
            self.device._context.deferred_releases.append(DeferredRelease(lambda: keep_until_done(sharing, tensors)))


def views_of(tensors: Mapping[int, Tensor], device: Device, sharing: SharingStreams) -> dict[int, Array] | None:
    """An array for each tensor. Those that overlap share a storage, with each other or with existing arrays.

    None if that can't be: they overlap an existing array only in part, or are on another GPU.
    """
    if any(tensor.place != sharing.place for tensor in tensors.values()):
        return None
    views: dict[int, Array] = {}
    for keys, low, high in overlapping_groups(tensors):
        if low == high:
            views |= {key: allocate(device, _empty_layout(tensors[key])) for key in keys}
        elif listed := overlapping(device, low, high):
            shared, region = listed[0]
            if shared.device is not device or low < region.low or high > region.high:
                return None
            views |= {key: _wrap(shared, layout_of(tensors[key], region.origin)) for key in keys}
        else:
            device._require_room(high - low)
            storage = CudaStorage(device, sharing, low, high)
            views |= {key: storage.view(tensors[key]) for key in keys}
    return views


def _empty_layout(tensor: Tensor) -> Layout:
    return contiguous(element_type(tensor.dtype), tensor.shape)


def lasting_view(tensor: Tensor, device: Device, sharing: SharingStreams) -> Array | None:
    """An array that keeps the tensor. It takes the whole allocation, so that later views of that can share it too."""
    with device._context.lock:
        views = views_of({0: tensor}, device, sharing)
        if views is None:
            return None
        view = views[0]
        if is_transient(storage := view._storage):
            start, size = tensor.allocation or (0, 0)
            max_size = min(MAX_ELEMENTS, device.limits.max_array_bytes)  # so any view's offset fits a kernel's `i32`
            if 0 < size <= max_size and not overlapping(device, start, start + size):
                storage = CudaStorage(device, sharing, start, start + size)
                view = storage.view(tensor)
            storage.outlive_call()
    if isinstance(view._storage, BorrowedStorage):
        view._storage.tensors[tensor.extent()] = tensor
    meet(device, sharing, tensor.stream or DEFAULT_STREAM)
    return view


def run_in_place(
    run: Callable[[dict[int, Array]], _Result],
    views: dict[int, Array],
    tensors: Mapping[int, Tensor],
    device: Device,
    sharing: SharingStreams,
) -> _Result:
    """Queues work on the tensors' `views`, which this takes over, on their producer's current stream. Nothing waits."""
    streams = [tensor.stream for tensor in tensors.values() if tensor.stream is not None]
    streams += [DEFAULT_STREAM] * (len(streams) < len(tensors))  # where DLPack made the other tensors ready
    borrowed = _lend(views, tensors)
    with OnStream(device, sharing, streams[0], set(streams[1:]) - {streams[0]}) as block:
        try:
            return run(views)
        finally:
            views.clear()
            with device._context.lock:
                for reference in borrowed:
                    if kept := reference():  # by a result or a recording
                        kept.outlive_call()
                if not block.is_captured:
                    release_dropped(device, sharing)


def _lend(views: Mapping[int, Array], tensors: Mapping[int, Tensor]) -> list[weakref.ref[CudaStorage]]:
    """Gives each new storage its tensors."""
    storages = {key: storage for key, view in views.items() if is_transient(storage := view._storage)}
    for key, storage in storages.items():
        storage.tensors[key, 0] = tensors[key]
        storage.is_stream_ordered &= tensors[key].stream is not None
    return [weakref.ref(storage) for storage in storages.values()]


def is_transient(storage: object) -> TypeGuard[CudaStorage]:
    """Whether `views_of` has just made it, rather than found it."""
    return isinstance(storage, CudaStorage) and not storage.tensors
