"""CUDA's driver API, for exchanging memory with other libraries. It needs no extra, and runs no kernel."""

import ctypes
import functools
import os
import sys
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from shoal.dsl.diagnostics import DeviceError

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_OUT_OF_MEMORY = 2
_OPAQUE_FD = 1


class _Handle(ctypes.Union):
    _fields_ = (("fd", c_int), ("win32", c_void_p * 2))


class _MemoryDescription(ctypes.Structure):
    """CUDA_EXTERNAL_MEMORY_HANDLE_DESC"""

    _fields_ = (("type", c_int), ("handle", _Handle), ("size", c_uint64), ("flags", c_uint), ("reserved", c_uint * 16))


class _BufferDescription(ctypes.Structure):
    """CUDA_EXTERNAL_MEMORY_BUFFER_DESC"""

    _fields_ = (("offset", c_uint64), ("size", c_uint64), ("flags", c_uint), ("reserved", c_uint * 16))


@functools.cache
def load_driver() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError as error:
        raise DeviceError(f"can't load CUDA's driver: {error}") from None
    if status := library.cuInit(0):
        raise DeviceError(f"CUDA's driver failed to start: error {status}")
    return library


def _call(name: str, *arguments: Any) -> None:
    library = load_driver()
    if status := getattr(library, name)(*arguments):
        text = ctypes.c_char_p()
        library.cuGetErrorName(status, byref(text))
        error = MemoryError if status == _OUT_OF_MEMORY else DeviceError
        raise error(f"CUDA's {name} failed: {text.value.decode() if text.value else status}")


def _handle(ordinal: int) -> c_int:
    handle = c_int()
    _call("cuDeviceGet", byref(handle), ordinal)
    return handle


def find_ordinal(uuid: bytes) -> int | None:
    """CUDA's number for the GPU, if there is a driver and it shows that GPU to this process."""
    count, found = c_int(), ctypes.create_string_buffer(16)
    try:
        _call("cuDeviceGetCount", byref(count))
        for ordinal in range(count.value):
            _call("cuDeviceGetUuid_v2", found, _handle(ordinal))
            if found.raw == uuid:
                return ordinal
    except (DeviceError, AttributeError):  # the latter from a driver too old to have the function
        pass
    return None


class PrimaryContext:
    """A GPU's primary context, which PyTorch, CuPy and JAX all use. Every method waits for what it starts."""

    def __init__(self, ordinal: int) -> None:
        self._context = c_void_p()
        _call("cuDevicePrimaryCtxRetain", byref(self._context), _handle(ordinal))

    def _call(self, name: str, *arguments: Any) -> None:
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            _call(name, *arguments)
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def synchronize(self) -> None:
        """Waits for every stream."""
        self._call("cuCtxSynchronize")

    def copy(self, target: int, source: int, size: int) -> None:
        """Copies between any two addresses, on the host or on a GPU."""
        if size:
            self._call("cuMemcpy", c_uint64(target), c_uint64(source), c_size_t(size))
            self.synchronize()

    def map(self, descriptor: int, size: int) -> tuple[c_void_p, int]:
        """Takes over another API's allocation, given as a file descriptor. Gives its handle and its address."""
        memory, address = c_void_p(), c_uint64()
        described = _MemoryDescription(_OPAQUE_FD, _Handle(descriptor), size)
        try:
            self._call("cuImportExternalMemory", byref(memory), byref(described))
        except (DeviceError, MemoryError):
            os.close(descriptor)
            raise
        try:
            self._call("cuExternalMemoryGetMappedBuffer", byref(address), memory, byref(_BufferDescription(0, size)))
        except (DeviceError, MemoryError):
            self._call("cuDestroyExternalMemory", memory)
            raise
        return memory, address.value

    def unmap(self, memory: c_void_p, address: int) -> None:
        self._call("cuMemFree_v2", c_uint64(address))
        self._call("cuDestroyExternalMemory", memory)


context = functools.cache(PrimaryContext)
