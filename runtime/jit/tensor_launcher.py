"""The quick path of a launch on PyTorch's or CuPy's CUDA tensors.

Those libraries cache their memory, so a loop's tensors keep coming back at the same addresses. The `Array`s that stand
for one launch's tensors are therefore kept, under the tensors' fingerprints. They own nothing: the caller holds the
tensors until the launch is queued, and after that their library reuses the memory only in the same stream's order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from shoal.backends.interface import SharingStreams
from shoal.dsl.arguments import LazyArray
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.interop.cuda_views import CudaStorage, is_transient, views_of
from shoal.runtime.array.interop.dlpack import Tensor
from shoal.runtime.array.interop.producers import producer_of
from shoal.runtime.array.interop.streams import OnStream, streams_of
from shoal.runtime.device.api import Device, chosen_device
from shoal.runtime.device.hooks import hook_stack
from shoal.runtime.device.pytorch import mark_modified
from shoal.runtime.jit.grids import LaunchGrid

_MAX_ENTRIES = 256


class _WatchedStorage(CudaStorage):
    """Notes a write, for whoever knows which tensor lies here now."""

    __slots__ = ("is_written",)

    def __init__(self, like: CudaStorage) -> None:
        super().__init__(like.device, like.sharing, like.region.low, like.region.high)
        self.is_written = False

    def mark_written(self) -> None:
        self.is_written = True


class _Entry(NamedTuple):
    device: Device
    sharing: SharingStreams
    current_stream: Callable[[], int]
    listings: int  # the context's count when this was made. A range that was listed since may hold these tensors.
    arrays: list[tuple[int, Array]]  # each with its argument's position
    versioned: list[tuple[_WatchedStorage, list[int]]]  # the positions of PyTorch's tensors in each storage


def _unknown(value: object) -> None:
    """The fingerprint of an argument that may be, or hold, some other array."""


@functools.lru_cache(1024)
def _fingerprinter(kind: type) -> Callable[[Any], Hashable]:
    """What the views depend on. For an argument that isn't an array, that is only its type."""
    if producer := producer_of(kind):
        return producer.fingerprint
    is_tensor = hasattr(kind, "__dlpack__") and not issubclass(kind, np.generic)
    return _unknown if is_tensor or issubclass(kind, tuple | LazyArray) else type


def _key(args: tuple[Any, ...]) -> tuple[object, ...] | None:
    key: list[object] = []
    for arg in args:
        kind: type = type(arg)
        try:
            fingerprint = _fingerprinter(kind)(arg)
        except RuntimeError:  # a tensor with no memory of its own, such as a sparse one
            return None
        if fingerprint is None:
            return None
        key.append(fingerprint)
    return (*key, chosen_device())


class TensorLauncher:
    """Stands before the launchers of one `Specializations`, to which `launch` passes the arrays."""

    def __init__(self, launch: Callable[[FunctionType, tuple[Any, ...], LaunchGrid], None]) -> None:
        self._launch = launch
        self._entries: dict[object, _Entry] = {}

    def __call__(self, function: FunctionType, args: tuple[Any, ...], grid: LaunchGrid) -> bool:
        entry = self._entries.get(_key(args))
        if entry is None or hook_stack.get():  # a hook may keep the arrays, which would then have to own their memory
            return False
        device, sharing, current_stream, listings, arrays, versioned = entry
        if listings != device._context.listings:
            return False
        given = list(args)
        for position, array in arrays:
            given[position] = array
        if stream := current_stream():
            with OnStream(device, sharing, stream):
                self._launch(function, tuple(given), grid)
        else:
            device._error_buffer.take_over()
            self._launch(function, tuple(given), grid)
        for storage, positions in versioned:
            if storage.is_written:
                storage.is_written = False
                for position in positions:
                    mark_modified(args[position])
        return True

    def learn(self, args: tuple[Any, ...], tensors: Mapping[int, Tensor], device: Device) -> bool:
        """Keeps arrays for these arguments, if the quick path can take them. `tensors` are by their objects' ids."""
        sharing, key, listings = streams_of(device), _key(args), device._context.listings
        by_position = {position: tensors[id(arg)] for position, arg in enumerate(args) if id(arg) in tensors}
        kinds: set[type] = {type(args[position]) for position in by_position}
        producers = {producer_of(kind) for kind in kinds}
        if not sharing or key is None or len(producers) > 1 or not (producer := producers.pop()):
            return False
        views = views_of(by_position, device, sharing)
        if not views or not all(is_transient(view._storage) for view in views.values()):
            return False
        watched: dict[CudaStorage, tuple[_WatchedStorage, list[int]]] = {}
        arrays = []
        for position, view in views.items():
            found = view._storage
            assert isinstance(found, CudaStorage)
            storage, positions = watched.get(found) or watched.setdefault(found, (_WatchedStorage(found), []))
            arrays.append((position, storage.view(by_position[position])))
            if by_position[position].versioned is not None:
                positions.append(position)
        if len(self._entries) >= _MAX_ENTRIES:
            self._entries.clear()
        current_stream = functools.partial(producer.current_stream, sharing.place[1])
        self._entries[key] = _Entry(device, sharing, current_stream, listings, arrays, list(watched.values()))
        return True
