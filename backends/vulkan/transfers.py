"""Copies and fills, each between barriers."""

from collections.abc import Sequence
from typing import Any

from shoal.backends.interface import Part
from shoal.backends.support.staging import copy_bytes, copy_out
from shoal.backends.vulkan.barriers import AFTER_TRANSFER, BEFORE_TRANSFER
from shoal.backends.vulkan.memory import Allocator, VulkanBuffer
from shoal.backends.vulkan.native import ffi, lib
from shoal.backends.vulkan.stream import VulkanStream

MAX_UPDATE_BYTES = 65536  # of vkCmdUpdateBuffer


def _encode(command: Any, commands: Any, *arguments: Any) -> None:
    lib.vkCmdPipelineBarrier(commands, *BEFORE_TRANSFER)
    try:
        command(commands, *arguments)
    finally:
        lib.vkCmdPipelineBarrier(commands, *AFTER_TRANSFER)


def encode_copy(
    commands: Any, source: VulkanBuffer, source_offset: int, target: VulkanBuffer, target_offset: int, size: int
) -> None:
    region = ffi.new("VkBufferCopy *", (source.start + source_offset, target.start + target_offset, size))
    _encode(lib.vkCmdCopyBuffer, commands, source.handle, target.handle, 1, region)


def encode_clear(commands: Any, buffer: VulkanBuffer, offset: int, size: int) -> None:
    _encode(lib.vkCmdFillBuffer, commands, buffer.handle, buffer.start + offset, size, 0)


def encode_update(commands: Any, buffer: VulkanBuffer, offset: int, data: bytes | memoryview) -> None:
    """The bytes travel in the command buffer."""
    source = ffi.from_buffer(data)
    _encode(lib.vkCmdUpdateBuffer, commands, buffer.handle, buffer.start + offset, len(source), source)


class VulkanSlot:
    """A mapped staging buffer, for either direction."""

    def __init__(self, stream: VulkanStream, allocator: Allocator, size: int) -> None:
        self._stream = stream
        self._handle, self._bytes = allocator.mapped(size)
        self._serial = 0  # of the last batch to use it

    def send(self, buffer: VulkanBuffer, offset: int, data: memoryview) -> None:
        self._stream.wait(self._serial)
        copy_bytes(self._bytes[: len(data)], data)
        region = ffi.new("VkBufferCopy *", (0, buffer.start + offset, len(data)))
        self._start(lib.vkCmdCopyBuffer, self._handle, buffer.handle, 1, region)

    def request(self, parts: Sequence[Part]) -> None:
        self._start(self._gather, parts)

    def _gather(self, commands: Any, parts: Sequence[Part]) -> None:
        start = 0
        for buffer, offset, into in parts:
            region = ffi.new("VkBufferCopy *", (buffer.start + offset, start, into.nbytes))
            lib.vkCmdCopyBuffer(commands, buffer.handle, self._handle, 1, region)
            start += into.nbytes

    def collect(self, parts: Sequence[Part]) -> None:
        self._stream.wait(self._serial)
        copy_out(self._bytes, parts)

    def _start(self, command: Any, *arguments: Any) -> None:
        stream = self._stream
        commands = stream.commands or stream.begin()
        self._serial = stream.serial
        _encode(command, commands, *arguments)
        stream.submit()
