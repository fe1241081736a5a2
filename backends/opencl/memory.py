"""OpenCL buffers, and the pinned ones that transfers go through."""

from collections.abc import Sequence
from typing import Any

from shoal.backends.interface import Part
from shoal.backends.opencl.native import NULL, cl, create, ffi, lib
from shoal.backends.opencl.stream import OpenCLStream
from shoal.backends.support.staging import copy_bytes, copy_out


class OpenCLBuffer:
    """Compared by identity, since a freed buffer's handle may be given to a new one."""

    __slots__ = ("argument", "borrowed", "handle", "size")

    def __init__(self, handle: Any, size: int, borrowed: memoryview | None = None) -> None:
        self.handle = handle
        self.borrowed = borrowed  # the host's memory, if the buffer is that
        self.size = size
        self.argument = ffi.new("handle *", handle)


def new_buffer(stream: OpenCLStream, size: int, on_host: bool) -> OpenCLBuffer:
    flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if on_host else 0)
    return OpenCLBuffer(create(lib.clCreateBuffer, f"allocate {size:,} bytes", stream.context, flags, size, NULL), size)


class OpenCLSlot:
    """Host memory that stays mapped. Drivers know that it is pinned, and transfer straight to and from it."""

    def __init__(self, stream: OpenCLStream, size: int) -> None:
        self._stream = stream
        self._done = stream.new_event()
        handle = new_buffer(stream, size, on_host=True).handle
        access = cl.map_flags.READ | cl.map_flags.WRITE
        arguments = stream.side_queue(), handle, True, access, 0, size, 0, NULL, NULL
        self._pointer = ffi.cast("char *", create(lib.clEnqueueMapBuffer, "map a staging buffer", *arguments))
        self._bytes = memoryview(ffi.buffer(self._pointer, size))

    def send(self, buffer: OpenCLBuffer, offset: int, data: memoryview) -> None:
        stream = self._stream
        stream.flush()  # in case Ctrl-C came between the last transfer and its flush
        self._done.wait()
        copy_bytes(self._bytes[: len(data)], data)
        status = lib.clEnqueueWriteBuffer(
            stream.queue, buffer.handle, False, offset, len(data), self._pointer, 0, NULL, self._done.renew()
        )
        stream.check_queued(status, "upload data")
        stream.flush()

    def request(self, parts: Sequence[Part]) -> None:
        stream, pointer, left = self._stream, self._pointer, len(parts)
        for buffer, offset, into in parts:
            left -= 1
            event = NULL if left else self._done.renew()
            status = lib.clEnqueueReadBuffer(
                stream.queue, buffer.handle, False, offset, into.nbytes, pointer, 0, NULL, event
            )
            stream.check_queued(status, "download data")
            pointer += into.nbytes
        stream.flush()

    def collect(self, parts: Sequence[Part]) -> None:
        self._done.wait()
        copy_out(self._bytes, parts)
