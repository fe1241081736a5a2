"""An open OpenCL device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from shoal.backends.interface import BlobCache, Command, Dispatch, Driver, Part, Shader, Sharing
from shoal.backends.opencl.memory import OpenCLBuffer, OpenCLSlot, new_buffer
from shoal.backends.opencl.native import NULL, check, cl, ffi, lib, status_name
from shoal.backends.opencl.physical import OpenCLPhysicalDevice
from shoal.backends.opencl.program import OpenCLProgram, OpenCLProgramBuilder
from shoal.backends.opencl.sharing import PoclHostSharing
from shoal.backends.opencl.stream import OpenCLEvent, OpenCLStream
from shoal.backends.support.emulated_replay import EmulatedReplay
from shoal.backends.support.memory_budget import MemoryBudget
from shoal.backends.support.paced_replay import PacedReplay
from shoal.backends.support.staging import SMALL_BYTES, Staging
from shoal.backends.support.timer_pool import Interval, TimerPool
from shoal.backends.workarounds.detection import mach_tick_nanoseconds

_ZERO = bytes(4)
_MAX_FILL_BYTES = 1 << 30  # keeps clear of drivers that count a fill's bytes in 32 bits


class OpenCLDriver(Driver):
    def __init__(self, physical: OpenCLPhysicalDevice) -> None:
        self.target = physical.target()
        self._on_host = physical.kind == "cpu"
        self._stream = stream = OpenCLStream(physical)
        self.sharing: Sharing | None = PoclHostSharing(stream) if self._on_host and physical.is_pocl else None
        self._budget = MemoryBudget(physical.memory_bytes, stream.synchronize)
        self._programs = OpenCLProgramBuilder(physical, stream)
        self._staging = Staging(partial(OpenCLSlot, stream), partial(OpenCLSlot, stream))
        self._timer_pool = TimerPool(self._read_timers)
        self._timers: list[OpenCLEvent] = []
        self._before_timer = stream.new_event()
        self._tick_nanoseconds = mach_tick_nanoseconds() if physical.is_apple else (1, 1)
        self._last_fill = stream.new_event() if self.target.has("fills_need_events") else None

    @property
    def is_lost(self) -> bool:
        return bool(self._stream.loss)

    def allocate(self, size: int) -> OpenCLBuffer:
        return self._budget.allocate(size, self._new_buffer)

    def _new_buffer(self, size: int) -> OpenCLBuffer:
        """Drivers put off allocating until first use, unless the memory is the host's; so use it, to fail now."""
        buffer = new_buffer(self._stream, size, self._on_host)
        if not self._on_host:
            if status := self._fill(buffer, 0, len(_ZERO)):
                lib.clReleaseMemObject(buffer.handle)
                self.synchronize()  # which raises if the cause is a lost device
                if status == cl.status_code.OUT_OF_RESOURCES:
                    raise MemoryError(f"OpenCL failed to allocate {size:,} bytes: {status_name(status)}")
                check(status, f"allocate {size:,} bytes")
            self._stream.transferred(len(_ZERO))
        return buffer

    def free(self, buffer: OpenCLBuffer) -> None:
        if buffer.borrowed is None:
            self._budget.freed(buffer.size)
        else:
            self.synchronize()  # OpenCL can't keep that memory for the queued commands
            buffer.borrowed = None
        check(lib.clReleaseMemObject(buffer.handle), "free a buffer")

    def write(self, buffer: OpenCLBuffer, offset: int, data: memoryview) -> None:
        if self._on_host and data.nbytes > SMALL_BYTES:
            self._transfer_directly(lib.clEnqueueWriteBuffer, buffer, offset, data)
        else:
            self._staging.write(buffer, offset, data)

    def read_all(self, parts: Sequence[Part]) -> None:
        if self._on_host and any(into.nbytes > SMALL_BYTES for _, _, into in parts):
            for part in parts:
                self._transfer_directly(lib.clEnqueueReadBuffer, *part)
        else:
            self._staging.read_all(parts)
            self._stream.drained()

    def _transfer_directly(self, transfer: Any, buffer: OpenCLBuffer, offset: int, data: memoryview) -> None:
        self.synchronize()  # Ctrl-C can't interrupt the blocking call
        pointer = ffi.from_buffer(data)
        status = transfer(self._stream.queue, buffer.handle, True, offset, data.nbytes, pointer, 0, NULL, NULL)
        check(status, "transfer data")

    def copy(
        self, source: OpenCLBuffer, source_offset: int, target: OpenCLBuffer, target_offset: int, size: int
    ) -> None:
        status = lib.clEnqueueCopyBuffer(
            self._stream.queue, source.handle, target.handle, source_offset, target_offset, size, 0, NULL, NULL
        )
        self._stream.check_queued(status, "copy a buffer")
        self._stream.transferred(size)

    def clear(self, buffer: OpenCLBuffer, offset: int, size: int) -> None:
        for done in range(0, size, _MAX_FILL_BYTES):
            status = self._fill(buffer, offset + done, min(_MAX_FILL_BYTES, size - done))
            self._stream.check_queued(status, "clear a buffer")
        self._stream.transferred(size)

    def _fill(self, buffer: OpenCLBuffer, offset: int, size: int) -> int:
        event = self._last_fill.renew() if self._last_fill else NULL
        return int(
            lib.clEnqueueFillBuffer(self._stream.queue, buffer.handle, _ZERO, len(_ZERO), offset, size, 0, NULL, event)
        )

    def compile(self, shader: Shader, cache: BlobCache) -> OpenCLProgram:
        return self._programs.build(shader, cache)

    def precompile(self, shader: Shader, cache: BlobCache) -> None:
        self._programs.precompile(shader, cache)

    def start_compiler(self) -> None:
        self._programs.start_compiler()

    def record(self, commands: Sequence[Command]) -> PacedReplay:
        return PacedReplay(self, self._stream, commands, EmulatedReplay(self, commands))

    def synchronize(self) -> None:
        self._stream.synchronize()

    def timed(self, dispatch: Dispatch) -> Callable[[], Interval]:
        return self._timer_pool.time(partial(self._run_timed, dispatch))

    def _run_timed(self, dispatch: Dispatch, timer: int) -> None:
        """Runs the dispatch on the side queue, with events holding its place in the main one."""
        stream, program = self._stream, dispatch.program
        assert isinstance(program, OpenCLProgram)
        if timer == len(self._timers):
            self._timers.append(stream.new_event())
        side, event = stream.side_queue(), self._timers[timer].renew()
        stream.mark(self._before_timer)
        check(lib.clEnqueueBarrierWithWaitList(side, 1, self._before_timer.pointer, NULL), "time a kernel")
        try:
            program.enqueue(side, dispatch.groups, dispatch.buffers, dispatch.params, event)
        finally:
            lib.clFlush(side)
            if event[0]:
                check(lib.clEnqueueBarrierWithWaitList(stream.queue, 1, event, NULL), "time a kernel")

    def _read_timers(self, count: int) -> list[Interval]:
        self.synchronize()
        ticks, (numerator, denominator) = ffi.new("uint64_t *"), self._tick_nanoseconds

        def read(event: OpenCLEvent, moment: int) -> int:
            check(lib.clGetEventProfilingInfo(event.pointer[0], moment, 8, ticks, NULL), "read a timer")
            return int(ticks[0]) * numerator // denominator

        return [
            (read(event, cl.profiling_info.START), read(event, cl.profiling_info.END)) for event in self._timers[:count]
        ]
