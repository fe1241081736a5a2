"""Showing Vulkan's exportable buffers to CUDA. An allocation is mapped there on first use, until it is freed."""

import functools
from typing import Any

from shoal.backends.interface import CUDA, Place
from shoal.backends.vulkan.memory import OPAQUE_FD, Allocator, VulkanBuffer
from shoal.backends.vulkan.native import check, ffi, lib, struct


class CudaSharing:
    def __init__(self, device: Any, uuid: bytes, allocator: Allocator) -> None:
        self._allocator = allocator
        self._device = device
        self._uuid = uuid
        self._get_descriptor = ffi.cast("PFN_vkGetMemoryFdKHR", lib.vkGetDeviceProcAddr(device, b"vkGetMemoryFdKHR"))

    @functools.cached_property
    def place(self) -> Place | None:
        from shoal.backends.support.cuda import find_ordinal

        ordinal = find_ordinal(self._uuid)
        return None if ordinal is None else (CUDA, ordinal)

    def address(self, buffer: VulkanBuffer) -> int | None:
        from shoal.backends.support.cuda import context

        slab = buffer.slab
        if not slab.is_exportable:
            return None
        if not slab.cuda_address:
            assert self.place
            cuda, descriptor = context(self.place[1]), ffi.new("int *")
            request = struct("MemoryGetFdInfoKHR", memory=slab.memory, handleType=OPAQUE_FD)
            check(self._get_descriptor(self._device, request, descriptor), "export memory")
            memory, slab.cuda_address = cuda.map(descriptor[0], slab.allocated)
            slab.unmap = functools.partial(cuda.unmap, memory, slab.cuda_address)
        return slab.cuda_address + buffer.start

    def allocate(self, size: int) -> VulkanBuffer:
        return self._allocator.allocate(size, exportable=True)
