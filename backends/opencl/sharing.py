"""Sharing memory with the host under PoCL, whose kernels work on the very bytes that a mapping shows.

OpenCL doesn't promise that, and other drivers keep a copy, so they share nothing.
"""

from shoal.backends.interface import HOST, Place
from shoal.backends.opencl.memory import OpenCLBuffer
from shoal.backends.opencl.native import NULL, check, cl, create, ffi, lib
from shoal.backends.opencl.stream import OpenCLStream


class PoclHostSharing:
    place: Place | None = HOST

    def __init__(self, stream: OpenCLStream) -> None:
        self._stream = stream

    def address(self, buffer: OpenCLBuffer) -> int:
        queue, access = self._stream.side_queue(), cl.map_flags.READ
        arguments = queue, buffer.handle, True, access, 0, buffer.size, 0, NULL, NULL
        pointer = create(lib.clEnqueueMapBuffer, "map a buffer", *arguments)
        check(lib.clEnqueueUnmapMemObject(queue, buffer.handle, pointer, 0, NULL, NULL), "unmap a buffer")
        check(lib.clFinish(queue), "unmap a buffer")
        return int(ffi.cast("uintptr_t", pointer))

    def borrow(self, memory: memoryview) -> OpenCLBuffer:
        flags, pointer = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, ffi.from_buffer(memory)
        handle = create(lib.clCreateBuffer, "share host memory", self._stream.context, flags, memory.nbytes, pointer)
        return OpenCLBuffer(handle, memory.nbytes, borrowed=memory)
