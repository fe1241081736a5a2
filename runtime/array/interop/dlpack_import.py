"""Tensors as `Array`s: in the same memory, or as a copy of their bytes."""

import numpy as np

from shoal.backends.interface import BUFFER_ALIGNMENT, CUDA, DEFAULT_STREAM, HOST
from shoal.backends.support import cuda
from shoal.runtime.array.arrays import Array, _wrap
from shoal.runtime.array.dtypes import element_type
from shoal.runtime.array.interop.cuda_views import is_transient, lasting_view, layout_of, run_in_place, views_of
from shoal.runtime.array.interop.dlpack import Tensor, of_numpy
from shoal.runtime.array.interop.external_memory import (
    BorrowedStorage,
    address_of,
    borrow,
    cuda_storage,
    overlapping,
    place_of,
)
from shoal.runtime.array.interop.streams import meet, streams_of
from shoal.runtime.array.transfers import download, upload
from shoal.runtime.device.api import Device, chosen_device, device_at
from shoal.runtime.device.api import device as default_device
from shoal.runtime.device.hooks import refuse_while_recording
from shoal.runtime.device.memory_pool import Storage, size_class


def is_regular(tensor: Tensor) -> bool:
    """Whether a device lays out such elements just as the tensor does."""
    dtype = element_type(tensor.dtype).dtype
    return tensor.dtype == dtype and not any(step % dtype.alignment for step in (tensor.address, *tensor.strides))


def view_in(storage: Storage, origin: int, tensor: Tensor) -> Array:
    return _wrap(storage, layout_of(tensor, origin))


def home_of(tensor: Tensor) -> Device:
    """The default device for a tensor: for one of CUDA's, that GPU's own, unless the program has chosen another."""
    return chosen_device() or (device_at(tensor.place) if tensor.place[0] == CUDA else None) or default_device()


def wait_for_producer(tensor: Tensor) -> None:
    if tensor.place[0] == CUDA:
        cuda.context(tensor.place[1]).synchronize()


def own_view(tensor: Tensor, device: Device) -> Array | None:
    """The tensor as a view, if it lies in memory that the device already shares."""
    if tensor.place == place_of(device) and is_regular(tensor):
        low, high = tensor.extent()
        for storage, region in overlapping(device, low, high):
            if storage.device is device and region.low <= low and high <= region.high:
                wait_for_producer(tensor)
                return view_in(storage, region.origin, tensor)
    return None


def shared_view(tensor: Tensor, device: Device) -> Array | None:
    """An array in the tensor's own memory, if there can be one. An `Array` is never read-only."""
    if sharing := streams_of(device):
        return lasting_view(tensor, device, sharing) if tensor.is_writable and is_regular(tensor) else None
    view = _shared_view(tensor, device)
    if view is not None and tensor.versioned is not None and isinstance(view._storage, BorrowedStorage):
        view._storage.tensors[tensor.extent()] = tensor
    return view


def _shared_view(tensor: Tensor, device: Device) -> Array | None:
    if not tensor.is_writable or not is_regular(tensor):
        return None
    if (own := own_view(tensor, device)) is not None or tensor.place != HOST:
        return own
    whole = tensor.owner  # borrowing all of a NumPy array lets its other views be shared too
    while isinstance(whole, np.ndarray) and isinstance(whole.base, np.ndarray):
        whole = whole.base
    for part in (of_numpy(whole), tensor) if isinstance(whole, np.ndarray) else (tensor,):
        if part.is_writable and (found := borrow(device, *part.extent(), tensor.owner)):
            return view_in(found[0], found[1].origin, tensor)
    return None


class Mirror:
    """A device's copy of a range of CUDA's memory, which moves within the GPU if the device is that GPU."""

    def __init__(self, device: Device, ordinal: int, low: int, high: int) -> None:
        refuse_while_recording("a CUDA tensor")
        self.origin = low & -BUFFER_ALIGNMENT  # so that every element stays as aligned as it was
        self._context = cuda.context(ordinal)
        self.is_direct = place_of(device) == (CUDA, ordinal) and not streams_of(device)
        self._context.synchronize()
        if self.is_direct:
            device._require_room(high - self.origin)
            self.storage = cuda_storage(device, min(size_class(high - self.origin), device.limits.max_array_bytes))
            with device._context.lock:
                device._context.wait()  # queued commands may still use a buffer from the pool
            self._context.copy(address_of(self.storage) + low - self.origin, low, high - low)
        else:
            self.storage = device._allocate(high - self.origin)
            image = np.zeros(high - self.origin, np.uint8)
            self._context.copy(of_numpy(image).address + low - self.origin, low, high - low)
            upload(self.storage, 0, image)

    def copy_back(self, low: int, high: int) -> None:
        """The device must be idle."""
        if self.is_direct:
            self._context.copy(low, address_of(self.storage) + low - self.origin, high - low)
        else:
            image = np.empty(high - low, np.uint8)
            download(self.storage, low - self.origin, image)
            self._context.copy(low, of_numpy(image).address, high - low)


def from_cuda(tensor: Tensor, device: Device, copy: bool = False) -> Array:
    """A view if the memory is the device's own and no `copy` is asked for, else a contiguous copy."""
    if (sharing := streams_of(device)) and (views := views_of({0: tensor}, device, sharing)):
        if copy or not tensor.is_writable or is_transient(views[0]._storage):
            return run_in_place(lambda views: views[0].copy(), views, {0: tensor}, device, sharing)
        meet(device, sharing, tensor.stream or DEFAULT_STREAM)
        return views[0]
    if tensor.is_writable and (own := own_view(tensor, device)) is not None:
        if not copy:
            return own
        result = own.copy()
        device.synchronize()  # the tensor may be changed as soon as this returns
        return result
    element_type(tensor.dtype)  # refuses an unsupported type before it is copied
    mirror = Mirror(device, tensor.place[1], *tensor.extent())
    view = view_in(mirror.storage, mirror.origin, tensor)
    is_final = view._is_contiguous and not view._layout.offset and not mirror.is_direct  # plain memory is faster
    return view if is_final else view.copy()
