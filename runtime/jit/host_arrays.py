"""NumPy arrays as kernel arguments: laid out in buffers, then used in place or copied in and, if written, back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from shoal.backends.interface import BUFFER_ALIGNMENT
from shoal.dsl.arguments import StoredArray
from shoal.runtime.array.dtypes import HostArray, element_type
from shoal.runtime.array.interop.cuda_views import layout_of
from shoal.runtime.array.interop.dlpack import of_numpy, tensor_behind
from shoal.runtime.array.interop.dlpack_import import is_regular
from shoal.runtime.array.interop.external_memory import borrow, host_region
from shoal.runtime.array.layout import Layout, contiguous, strided
from shoal.runtime.array.transfers import download, upload
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import refuse_while_recording
from shoal.runtime.device.memory_pool import Storage

_OVERLAP_WORK: Any = 10_000  # NumPy's exact test of overlap can take exponential time
_MIN_ZERO_COPY_BYTES = 256 << 10  # fewer are quicker to copy than to wait for


class StagingBuffer:
    """The buffer that some overlapping arrays will share."""

    __slots__ = ("is_zero_copy", "size", "storage")
    storage: Storage

    def __init__(self, size: int) -> None:
        self.size = size
        self.is_zero_copy = False  # the buffer is the array's own memory


class Staged(StoredArray):
    """A NumPy array with its layout in a buffer, as the compiler and the guards see it."""

    __slots__ = ("_array_type", "_descriptor", "_storage", "given", "has_split_alias", "layout", "overlapped")

    def __init__(
        self, given: HostArray, buffer: StagingBuffer | Storage, layout: Layout, has_split_alias: bool = False
    ) -> None:
        self._storage, self._array_type, self._descriptor = buffer, layout.array_type, layout.descriptor
        self.given = given
        self.layout = layout
        self.has_split_alias = has_split_alias  # it overlaps an array whose buffer it can't share
        self.overlapped: Sequence[Storage] = ()  # the storages of any such arrays that are `Array`s

    def within(self, image: HostArray) -> HostArray:
        """This array's elements, in a host copy of its buffer."""
        layout, dtype = self.layout, self.layout.element.dtype
        return np.ndarray(layout.shape, dtype, image, layout.offset, layout.strides)

    def is_own_image(self) -> bool:
        """Whether the given array's bytes are exactly its buffer's."""
        given, layout = self.given, self.layout
        is_whole = layout.array_type.layout == "contiguous" and given.nbytes == self._storage.size
        return bool(is_whole and given.flags.c_contiguous and given.dtype == layout.element.dtype)


def stage(arrays: Sequence[Any], beside: Sequence[Storage] = ()) -> list[Staged]:
    """Lays the arrays out, copying nothing yet. Those in the memory of a storage `beside` them become views of it."""
    if not all(isinstance(array, np.ndarray) for array in arrays):
        raise TypeError("only NumPy arrays are staged")
    staged: dict[int, Staged] = {}
    for members in _overlapping(arrays):
        group = [np.asarray(arrays[k]) for k in members]
        staged.update(zip(members, (beside and _in_storage(group, beside)) or _lay_out(group), strict=True))
    return [staged[k] for k in range(len(arrays))]


def copy_in(device: Device, staged: Sequence[Staged], written: Sequence[str | None], outputs: Sequence[object]) -> None:
    """`written` has the name of each array that the kernel writes to, and `outputs` has all buffers that it writes."""
    refuse_while_recording("a NumPy array")
    for array, name in zip(staged, written, strict=True):
        if name and not array.given.flags.writeable:
            raise ValueError(f"the kernel writes to {name}, but that array is read-only")
        if array.overlapped and (name or any(storage in outputs for storage in array.overlapped)):
            raise ValueError(
                "the kernel writes to memory that a NumPy array and an Array share only in part, or with another byte "
                "order or alignment; pass a copy of one of them"
            )
        if name and array.has_split_alias:
            raise ValueError(
                f"the kernel writes to {name}, which overlaps a NumPy array of another byte order or alignment; "
                "pass a copy of one of them"
            )
        if name and (tensor := tensor_behind(array.given)):
            tensor.mark_written()
    for buffer, members in _by_buffer(staged).items():
        if buffer.size >= _MIN_ZERO_COPY_BYTES and _share_with_device(device, buffer, members[0]):
            continue
        buffer.storage = device._allocate(buffer.size)
        if members[0].is_own_image():
            image = members[0].given
        else:
            image = np.zeros(buffer.size, np.uint8)
            for array in members:
                array.within(image)[...] = array.given
        upload(buffer.storage, 0, image)


def _share_with_device(device: Device, buffer: StagingBuffer, array: Staged) -> bool:
    """Lets a device that shares the host's memory work on the array where it is."""
    start = _address(array.given)
    if device._target.kind == "gpu" or not array.is_own_image() or array.given.dtype.names or start % BUFFER_ALIGNMENT:
        return False
    if found := borrow(device, start, start + buffer.size, array.given, is_listed=False):
        buffer.storage, buffer.is_zero_copy = found[0], True
    return buffer.is_zero_copy


