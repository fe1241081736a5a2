"""CUDA's buffers, and the pinned memory that transfers go through."""

import ctypes
from collections.abc import Sequence
from typing import TypeAlias

from shoal.backends.cuda.native import cu
from shoal.backends.cuda.stream import CudaEvent, CudaStream
from shoal.backends.interface import Part
from shoal.backends.support.staging import copy_bytes, copy_out

CudaBuffer: TypeAlias = int  # its address, which is all that a launch needs, and all that is known of another library's


class CudaSlot:
    """Pinned host memory, which the GPU's copy engines reach directly."""

    def __init__(self, stream: CudaStream, size: int) -> None:
        self._stream = stream
        self._context = context = stream.context
        self._done = CudaEvent(context)
        self._address = int(context.call_now("allocate a staging buffer", cu.cuMemHostAlloc, size, 0))
        self._bytes = memoryview((ctypes.c_char * size).from_address(self._address)).cast("B")

    def send(self, buffer: CudaBuffer, offset: int, data: memoryview) -> None:
        self._done.wait()
        copy_bytes(self._bytes[: len(data)], data)
        stream = self._stream.next()
        try:
            self._context.call("upload data", cu.cuMemcpyHtoDAsync, buffer + offset, self._address, len(data), stream)
        finally:
            self._done.record(stream)

    def request(self, parts: Sequence[Part]) -> None:
        stream, address = self._stream.next(), self._address
        for buffer, offset, into in parts:
            self._context.call("download data", cu.cuMemcpyDtoHAsync, address, buffer + offset, into.nbytes, stream)
            address += into.nbytes
        self._done.record(stream)

    def collect(self, parts: Sequence[Part]) -> None:
        self._done.wait()
        copy_out(self._bytes, parts)
