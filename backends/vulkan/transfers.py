"""Copies and fills, each between barriers, so that a dispatch need only order itself after other dispatches."""

from __future__ import annotations

from typing import Any

from shoal.backends.support.staging import copy_bytes
from shoal.backends.vulkan.memory import Allocator, Buffer
from shoal.backends.vulkan.native import NULL, ffi, lib, struct
from shoal.backends.vulkan.stream import Stream

MOST_UPDATE_BYTES = 65536  # of vkCmdUpdateBuffer

_COMPUTE = lib.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_TRANSFER = lib.VK_PIPELINE_STAGE_TRANSFER_BIT
_SHADER_ACCESS = lib.VK_ACCESS_SHADER_READ_BIT | lib.VK_ACCESS_SHADER_WRITE_BIT
_TRANSFER_ACCESS = lib.VK_ACCESS_TRANSFER_READ_BIT | lib.VK_ACCESS_TRANSFER_WRITE_BIT


def _barrier(earlier: int, written: int, later: int, accessed: int) -> tuple[Any, ...]:
    """The arguments of vkCmdPipelineBarrier, after the command buffer."""
    memory = struct("MemoryBarrier", srcAccessMask=written, dstAccessMask=accessed)
    return earlier, later, 0, 1, memory, 0, NULL, 0, NULL


BEFORE_DISPATCH = _barrier(_COMPUTE, lib.VK_ACCESS_SHADER_WRITE_BIT, _COMPUTE, _SHADER_ACCESS)
_BEFORE_TRANSFER = _barrier(_COMPUTE, lib.VK_ACCESS_SHADER_WRITE_BIT, _TRANSFER, _TRANSFER_ACCESS)
_AFTER_TRANSFER = _barrier(
    _TRANSFER, lib.VK_ACCESS_TRANSFER_WRITE_BIT, _COMPUTE | _TRANSFER, _SHADER_ACCESS | _TRANSFER_ACCESS
)
_AFTER_DOWNLOAD = _barrier(
    _TRANSFER,
    lib.VK_ACCESS_TRANSFER_WRITE_BIT,
    _COMPUTE | _TRANSFER | lib.VK_PIPELINE_STAGE_HOST_BIT,
    _TRANSFER_ACCESS | lib.VK_ACCESS_HOST_READ_BIT,
)


def _encode(command: Any, commands: Any, *arguments: Any, after: tuple[Any, ...] = _AFTER_TRANSFER) -> None:
    lib.vkCmdPipelineBarrier(commands, *_BEFORE_TRANSFER)
    try:
        command(commands, *arguments)
    finally:
        lib.vkCmdPipelineBarrier(commands, *after)


def encode_copy(
    commands: Any, source: Buffer, source_offset: int, target: Buffer, target_offset: int, size: int
) -> None:
    region = ffi.new("VkBufferCopy *", (source.start + source_offset, target.start + target_offset, size))
    _encode(lib.vkCmdCopyBuffer, commands, source.handle, target.handle, 1, region)


def encode_clear(commands: Any, buffer: Buffer, offset: int, size: int) -> None:
    _encode(lib.vkCmdFillBuffer, commands, buffer.handle, buffer.start + offset, size, 0)


def encode_update(commands: Any, buffer: Buffer, offset: int, data: bytes | memoryview) -> None:
    """The bytes travel in the command buffer."""
    source = ffi.from_buffer(data)
    _encode(lib.vkCmdUpdateBuffer, commands, buffer.handle, buffer.start + offset, len(source), source)


class Slot:
    """A mapped staging buffer, for either direction."""

    def __init__(self, stream: Stream, allocator: Allocator, size: int) -> None:
        self._stream = stream
        self._handle, self._bytes = allocator.mapped(size)
        self._serial = 0  # of the last batch to use it

    def send(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        self._stream.wait(self._serial)
        copy_bytes(self._bytes[: len(data)], data)
        self._start(self._handle, buffer.handle, (0, buffer.start + offset, len(data)), _AFTER_TRANSFER)

    def request(self, buffer: Buffer, offset: int, size: int) -> None:
        self._start(buffer.handle, self._handle, (buffer.start + offset, 0, size), _AFTER_DOWNLOAD)

    def collect(self, into: memoryview) -> None:
        self._stream.wait(self._serial)
        copy_bytes(into, self._bytes[: len(into)])

    def _start(self, source: Any, target: Any, region: tuple[int, int, int], after: tuple[Any, ...]) -> None:
        stream = self._stream
        commands = stream.commands or stream.begin()
        self._serial = stream.serial
        _encode(lib.vkCmdCopyBuffer, commands, source, target, 1, ffi.new("VkBufferCopy *", region), after=after)
        stream.submit()
