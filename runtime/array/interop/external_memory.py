"""Memory that a device shares with other libraries.

Kernels are compiled on the understanding that two storages never overlap, so every shared range is listed here, and a
tensor that lies in one becomes a view of its storage.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from shoal.backends.interface import BUFFER_ALIGNMENT, CUDA, HOST, Buffer, Place, SharingWithCuda, SharingWithHost
from shoal.backends.support import cuda
from shoal.runtime.array.interop.dlpack import Tensor
from shoal.runtime.array.interop.streams import streams_of
from shoal.runtime.device.context import DeviceContext
from shoal.runtime.device.hooks import active_hooks
from shoal.runtime.device.memory_pool import Pool, Storage

if TYPE_CHECKING:
    from shoal.runtime.device.api import Device


class AddressRange(NamedTuple):
    """Where a shared storage lies in the address space of the host or of CUDA."""

    origin: int  # the address of the storage's first byte
    low: int  # only the bytes from here up to `high` are the storage's own
    high: int


class DeferredRelease(NamedTuple):
    release: Callable[[], object]
    kept: object = None  # alive until `release` has run


class BorrowedStorage(Storage):
    """Memory that another library owns."""

    __slots__ = ("tensors",)
    is_foreign = True

    def __init__(self, device: Device, buffer: Buffer, size: int) -> None:
        super().__init__(device, buffer, size, [])
        self.tensors: dict[tuple[int, int], Tensor] = {}  # those to tell of writes, by extent

    @property
    def buffer_to_write(self) -> Buffer:
        self.mark_written()
        return self.buffer

    def mark_written(self) -> None:
        for tensor in list(self.tensors.values()):
            tensor.mark_written()

    def __del__(self) -> None:
        context, buffer = self.device._context, self.buffer
        context.deferred_releases.append(DeferredRelease(lambda: context.driver.free(buffer)))


class ExportedStorage:
    """Keeps a storage for another library. That may drop it with CUDA kernels still queued, so reuse waits for them."""

    def __init__(self, storage: Storage, place: Place) -> None:
        self._storage = storage
        if place[0] == CUDA:
            streams = streams_of(storage.device)
            release = DeferredRelease(streams.wait_for_all if streams else cuda.context(place[1]).synchronize, storage)
            weakref.finalize(self, storage.device._context.deferred_releases.append, release).atexit = False


_regions: weakref.WeakKeyDictionary[DeviceContext, weakref.WeakKeyDictionary[Storage, AddressRange]] = (
    weakref.WeakKeyDictionary()
)


def _regions_of(context: DeviceContext) -> weakref.WeakKeyDictionary[Storage, AddressRange]:
    """The caller holds the driver's lock."""
    return _regions.setdefault(context, weakref.WeakKeyDictionary())


def list_region(storage: Storage, region: AddressRange) -> None:
    """The caller holds the driver's lock."""
    context = storage.device._context
    _regions_of(context)[storage] = region
    context.listings += 1


def place_of(device: Device) -> Place | None:
    """Where other libraries can reach the device's memory, if anywhere."""
    sharing = device._context.driver.sharing
    return sharing.place if sharing else None


def host_region(storage: Storage) -> AddressRange | None:
    """Where the storage lies in the host's memory, if another library can reach it there."""
    regions = _regions.get(storage.device._context)
    return regions.get(storage) if regions and place_of(storage.device) == HOST else None


def cuda_storage(device: Device, size: int) -> Storage:
    """A new storage of exactly that size, which CUDA can see. The device's place must be CUDA."""
    context = device._context
    with context.lock:
        context.release_deferred()
        context.cuda_pool = context.cuda_pool or Pool(
            context.driver, cast(SharingWithCuda, context.driver.sharing).allocate
        )
    return context.allocate(device, size, context.cuda_pool)


def address_of(storage: Storage) -> int:
    """Shares the storage, which may queue a move to another buffer. Its device must have a place."""
    context, sharing = storage.device._context, storage.device._context.driver.sharing
    assert sharing
    for hook in active_hooks():
        if hook.is_differentiating:  # what the other library does with the values is out of its sight
            hook.read_back(storage, 0, storage.size)
    with context.lock:
        storage.share()
        regions = _regions_of(context)
        if storage not in regions:
            if sharing.address(storage.buffer) is None:
                _relocate(storage, cuda_storage(storage.device, storage.size))
            origin = sharing.address(storage.buffer)
            assert origin is not None
            list_region(storage, AddressRange(origin, origin, origin + storage.size))
        return regions[storage].origin


def _relocate(storage: Storage, target: Storage) -> None:
    """Moves the storage's contents into the target's buffer, and takes that as its own."""
    context = storage.device._context
    context.driver.copy(storage.buffer, 0, target.buffer, 0, storage.size)
    context.relocations += 1
    storage.swap_buffers(target)


def overlapping(device: Device, low: int, high: int) -> list[tuple[Storage, AddressRange]]:
    """The shared storages of the device's driver that hold any of these addresses."""
    with device._context.lock:
        shared = list(_regions_of(device._context).items())
    return [(storage, region) for storage, region in shared if max(low, region.low) < min(high, region.high)]


def borrow(
    device: Device, low: int, high: int, owner: object, is_listed: bool = True
) -> tuple[Storage, AddressRange] | None:
    """A storage over host memory that `owner` keeps, unless the device can't have one or already has part of it.

    One that lasts for a single launch need not be listed.
    """
    context, sharing = device._context, device._context.driver.sharing
    origin = low & -BUFFER_ALIGNMENT  # rounding stays within the pages that hold the ends
    size = (high + -high % BUFFER_ALIGNMENT) - origin
    if not sharing or sharing.place != HOST or low == high or size > device.limits.max_array_bytes:
        return None
    with context.lock:
        context.release_deferred()
        if overlapping(device, low, high):
            return None
        memory = Tensor(HOST, origin, np.dtype("u1"), (size,), (1,), True, owner).numpy().data
        buffer = cast(SharingWithHost, sharing).borrow(memory)
        storage = BorrowedStorage(device, buffer, size)
        region = AddressRange(origin, low, high)
        if is_listed:
            list_region(storage, region)
    return storage, region
