"""Vulkan buffers. Small ones are sub-allocated from slabs, as allocations are slow and some drivers allow only 4,096.

The first slabs are in device memory that the host can see, if any, so that reading a few bytes takes no copy.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shoal.backends.support.memory_budget import UNKNOWN, MemoryBudget, host_memory
from shoal.backends.vulkan.native import NULL, check, create, ffi, lib, struct
from shoal.backends.vulkan.physical import VulkanPhysicalDevice
from shoal.backends.vulkan.stream import VulkanStream
from shoal.dsl.diagnostics import DeviceError

_MIN_BLOCK_BYTES = 256
_MAX_BLOCK_BYTES = 1 << 20
_MAX_CROWDED_BLOCK_BYTES = 32 << 20  # once half of the allocations that the driver allows are taken
_MIN_SLAB_BYTES = 2 << 20
_MIN_BLOCKS = 16
_MAX_WINDOW_BYTES = 64 << 20  # many cards show the host only 256 MiB, to share among all programs

_TRANSFER = lib.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | lib.VK_BUFFER_USAGE_TRANSFER_DST_BIT
_STORAGE = _TRANSFER | lib.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
_LOCAL = lib.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_MAPPABLE = lib.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | lib.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_CACHED = lib.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
OPAQUE_FD = lib.VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT


@dataclass(eq=False)
class _Slab:
    """One allocation, cut into equal blocks. A large buffer is a slab of one block."""

    handle: Any
    memory: Any
    address: int
    size: int
    allocated: int  # the size of `memory`
    is_exportable: bool
    window: memoryview | None = None  # its bytes, if they are mapped
    block_size: int = 0
    free_blocks: list[int] = field(default_factory=list)
    cuda_address: int = 0  # once it is mapped there
    unmap: Callable[[], None] | None = None


class VulkanBuffer:
    __slots__ = ("address", "handle", "size", "slab", "start")

    def __init__(self, slab: _Slab, start: int, size: int) -> None:
        self.slab = slab
        self.handle = slab.handle
        self.start = start  # within `handle`
        self.size = size
        self.address = (slab.address + start).to_bytes(8, "little")


class Allocator:
    def __init__(self, physical: VulkanPhysicalDevice, stream: VulkanStream) -> None:
        self._device = stream.device
        self._stream = stream
        self._memory = physical.memory
        self._allocations, self._max_allocations = 0, physical.max_allocations
        # An integrated GPU's own heap may be a small part of the RAM, and its other heaps are as fast. A discrete one's
        # are across the bus, where an array would be many times slower for no reason that its user could see.
        self._uses_every_heap = not physical.discrete
        self._budget = MemoryBudget(host_memory() if physical.kind == "software" else UNKNOWN, stream.synchronize)
        # Slabs with a free block, by its size and by whether they are exportable.
        self._partial_slabs: defaultdict[tuple[int, bool], list[_Slab]] = defaultdict(list)
        probe = create("Buffer", self._device, size=_MIN_BLOCK_BYTES, usage=_STORAGE)
        storage_types = self._memory_types(self._requirements(probe), (_LOCAL, 0))
        self._window_room = _MAX_WINDOW_BYTES
        lib.vkDestroyBuffer(self._device, probe, NULL)
        self.heap_bytes: int = max(map(self._heap_bytes, storage_types))

    def allocate(self, size: int, exportable: bool = False) -> VulkanBuffer:
        """NVIDIA's exportable memory is slower to scatter to, and the host can't see it, so it is only on request."""
        is_crowded = 2 * self._allocations >= self._max_allocations
        if size > (_MAX_CROWDED_BLOCK_BYTES if is_crowded else _MAX_BLOCK_BYTES):
            return VulkanBuffer(self._budget.allocate(size, partial(self._new_slab, exportable=exportable)), 0, size)
        block_size = max(_MIN_BLOCK_BYTES, 1 << (size - 1).bit_length())
        if size > _MAX_BLOCK_BYTES:
            block_size = size + -size % _MIN_BLOCK_BYTES
        partial_slabs = self._partial_slabs[block_size, exportable]
        if not partial_slabs:
            new_slab = partial(self._new_slab, exportable=True) if exportable else self._new_shared_slab
            slab = self._budget.allocate(max(_MIN_SLAB_BYTES, _MIN_BLOCKS * block_size), new_slab)
            slab.block_size, slab.free_blocks = block_size, list(range(slab.size - block_size, -1, -block_size))
            partial_slabs.append(slab)
        slab = partial_slabs.pop() if len(partial_slabs[-1].free_blocks) == 1 else partial_slabs[-1]
        return VulkanBuffer(slab, slab.free_blocks.pop(), size)

    def free(self, buffer: VulkanBuffer) -> None:
        """A block can be reused at once, since its next user's commands come after those now queued."""
        slab = buffer.slab
        if slab.block_size:
            partial_slabs = self._partial_slabs[slab.block_size, slab.is_exportable]
            slab.free_blocks.append(buffer.start)
            if len(slab.free_blocks) == 1:
                partial_slabs.append(slab)
            is_spare = len(partial_slabs) == 1 and slab.block_size <= _MAX_BLOCK_BYTES
            if len(slab.free_blocks) * slab.block_size < slab.size or is_spare:
                return
            partial_slabs.remove(slab)
        if slab.window is not None:
            slab.window = None
            self._window_room += slab.size
        if slab.unmap:
            slab.unmap()
        self._budget.freed(slab.size)
        self._stream.defer(partial(self._destroy, slab.handle, slab.memory))

    def mapped(self, size: int) -> tuple[Any, memoryview]:
        """A staging buffer that is never freed, and its bytes. Reading memory that the host doesn't cache is slow."""
        handle = create("Buffer", self._device, size=size, usage=_TRANSFER)
        memory = self._bind_memory(handle, (_MAPPABLE | _CACHED, _MAPPABLE), NULL)
        return handle, self._map(memory, size)

    def _map(self, memory: Any, size: int) -> memoryview:
        pointer = ffi.new("void **")
        check(lib.vkMapMemory(self._device, memory, 0, size, 0, pointer), "map a buffer")
        return memoryview(ffi.buffer(pointer[0], size))

    def _new_shared_slab(self, size: int) -> _Slab:
        if size > self._window_room:
            return self._new_slab(size)
        try:
            slab = self._new_slab(size, (_LOCAL | _MAPPABLE,))
        except (DeviceError, MemoryError):
            self._window_room = 0
            return self._new_slab(size)
        with suppress(DeviceError, MemoryError):
            slab.window = self._map(slab.memory, size)
        self._window_room -= size
        return slab

    def _new_slab(self, size: int, preferences: tuple[int, ...] = (_LOCAL, 0), exportable: bool = False) -> _Slab:
        if size > self.heap_bytes:
            raise MemoryError(f"can't allocate {size:,} bytes: the device has {self.heap_bytes:,}")
        self._stream.retire()
        external = struct("ExternalMemoryBufferCreateInfo", handleTypes=OPAQUE_FD) if exportable else NULL
        exported = struct("ExportMemoryAllocateInfo", handleTypes=OPAQUE_FD) if exportable else NULL
        addressable = struct("MemoryAllocateFlagsInfo", pNext=exported, flags=lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
        handle = create("Buffer", self._device, pNext=external, size=size, usage=_STORAGE)
        memory = self._bind_memory(handle, preferences, addressable)
        address = lib.vkGetBufferDeviceAddress(self._device, struct("BufferDeviceAddressInfo", buffer=handle))
        return _Slab(handle, memory, address, size, self._requirements(handle).size, exportable)

    def _bind_memory(self, handle: Any, preferences: tuple[int, ...], extra: Any) -> Any:
        """New memory for the buffer, which is destroyed if there is none."""
        memory = ffi.new("VkDeviceMemory *")
        needs = self._requirements(handle)
        try:
            if self._allocations >= self._max_allocations:  # beyond which the behaviour is undefined
                raise MemoryError(f"the Vulkan driver allows only {self._max_allocations:,} allocations at a time")
            result = lib.VK_ERROR_OUT_OF_DEVICE_MEMORY
            for index in self._memory_types(needs, preferences):
                if result == lib.VK_ERROR_OUT_OF_DEVICE_MEMORY and needs.size <= self._heap_bytes(index):
                    info = struct("MemoryAllocateInfo", pNext=extra, allocationSize=needs.size, memoryTypeIndex=index)
                    result = lib.vkAllocateMemory(self._device, info, NULL, memory)
            check(result, f"allocate {needs.size:,} bytes")
        except (DeviceError, MemoryError):
            lib.vkDestroyBuffer(self._device, handle, NULL)
            raise
        self._allocations += 1
        if (result := lib.vkBindBufferMemory(self._device, handle, memory[0], 0)) < 0:
            self._destroy(handle, memory[0])
        check(result, f"allocate {needs.size:,} bytes")
        return memory[0]

    def _destroy(self, handle: Any, memory: Any) -> None:
        self._allocations -= 1
        lib.vkDestroyBuffer(self._device, handle, NULL)
        lib.vkFreeMemory(self._device, memory, NULL)

    def _requirements(self, handle: Any) -> Any:
        needs = ffi.new("VkMemoryRequirements *")
        lib.vkGetBufferMemoryRequirements(self._device, handle, needs)
        return needs

    def _heap_bytes(self, memory_type: int) -> int:
        return int(self._memory.memoryHeaps[self._memory.memoryTypes[memory_type].heapIndex].size)

    def _memory_types(self, needs: Any, preferences: tuple[int, ...]) -> list[int]:
        """The types to try in turn, one for each heap. Drivers list plainer and faster types first."""
        by_heap: dict[int, int] = {}
        for flags in preferences:
            for index, memory_type in enumerate(self._memory.memoryTypes[0 : self._memory.memoryTypeCount]):
                if needs.memoryTypeBits >> index & 1 and memory_type.propertyFlags & flags == flags:
                    by_heap.setdefault(memory_type.heapIndex, index)
        if not by_heap:
            raise DeviceError("the Vulkan driver offers no suitable type of memory")
        return list(by_heap.values())[: None if self._uses_every_heap else 1]
