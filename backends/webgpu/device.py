"""An open WebGPU device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from shoal.backends.interface import BlobCache, Command, Dispatch, Driver, Part, Shader, Sharing
from shoal.backends.support.memory_budget import UNKNOWN, MemoryBudget, host_memory
from shoal.backends.support.paced_replay import PacedReplay
from shoal.backends.support.staging import SMALL_BYTES, Staging
from shoal.backends.support.timer_pool import TIMERS, Interval, TimerPool
from shoal.backends.webgpu.memory import WebGPUBuffer, WebGPUDownloadSlot, WebGPUUploadSlot
from shoal.backends.webgpu.native import lib, struct
from shoal.backends.webgpu.physical import WebGPUPhysicalDevice
from shoal.backends.webgpu.probe import probe_subgroups
from shoal.backends.webgpu.program import WebGPUProgram, WebGPUProgramBuilder
from shoal.backends.webgpu.recording import WebGPURecording
from shoal.backends.webgpu.rehearsal import Rehearsal
from shoal.backends.webgpu.stream import WebGPUStream
from shoal.dsl.diagnostics import DeviceError, UnsupportedError

_STORAGE = lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_CopySrc | lib.WGPUBufferUsage_CopyDst
_TIMER_BYTES = 16


class WebGPUDriver(Driver):
    def __init__(self, physical: WebGPUPhysicalDevice) -> None:
        self.target = physical.target(1)
        self.sharing: Sharing | None = None
        self._physical = physical
        self._stream = stream = WebGPUStream(physical)
        self._budget = MemoryBudget(UNKNOWN if physical.discrete else host_memory(), stream.synchronize)
        self._programs = WebGPUProgramBuilder(stream)
        self._rehearsal = Rehearsal(physical) if self.target.has("refuses_valid_shaders") else None
        self._staging = Staging(partial(WebGPUUploadSlot, stream), partial(WebGPUDownloadSlot, stream))
        self._timer_pool = TimerPool(self._read_timers)
        self._timestamps: Any = None
        if physical.has_subgroups():
            with suppress(DeviceError):  # a driver that can't compile the probe can still do without subgroups
                self.target = physical.target(probe_subgroups(self, self._programs.build))

    @property
    def is_lost(self) -> bool:
        return bool(self._stream.loss)

    def allocate(self, size: int) -> WebGPUBuffer:
        if size > (limit := self._physical.limits.maxBufferSize):
            raise MemoryError(f"can't allocate {size:,} bytes: a WebGPU buffer here holds at most {limit:,}")
        return WebGPUBuffer(self._budget.allocate(size, partial(self._stream.new_buffer, usage=_STORAGE)), size)

    def free(self, buffer: WebGPUBuffer) -> None:
        self._budget.freed(buffer.size)
        buffer.release()

    def write(self, buffer: WebGPUBuffer, offset: int, data: memoryview) -> None:
        if data.nbytes <= SMALL_BYTES:
            self._stream.write(buffer.handle, offset, data)
        else:
            self._staging.write(buffer, offset, data)

    def read_all(self, parts: Sequence[Part]) -> None:
        self._staging.read_all(parts)
        self._stream.drained()

    def copy(
        self, source: WebGPUBuffer, source_offset: int, target: WebGPUBuffer, target_offset: int, size: int
    ) -> None:
        encoder = self._stream.encoder()
        lib.wgpuCommandEncoderCopyBufferToBuffer(
            encoder, source.handle, source_offset, target.handle, target_offset, size
        )
        self._stream.transferred(size)

    def clear(self, buffer: WebGPUBuffer, offset: int, size: int) -> None:
        lib.wgpuCommandEncoderClearBuffer(self._stream.encoder(), buffer.handle, offset, size)
        self._stream.transferred(size)

    def compile(self, shader: Shader, cache: BlobCache) -> WebGPUProgram:
        self.precompile(shader, cache)
        return self._programs.build(shader)

    def precompile(self, shader: Shader, cache: BlobCache) -> None:
        if self._rehearsal:
            self._rehearsal.require_accepted(shader, cache)

    def start_compiler(self) -> None:
        if self._rehearsal:
            self._rehearsal.open_spare()

    def record(self, commands: Sequence[Command]) -> PacedReplay:
        return PacedReplay(self, self._stream, commands, WebGPURecording(self, self._stream, commands))

    def synchronize(self) -> None:
        self._stream.synchronize()

    def timed(self, dispatch: Dispatch) -> Callable[[], Interval]:
        if not self._physical.has_timestamps:
            raise UnsupportedError(f"{self._physical.name} has no timestamps under WebGPU")
        if self._timestamps is None:
            descriptor = struct("QuerySetDescriptor", type=lib.WGPUQueryType_Timestamp, count=2 * TIMERS)
            queries = lib.wgpuDeviceCreateQuerySet(self._stream.device, descriptor)
            self._timestamps = self._stream.checked(queries, lib.wgpuQuerySetRelease, "create timers")
        return self._timer_pool.time(partial(self._run_timed, dispatch))

    def _run_timed(self, dispatch: Dispatch, timer: int) -> None:
        program = dispatch.program
        assert isinstance(program, WebGPUProgram)
        writes = struct(
            "PassTimestampWrites",
            querySet=self._timestamps,
            beginningOfPassWriteIndex=2 * timer,
            endOfPassWriteIndex=2 * timer + 1,
        )
        timed_pass = struct("ComputePassDescriptor", timestampWrites=writes)
        program.launch(dispatch.groups, dispatch.buffers, dispatch.params, timed_pass)
        self._stream.end_pass()

    def _read_timers(self, count: int) -> list[Interval]:
        stream, size = self._stream, count * _TIMER_BYTES
        stream.synchronize()  # Metal may otherwise resolve a timestamp before it is written
        usage = lib.WGPUBufferUsage_QueryResolve | lib.WGPUBufferUsage_CopySrc
        resolved = WebGPUBuffer(stream.new_buffer(size, usage), size)
        ticks = memoryview(bytearray(size)).cast("Q")
        try:
            lib.wgpuCommandEncoderResolveQuerySet(stream.encoder(), self._timestamps, 0, 2 * count, resolved.handle, 0)
            self.read(resolved, 0, ticks)
        finally:
            resolved.release()
        numerator, denominator = lib.wgpuQueueGetTimestampPeriod(stream.queue).as_integer_ratio()
        times = [tick * numerator // denominator for tick in ticks]
        return list(zip(times[::2], times[1::2], strict=True))
