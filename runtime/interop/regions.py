"""Memory that a device shares with other libraries.

Kernels are compiled on the understanding that two storages never overlap, so every shared range is listed here, and a
tensor that lies in one becomes a view of its storage.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shoal.backends.interface import BUFFER_ALIGNMENT, CUDA, HOST, Buffer, Place
from shoal.backends.support import cuda
from shoal.runtime.engine import Engine
from shoal.runtime.interop.tensors import Tensor
from shoal.runtime.pool import Storage

if TYPE_CHECKING:
    from shoal.runtime.devices import Device


class Region(NamedTuple):
    origin: int  # the address of the storage's first byte
    low: int  # only the bytes from here up to `high` are the storage's own
    high: int


class _Chore(NamedTuple):
    release: Callable[[], object]
    kept: object = None  # until then


class _Borrowed(Storage):
    __slots__ = ()

    def __del__(self) -> None:
        engine, buffer = self.device._engine, self.buffer
        engine.abandoned.append(_Chore(lambda: engine.driver.free(buffer)))


class Loan:
    """Keeps a storage for another library. That may drop it with CUDA kernels still queued, so reuse waits for them."""

    def __init__(self, storage: Storage, place: Place) -> None:
        self._storage, self._place = storage, place

    def __del__(self) -> None:
        storage, (kind, ordinal) = self._storage, self._place
        if kind == CUDA:
            storage.device._engine.abandoned.append(_Chore(lambda: cuda.context(ordinal).synchronize(), storage))


_regions: weakref.WeakKeyDictionary[Engine, weakref.WeakKeyDictionary[Storage, Region]] = weakref.WeakKeyDictionary()


def _regions_of(engine: Engine) -> weakref.WeakKeyDictionary[Storage, Region]:
    """The caller holds the driver's lock."""
    return _regions.setdefault(engine, weakref.WeakKeyDictionary())


def place_of(device: Device) -> Place | None:
    """Where other libraries can reach the device's memory, if anywhere."""
    sharing = device._engine.driver.sharing
    return sharing.place if sharing else None


def address_of(storage: Storage) -> int:
    """Shares the storage. Its device must have a place."""
    engine = storage.device._engine
    with engine.lock:
        regions = _regions_of(engine)
        if storage not in regions:
            assert engine.driver.sharing
            origin = engine.driver.sharing.address(storage.buffer)
            regions[storage] = Region(origin, origin, origin + storage.size)
        return regions[storage].origin


def overlapping(device: Device, low: int, high: int) -> list[tuple[Storage, Region]]:
    """The shared storages of the device's driver that hold any of these addresses."""
    with device._engine.lock:
        shared = list(_regions_of(device._engine).items())
    return [(storage, region) for storage, region in shared if max(low, region.low) < min(high, region.high)]


def borrow(device: Device, low: int, high: int, owner: object, is_listed: bool = True) -> tuple[Storage, Region] | None:
    """A storage over host memory that `owner` keeps, unless the device can't have one or already has part of it.

    One that lasts for a single launch need not be listed.
    """
    engine, sharing = device._engine, device._engine.driver.sharing
    origin = low & -BUFFER_ALIGNMENT  # rounding stays within the pages that hold the ends
    size = (high + -high % BUFFER_ALIGNMENT) - origin
    if not sharing or sharing.place != HOST or low == high or size > device.limits.max_array_bytes:
        return None
    with engine.lock:
        engine.tidy()
        if overlapping(device, low, high):
            return None
        buffer: Buffer = sharing.borrow(Tensor(HOST, origin, np.dtype("u1"), (size,), (1,), True, owner).numpy().data)
        storage = _Borrowed(device, buffer, size, [])
        region = Region(origin, low, high)
        if is_listed:
            _regions_of(engine)[storage] = region
    return storage, region