def copy_back(device: Device, staged: Sequence[Staged], written: Sequence[str | None]) -> None:
    zero_copy = {
        array._storage for array in staged if isinstance(array._storage, StagingBuffer) and array._storage.is_zero_copy
    }
    for buffer in zero_copy:
        del buffer.storage  # so that the wait releases it
    if zero_copy or any(isinstance(array._storage, Storage) for array in staged):
        device.synchronize()
    for buffer, members in _by_buffer([array for array, name in zip(staged, written, strict=True) if name]).items():
        if buffer.is_zero_copy:
            continue
        if members[0].is_own_image() and not members[0].given.dtype.names:
            download(buffer.storage, 0, members[0].given)
            continue
        image = np.empty(buffer.size, np.uint8)
        download(buffer.storage, 0, image)
        for array in members:
            array.given[...] = array.within(image)  # by element and by field, so that the gaps keep their bytes


def _by_buffer(staged: Sequence[Staged]) -> dict[StagingBuffer, list[Staged]]:
    buffers: dict[StagingBuffer, list[Staged]] = {}
    for array in staged:
        if isinstance(array._storage, StagingBuffer):
            buffers.setdefault(array._storage, []).append(array)
    return buffers


def _overlapping(arrays: Sequence[HostArray]) -> list[list[int]]:
    groups: list[list[int]] = []
    for k, array in enumerate(arrays):
        joined = [group for group in groups if any(_share_memory(array, arrays[other]) for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(member for group in joined for member in group), k])
    return groups


def _share_memory(a: HostArray, b: HostArray) -> bool:
    return a is b or bool(np.may_share_memory(a, b, _OVERLAP_WORK))


def _in_storage(arrays: list[HostArray], storages: Sequence[Storage]) -> list[Staged] | None:
    """Overlapping arrays as views of the storage whose memory they lie in. None if they touch no storage's."""
    regions = {storage: region for storage in storages if (region := host_region(storage))}
    if not regions or not arrays[0].size:
        return None
    lows, highs = zip(*map(byte_bounds, arrays), strict=True)
    low, high = min(lows), max(highs)
    touched = [storage for storage, region in regions.items() if low < region.high and region.low < high]
    if not touched:
        return None
    region = regions[touched[0]]
    if region.low <= low and high <= region.high and all(is_regular(of_numpy(array)) for array in arrays):
        return [Staged(array, touched[0], layout_of(of_numpy(array), region.origin)) for array in arrays]
    copies = _lay_out(arrays)
    for copy in copies:
        copy.overlapped = touched
    return copies


def _lay_out(arrays: list[HostArray]) -> list[Staged]:
    first = arrays[0]
    if all(_is_same_view(first, other) for other in arrays[1:]) and not _overlaps_itself(first):
        compact = _compact(first)
        return [Staged(array, compact._storage, compact.layout) for array in arrays]
    layouts = _common_layouts(arrays)
    if layouts is None:
        return [_compact(array, has_split_alias=True) for array in arrays]
    buffer = StagingBuffer(max(layout.extent()[1] for layout in layouts))
    return [Staged(array, buffer, layout) for array, layout in zip(arrays, layouts, strict=True)]


def _compact(array: HostArray, has_split_alias: bool = False) -> Staged:
    layout = contiguous(element_type(array.dtype), array.shape)
    return Staged(array, StagingBuffer(layout.size * layout.element.size), layout, has_split_alias)


def _address(array: HostArray) -> int:
    return int(array.__array_interface__["data"][0])


def _is_same_view(a: HostArray, b: HostArray) -> bool:
    return a is b or (a.dtype, a.shape, a.strides, _address(a)) == (b.dtype, b.shape, b.strides, _address(b))


def _overlaps_itself(array: HostArray) -> bool:
    """True of broadcast arrays and sliding windows."""
    if array.flags.forc:
        return False
    reach = array.itemsize
    for stride, size in sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1):
        if stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _common_layouts(arrays: list[HostArray]) -> list[Layout] | None:
    """Layouts in one buffer whose elements coincide just where the arrays' do, if there are any."""
    low = min(byte_bounds(array)[0] for array in arrays)
    elements = [element_type(array.dtype) for array in arrays]
    if all(array.dtype == element.dtype for array, element in zip(arrays, elements, strict=True)):
        if all(array.flags.aligned for array in arrays):
            low -= low % max(element.dtype.alignment for element in elements)
        given_unit = unit = 1
    elif all(array.dtype == arrays[0].dtype for array in arrays):  # swapped or packed: whole elements move together
        given_unit, unit = arrays[0].itemsize, elements[0].size
    else:
        return None
    layouts = []
    for array, element in zip(arrays, elements, strict=True):
        steps = [_address(array) - low, *(s if n > 1 else 0 for s, n in zip(array.strides, array.shape, strict=True))]
        offset, *strides = (step // given_unit * unit for step in steps)
        if any(step % given_unit for step in steps) or any(s % element.dtype.alignment for s in (offset, *strides)):
            return None
        layouts.append(strided(element, array.shape, tuple(strides), offset))
    return layouts
