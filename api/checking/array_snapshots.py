"""The bytes of some arrays, from which to make copies that overlap just as the originals do."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.runtime.array.arrays import Array, _wrap
from shoal.runtime.array.dtypes import HostArray, dtype_of
from shoal.runtime.array.layout import strided
from shoal.runtime.array.transfers import download, upload
from shoal.runtime.device.api import Device
from shoal.runtime.device.memory_pool import Storage


class _Location(NamedTuple):
    image: int  # which one
    offset: int


class Snapshot:
    """Arrays that overlap lie in one *image*: a copy of their memory, aligned for the widest access as that was."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.images: list[HostArray] = []
        self.locations: dict[int, _Location] = {}
        sharing: dict[Storage, list[Array]] = {}
        for array in arrays:
            if isinstance(array, Array):
                sharing.setdefault(array._storage, []).append(array)
        for storage, views in sharing.items():
            image = self._add(views, [view._layout.extent() for view in views], [v._layout.offset for v in views])
            download(storage, views[0]._layout.offset - self.locations[id(views[0])].offset, image)
        for group in _overlapping([array for array in arrays if isinstance(array, np.ndarray)]):
            self._add(group, [byte_bounds(array) for array in group], [array.ctypes.data for array in group])
            for array in group:
                self.original(array)[...] = array

    def original(self, array: Any) -> HostArray:
        """What the array held, not to be changed."""
        return self.within(self.images[self.locations[id(array)].image], array)

    def within(self, image: HostArray, array: Any) -> HostArray:
        dtype = dtype_of(array._layout.element) if isinstance(array, Array) else array.dtype
        if not array.size:
            return np.empty(array.shape, dtype)
        return np.ndarray(array.shape, dtype, image, self.locations[id(array)].offset, array.strides)

    def _add(self, arrays: Sequence[Any], bounds: list[tuple[int, int]], starts: list[int]) -> HostArray:
        low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
        low -= low % WIDEST_ACCESS
        for array, start in zip(arrays, starts, strict=True):
            self.locations[id(array)] = _Location(len(self.images), start - low)
        self.images.append(np.zeros(max(0, high - low), np.uint8))
        return self.images[-1]


class Copies:
    """One run's copies, each made when first asked for. With no device, they are all NumPy's."""

    def __init__(self, snapshot: Snapshot, device: Device | None) -> None:
        self._snapshot, self._device = snapshot, device
        self._memories: dict[int, Any] = {}
        self._arrays: dict[int, Any] = {}

    def of(self, array: Any) -> Any:
        if id(array) not in self._arrays:
            on_device = self._device is not None and isinstance(array, Array)
            self._arrays[id(array)] = self._on_device(array) if on_device else self._on_host(array)
        return self._arrays[id(array)]

    def _on_device(self, array: Array) -> Array:
        assert self._device is not None
        number, offset = self._snapshot.locations[id(array)]
        if number not in self._memories:
            image = self._snapshot.images[number]
            self._memories[number] = self._device._allocate(len(image))
            upload(self._memories[number], 0, image)
        return _wrap(self._memories[number], strided(array._layout.element, array.shape, array.strides, offset))

    def _on_host(self, array: Any) -> HostArray:
        number = self._snapshot.locations[id(array)].image
        if number not in self._memories:
            self._memories[number] = self._snapshot.images[number].copy()
        made = self._snapshot.within(self._memories[number], array)
        if isinstance(array, np.recarray | np.matrix):
            made = made.view(type(array))
        made.flags.writeable = isinstance(array, Array) or array.flags.writeable
        return made


class CapturedCopy(np.ndarray[Any, Any]):
    """Stands for an `Array` that a reference captures, which it may read with `.numpy()`."""

    def numpy(self) -> HostArray:
        return np.array(self)


def _overlapping(arrays: list[HostArray]) -> Iterator[list[HostArray]]:
    group: list[HostArray] = []
    end = 0
    for array in sorted(arrays, key=byte_bounds):
        low, high = byte_bounds(array)
        if group and low >= end:
            yield group
            group = []
        group.append(array)
        end = max(end, high)
    if group:
        yield group
