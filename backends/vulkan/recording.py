"""Replay from reusable command buffers."""

from collections.abc import Sequence
from typing import Any

from shoal.backends.interface import Command, Copy, Dispatch, Driver
from shoal.backends.support.emulated_replay import EmulatedReplay
from shoal.backends.vulkan.barriers import BEFORE_HOST
from shoal.backends.vulkan.native import check, lib, struct
from shoal.backends.vulkan.program import VulkanProgram
from shoal.backends.vulkan.stream import VulkanStream
from shoal.backends.vulkan.transfers import encode_clear, encode_copy

_MIN_WORTH_A_SUBMISSION = 5  # commands
# Each command buffer costs the device some microseconds, so short recordings are repeated in one.
_UNROLLED_COMMANDS = 128
_BUFFERS_PER_SUBMISSION = 16


class VulkanRecording:
    def __init__(self, driver: Driver, stream: VulkanStream, commands: Sequence[Command]) -> None:
        self._stream = stream
        self._commands = [
            command._replace(buffers=tuple(command.buffers)) if isinstance(command, Dispatch) else command
            for command in commands
        ]
        self._emulated = EmulatedReplay(driver, commands)
        self._encoded: dict[int, Any] = {}  # by how many times each holds the commands

    def replay(self, times: int) -> None:
        count = len(self._commands)
        if count * times < _MIN_WORTH_A_SUBMISSION:
            self._emulated.replay(times)
            return
        unrolled = max(1, _UNROLLED_COMMANDS >> (count - 1).bit_length())  # a power of two, as paced pieces are
        for repeats, uses in ((unrolled, times // unrolled), (1, times % unrolled)):
            for done in range(0, uses, _BUFFERS_PER_SUBMISSION):
                self._stream.submit_with([self._buffer(repeats)] * min(_BUFFERS_PER_SUBMISSION, uses - done))

    def release(self) -> None:
        while self._encoded:
            self._stream.free_commands(self._encoded.popitem()[1])
        self._commands = []
        self._emulated.release()

    def _buffer(self, repeats: int) -> Any:
        if repeats not in self._encoded:
            self._encoded[repeats] = self._encode(repeats)
        return self._encoded[repeats]

    def _encode(self, repeats: int) -> Any:
        buffer = self._stream.new_commands()
        reusable = struct("CommandBufferBeginInfo", flags=lib.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        check(lib.vkBeginCommandBuffer(buffer, reusable), "begin a recording")
        bound = None
        for command in self._commands * repeats:
            if isinstance(command, Dispatch):
                program = command.program
                assert isinstance(program, VulkanProgram)
                if program is not bound:
                    program.bind(buffer)
                    bound = program
                program.encode(buffer, command.groups, command.buffers, command.params)
            elif isinstance(command, Copy):
                encode_copy(buffer, *command)
            else:
                encode_clear(buffer, *command)
        lib.vkCmdPipelineBarrier(buffer, *BEFORE_HOST)
        check(lib.vkEndCommandBuffer(buffer), "finish a recording")
        return buffer
