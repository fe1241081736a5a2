"""WebGPU buffers, the bind groups that hold them, and the mappable ones that transfers go through."""

from collections.abc import Sequence
from typing import Any

from shoal.backends.interface import Part
from shoal.backends.support.staging import copy_bytes, copy_out
from shoal.backends.webgpu.native import Signal, ffi, lib, struct
from shoal.backends.webgpu.stream import WebGPUStream
from shoal.dsl.diagnostics import DeviceError

_MAX_BIND_GROUPS = 1024  # for each layout


class WebGPUBuffer:
    __slots__ = ("handle", "size", "uses")

    def __init__(self, handle: Any, size: int) -> None:
        self.handle = handle
        self.size = size
        self.uses: set[tuple[Bindings, tuple[WebGPUBuffer, ...]]] = set()  # the bind groups that keep it alive

    def release(self) -> None:
        """wgpu keeps the memory until queued commands are done with it."""
        for bindings, buffers in list(self.uses):
            bindings.evict(buffers)
        lib.wgpuBufferRelease(self.handle)


def new_layout(stream: WebGPUStream, bindings: list[dict[str, int]]) -> Any:
    entries = ffi.new(
        "WGPUBindGroupLayoutEntry[]",
        [
            {"binding": k, "visibility": lib.WGPUShaderStage_Compute, "buffer": entry}
            for k, entry in enumerate(bindings)
        ],
    )
    descriptor = struct("BindGroupLayoutDescriptor", entryCount=len(entries), entries=entries)
    layout = lib.wgpuDeviceCreateBindGroupLayout(stream.device, descriptor)
    return stream.checked(layout, lib.wgpuBindGroupLayoutRelease, "lay out buffers")


def new_group(stream: WebGPUStream, layout: Any, ranges: list[tuple[Any, int]]) -> Any:
    """Binds each buffer's first so many bytes."""
    entries = ffi.new(
        "WGPUBindGroupEntry[]",
        [{"binding": k, "buffer": handle, "size": size} for k, (handle, size) in enumerate(ranges)],
    )
    descriptor = struct("BindGroupDescriptor", layout=layout, entryCount=len(entries), entries=entries)
    return stream.checked(
        lib.wgpuDeviceCreateBindGroup(stream.device, descriptor), lib.wgpuBindGroupRelease, "bind buffers"
    )


class Bindings:
    """A layout of storage buffers, and its bind groups."""

    def __init__(self, stream: WebGPUStream, writable: tuple[bool, ...]) -> None:
        self._stream = stream
        kinds = (lib.WGPUBufferBindingType_ReadOnlyStorage, lib.WGPUBufferBindingType_Storage)
        self.layout = new_layout(stream, [{"type": kinds[written]} for written in writable])
        self.groups: dict[tuple[WebGPUBuffer, ...], Any] = {}

    def add(self, buffers: tuple[WebGPUBuffer, ...]) -> Any:
        if len(self.groups) >= _MAX_BIND_GROUPS:
            self.evict(next(iter(self.groups)))
        group = new_group(self._stream, self.layout, [(buffer.handle, buffer.size) for buffer in buffers])
        for buffer in buffers:
            buffer.uses.add((self, buffers))
        self.groups[buffers] = group
        return group

    def evict(self, buffers: tuple[WebGPUBuffer, ...]) -> None:
        if group := self.groups.pop(buffers, None):
            lib.wgpuBindGroupRelease(group)
        for buffer in buffers:
            buffer.uses.discard((self, buffers))


class _Mappable:
    """A staging buffer. wgpu aborts if one is read while unmapped, or submitted while mapped."""

    def __init__(self, stream: WebGPUStream, size: int, usage: int, mode: int) -> None:
        self._stream = stream
        self._size = size
        self._mode = mode
        self._handle = stream.new_buffer(size, usage)
        self._signal = Signal("BufferMap")
        self._is_requested = False  # it is mapped, or will be

    def _map(self, size: int) -> None:
        self._signal.statuses.clear()
        self._is_requested = True
        lib.wgpuBufferMapAsync(self._handle, self._mode, 0, size, self._signal.info)

    def _mapped(self, size: int) -> memoryview:
        statuses = self._signal.statuses
        self._stream.wait_for(statuses)
        if statuses[0] != lib.WGPUMapAsyncStatus_Success:
            self._is_requested = False
            self._stream.errors.check("map a staging buffer")
            raise DeviceError("WebGPU failed to map a staging buffer")
        return memoryview(ffi.buffer(lib.wgpuBufferGetMappedRange(self._handle, 0, size), size))

    def _unmap(self) -> None:
        self._is_requested = False
        lib.wgpuBufferUnmap(self._handle)


class WebGPUUploadSlot(_Mappable):
    def __init__(self, stream: WebGPUStream, size: int) -> None:
        super().__init__(
            stream, size, lib.WGPUBufferUsage_MapWrite | lib.WGPUBufferUsage_CopySrc, lib.WGPUMapMode_Write
        )

    def send(self, buffer: WebGPUBuffer, offset: int, data: memoryview) -> None:
        stream = self._stream
        if not self._is_requested:
            stream.submit()  # Ctrl-C may have left a copy from here unsubmitted
            self._map(self._size)
        copy_bytes(self._mapped(len(data)), data)
        self._unmap()
        lib.wgpuCommandEncoderCopyBufferToBuffer(stream.encoder(), self._handle, 0, buffer.handle, offset, len(data))
        stream.submit()
        self._map(self._size)


class WebGPUDownloadSlot(_Mappable):
    def __init__(self, stream: WebGPUStream, size: int) -> None:
        super().__init__(stream, size, lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst, lib.WGPUMapMode_Read)
        self._requested_bytes = 0

    def request(self, parts: Sequence[Part]) -> None:
        stream = self._stream
        if self._is_requested:
            self._mapped(4)
            self._unmap()
        encoder, size = stream.encoder(), 0
        for buffer, offset, into in parts:
            lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, buffer.handle, offset, self._handle, size, into.nbytes)
            size += into.nbytes
        stream.submit()
        self._requested_bytes = size
        self._map(size)

    def collect(self, parts: Sequence[Part]) -> None:
        copy_out(self._mapped(self._requested_bytes), parts)
        self._unmap()
