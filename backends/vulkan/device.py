"""An open Vulkan device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from shoal.backends.interface import BlobCache, Command, Dispatch, Driver, Part, Shader, Sharing
from shoal.backends.support.paced_replay import PacedReplay
from shoal.backends.support.staging import Staging
from shoal.backends.support.timer_pool import TIMERS, Interval, TimerPool
from shoal.backends.vulkan.glslang import compile_glsl
from shoal.backends.vulkan.memory import Allocator, VulkanBuffer
from shoal.backends.vulkan.native import check, create, ffi, lib
from shoal.backends.vulkan.physical import VulkanPhysicalDevice
from shoal.backends.vulkan.program import VulkanProgram, VulkanProgramBuilder
from shoal.backends.vulkan.recording import VulkanRecording
from shoal.backends.vulkan.sharing import CudaSharing
from shoal.backends.vulkan.stream import VulkanStream
from shoal.backends.vulkan.transfers import VulkanSlot, encode_clear, encode_copy, encode_update
from shoal.dsl.diagnostics import UnsupportedError

_MAX_INLINE_UPLOAD = 4096  # command buffers keep the memory that their largest batch took
_MAX_DIRECT_READ = 128  # each 16 bytes or so cross the bus alone


class VulkanDriver(Driver):
    def __init__(self, physical: VulkanPhysicalDevice) -> None:
        self._physical = physical
        self._stream = stream = VulkanStream(physical, physical.open())
        self._allocator = Allocator(physical, stream)
        self.sharing: Sharing | None = None
        if physical.may_share_with_cuda():
            self.sharing = CudaSharing(stream.device, physical.uuid, self._allocator)
        self._programs = VulkanProgramBuilder(physical, stream, self._allocator)
        slot = partial(VulkanSlot, stream, self._allocator)
        self._staging = Staging(slot, slot)
        self._timer_pool = TimerPool(self._read_timers)
        self._timestamps: Any = None
        self.target = physical.target(self._allocator.heap_bytes)

    @property
    def is_lost(self) -> bool:
        return bool(self._stream.loss)

    def allocate(self, size: int) -> VulkanBuffer:
        return self._allocator.allocate(size)

    def free(self, buffer: VulkanBuffer) -> None:
        self._allocator.free(buffer)

    def write(self, buffer: VulkanBuffer, offset: int, data: memoryview) -> None:
        if data.nbytes > _MAX_INLINE_UPLOAD:
            self._staging.write(buffer, offset, data)
            return
        stream = self._stream
        encode_update(stream.commands or stream.begin(), buffer, offset, data)
        stream.transferred(data.nbytes)

    def read_all(self, parts: Sequence[Part]) -> None:
        for buffer, _, into in parts:
            if buffer.slab.window is None or into.nbytes > _MAX_DIRECT_READ:
                self._staging.read_all(parts)
                return
        self._stream.synchronize()
        for buffer, offset, into in parts:
            start = buffer.start + offset
            into.cast("B")[:] = buffer.slab.window[start : start + into.nbytes]

    def copy(
        self, source: VulkanBuffer, source_offset: int, target: VulkanBuffer, target_offset: int, size: int
    ) -> None:
        stream = self._stream
        encode_copy(stream.commands or stream.begin(), source, source_offset, target, target_offset, size)
        stream.transferred(size)

    def clear(self, buffer: VulkanBuffer, offset: int, size: int) -> None:
        stream = self._stream
        encode_clear(stream.commands or stream.begin(), buffer, offset, size)
        stream.transferred(size)

    def compile(self, shader: Shader, cache: BlobCache) -> VulkanProgram:
        return self._programs.build(shader, compile_glsl(shader.source, cache))

    def precompile(self, shader: Shader, cache: BlobCache) -> None:
        self._programs.precompile(shader, compile_glsl(shader.source, cache))

    def record(self, commands: Sequence[Command]) -> PacedReplay:
        return PacedReplay(self, self._stream, commands, VulkanRecording(self, self._stream, commands))

    def synchronize(self) -> None:
        self._stream.synchronize()

    def timed(self, dispatch: Dispatch) -> Callable[[], Interval]:
        if not self._physical.timestamp_bits:
            raise UnsupportedError(f"{self._physical.name} has no timestamps under Vulkan")
        self._timestamps = self._timestamps or create(
            "QueryPool", self._stream.device, queryType=lib.VK_QUERY_TYPE_TIMESTAMP, queryCount=2 * TIMERS
        )
        return self._timer_pool.time(partial(self._run_timed, dispatch))

    def _run_timed(self, dispatch: Dispatch, timer: int) -> None:
        stream, program, finished = self._stream, dispatch.program, lib.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        assert isinstance(program, VulkanProgram)
        commands = stream.commands or stream.begin()
        stream.bound = None
        program.bind(commands)
        lib.vkCmdResetQueryPool(commands, self._timestamps, 2 * timer, 2)
        lib.vkCmdWriteTimestamp(commands, finished, self._timestamps, 2 * timer)
        program.encode(commands, dispatch.groups, dispatch.buffers, dispatch.params)
        lib.vkCmdWriteTimestamp(commands, finished, self._timestamps, 2 * timer + 1)
        x, y, z = dispatch.groups
        stream.dispatched(x * y * z * program.group_size, dispatch.buffers)

    def _read_timers(self, count: int) -> list[Interval]:
        self.synchronize()
        ticks = ffi.new("uint64_t[]", 2 * count)
        flags = lib.VK_QUERY_RESULT_64_BIT | lib.VK_QUERY_RESULT_WAIT_BIT
        device, size = self._stream.device, ffi.sizeof(ticks)
        result = lib.vkGetQueryPoolResults(device, self._timestamps, 0, 2 * count, size, ticks, 8, flags)
        check(result, "read timestamps")
        numerator, denominator = self._physical.timestamp_period.as_integer_ratio()
        wrap = 1 << self._physical.timestamp_bits
        pairs = zip(list(ticks)[::2], list(ticks)[1::2], strict=True)
        return [
            (start * numerator // denominator, (start + (end - start) % wrap) * numerator // denominator)
            for start, end in pairs
        ]
