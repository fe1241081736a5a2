"""Replay. Command buffers can't be reused, so runs of dispatches become lists of calls with nothing to decide."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from shoal.backends.interface import Command, Dispatch, Driver
from shoal.backends.support.emulated_replay import EmulatedReplay
from shoal.backends.support.submission import dispatch_bytes
from shoal.backends.webgpu.native import lib
from shoal.backends.webgpu.program import WebGPUProgram
from shoal.backends.webgpu.stream import WebGPUStream

_MIN_RUN = 4  # a shorter one is quicker launch by launch, which skips whatever is still bound
_MAX_RUN = 16  # dispatches between chances to submit


def _is_fixed(command: Command) -> bool:
    """Whether its calls are the same each time, as they aren't if its parameters need a place among the uniforms."""
    return (
        isinstance(command, Dispatch) and isinstance(command.program, WebGPUProgram) and command.program.has_immediates
    )


class _DispatchRun:
    """Consecutive dispatches, as calls. It has bind groups of its own, since cached ones may be evicted."""

    def __init__(self, stream: WebGPUStream, dispatches: Sequence[Any]) -> None:
        self._stream = stream
        self._programs = [dispatch.program for dispatch in dispatches]  # they own the pipelines
        self._groups: list[Any] = []
        self._calls: list[tuple[Callable[..., None], tuple[Any, ...]]] = []
        self._bytes = 0
        for k, (program, (x, y, z), buffers, params) in enumerate(dispatches):
            self._groups.append(program.new_group(buffers))
            is_bound = k > 0 and program is self._programs[k - 1]
            self._calls += program.calls((x, y, z), self._groups[-1], params)[is_bound:]
            self._bytes += dispatch_bytes(x * y * z * program.group_size, buffers)

    def replay(self, times: int) -> None:
        stream = self._stream
        for _ in range(times):
            compute_pass = stream.compute_pass or stream.begin_pass()
            stream.bound_pipeline = stream.bound_group = None
            for call, arguments in self._calls:
                call(compute_pass, *arguments)
            stream.dispatched_many(len(self._programs), self._bytes)

    def release(self) -> None:
        self._calls, self._programs = [], []
        while self._groups:
            lib.wgpuBindGroupRelease(self._groups.pop())


class WebGPURecording:
    def __init__(self, driver: Driver, stream: WebGPUStream, commands: Sequence[Command]) -> None:
        self._parts: list[EmulatedReplay | _DispatchRun] = []
        for is_fixed, neighbours in groupby(commands, _is_fixed):
            run = list(neighbours)
            if is_fixed and len(run) >= _MIN_RUN:
                starts = range(0, len(run), _MAX_RUN)
                self._parts += [_DispatchRun(stream, run[start : start + _MAX_RUN]) for start in starts]
            else:
                self._parts.append(EmulatedReplay(driver, run))

    def replay(self, times: int) -> None:
        if len(self._parts) == 1:
            self._parts[0].replay(times)
            return
        for _ in range(times):
            for part in self._parts:
                part.replay(1)

    def release(self) -> None:
        while self._parts:
            self._parts.pop().release()
