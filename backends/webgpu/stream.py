"""A WebGPU queue, fed with batches of commands. Consecutive dispatches share a pass."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from shoal.backends.support.submission import BatchingStream
from shoal.backends.support.waiting import spin_seconds, wait_until
from shoal.backends.webgpu.abort_guard import AbortGuard
from shoal.backends.webgpu.native import NULL, Errors, Signal, ffi, lib, struct
from shoal.backends.webgpu.physical import WebGPUPhysicalDevice
from shoal.dsl.diagnostics import DeviceError

UNIFORM_BYTES = 256 << 10

_SUBMISSIONS_PER_CHECKPOINT = 16
_CHECKPOINTS = 3  # the host runs no further ahead than this, so that the queue's memory is bounded
# The guard's thread takes as long to wake as a GPU takes over a small job. So a GPU that was idle this recently, and
# which no watchdog can have reset since, is called directly.
_UNGUARDED_SECONDS = 0.05


class WebGPUStream(BatchingStream):
    def __init__(self, physical: WebGPUPhysicalDevice) -> None:
        super().__init__(grows_batches=physical.discrete)
        self.errors = Errors(self.lose)
        self.device = physical.open(self.errors)
        self.queue = lib.wgpuDeviceGetQueue(self.device)
        self.compute_pass: Any = None
        self.bound_pipeline: object = None
        self.bound_group: object = None
        self._encoder: Any = None
        self._has_writes = False  # queue writes wait for the next submission
        self._spin = spin_seconds(physical.kind)
        self._finished = ffi.new("WGPUCommandBuffer[1]")
        self._poll = partial(lib.wgpuDevicePoll, self.device, False, NULL)
        on_abort = partial(self.errors.note_loss, "wgpu panicked in a submission or a poll")
        self._guard = None if sys.platform == "win32" else AbortGuard(on_abort)
        self._is_guard_busy = False
        self._unguarded_seconds = _UNGUARDED_SECONDS if physical.kind == "gpu" else 0.0
        self._idle_at = 0.0
        self._checkpoint = Signal("QueueWorkDone")
        self._checkpoints = 0  # set, and not yet seen to be passed
        self._submissions = 0  # since the last checkpoint
        # Each batch's uniforms are written just ahead of it in the queue, so one buffer serves all.
        self.uniforms = self.new_buffer(UNIFORM_BYTES, lib.WGPUBufferUsage_Uniform | lib.WGPUBufferUsage_CopyDst)
        self._uniform_bytes = bytearray(UNIFORM_BYTES)
        self._uniform_pointer = ffi.from_buffer(self._uniform_bytes)
        self._uniform_end = 0
        self._uniform_alignment: int = max(16, physical.limits.minUniformBufferOffsetAlignment)

    def new_buffer(self, size: int, usage: int) -> Any:
        handle = lib.wgpuDeviceCreateBuffer(self.device, struct("BufferDescriptor", usage=usage, size=size))
        return self.checked(handle, lib.wgpuBufferRelease, f"allocate {size:,} bytes")

    def checked(self, handle: Any, release: Callable[[Any], None], doing: str) -> Any:
        """A new object, unless making it reported an error."""
        if self.errors.reported:
            if handle:
                release(handle)
            self.errors.check(doing)
        return handle

    def encoder(self) -> Any:
        """The open command encoder, outside any pass."""
        if self._encoder is None:
            self._throttle()
            self._encoder = lib.wgpuDeviceCreateCommandEncoder(self.device, NULL)
        self.end_pass()
        return self._encoder

    def begin_pass(self, descriptor: Any = NULL) -> Any:
        """Callers write `stream.compute_pass or stream.begin_pass()`."""
        begun = map(lib.wgpuCommandEncoderBeginComputePass, [self.encoder()], [descriptor])
        self.bound_pipeline = self.bound_group = None
        (self.compute_pass,) = begun  # unlike a call, this leaves Ctrl-C no gap in which to lose an open pass
        return self.compute_pass

    def end_pass(self) -> None:
        if (compute_pass := self.compute_pass) is not None:
            self.compute_pass = None
            lib.wgpuComputePassEncoderEnd(compute_pass)
            lib.wgpuComputePassEncoderRelease(compute_pass)

    def make_uniform_room(self, size: int) -> None:
        if self._uniform_end + size + self._uniform_alignment > UNIFORM_BYTES:
            self.submit()

    def place_uniform(self, params: bytes) -> int:
        """Their offset in `uniforms` for this batch, which must have room."""
        start = self._uniform_end
        end = start + len(params)
        self._uniform_bytes[start:end] = params
        self._uniform_end = end + -end % self._uniform_alignment
        return start

    def write(self, handle: Any, offset: int, data: memoryview) -> None:
        if self._encoder is not None:
            self.submit()  # the write would overtake these commands
        self._throttle()
        self.errors.check("upload data")
        self._has_writes = True
        lib.wgpuQueueWriteBuffer(self.queue, handle, offset, ffi.from_buffer(data), data.nbytes)
        self.errors.check("upload data")
        self.transferred(data.nbytes)

    def _submit_queued(self) -> None:
        self._join_guard()
        if self._encoder is None and not self._has_writes:
            return
        self._submissions += 1
        if self._encoder is not None:
            self._submit_encoder()
        else:
            self.errors.check("submit commands")
            self._call(partial(lib.wgpuQueueSubmit, self.queue, 0, NULL), "submit commands")
            self._has_writes = False
        if self._submissions >= _SUBMISSIONS_PER_CHECKPOINT:
            self._set_checkpoint()

    def _needed_guard(self) -> AbortGuard | None:
        return self._guard if perf_counter() - self._idle_at >= self._unguarded_seconds else None

    def _join_guard(self) -> None:
        """Whatever follows a guarded call in the queue comes here first, in case Ctrl-C cut the wait for it short."""
        if self._is_guard_busy and self._guard:
            self._guard.join()
            self._is_guard_busy = False

    def _call(self, call: Callable[[], object], doing: str) -> None:
        """Makes a call that aborts if the device is lost."""
        if guard := self._needed_guard():
            self._is_guard_busy = True
            guard.start(call)
            self._join_guard()
            self.errors.check(doing)
        else:
            call()

    def _set_checkpoint(self) -> None:
        self._submissions = 0
        self._checkpoints += 1
        lib.wgpuQueueOnSubmittedWorkDone(self.queue, self._checkpoint.info)

    def _submit_encoder(self) -> None:
        self.end_pass()
        if self._uniform_end:
            lib.wgpuQueueWriteBuffer(self.queue, self.uniforms, 0, self._uniform_pointer, self._uniform_end)
        encoder, finished, guard = self._encoder, self._finished, self._needed_guard()
        submission = partial(lib.wgpuQueueSubmit, self.queue, 1, finished)
        finishing = map(lib.wgpuCommandEncoderFinish, [encoder], [NULL])
        self._encoder, self._uniform_end = None, 0
        (finished[0],) = finishing  # as in `begin_pass`
        try:
            if not self.errors.reported:  # submitting an invalid command buffer would abort the process
                self._has_writes = False
                if guard:
                    self._is_guard_busy = True
                    guard.start(submission)
                else:
                    submission()
        finally:
            self._join_guard()
            lib.wgpuCommandBufferRelease(finished[0])
            lib.wgpuCommandEncoderRelease(encoder)
        try:
            self.errors.check("submit commands")
        except MemoryError as error:  # which would invite a retry, although commands were lost
            raise DeviceError(str(error)) from None

    def _throttle(self) -> None:
        self._join_guard()
        if self._checkpoints >= _CHECKPOINTS:
            passed = self._checkpoint.statuses
            self.wait_for(passed)
            self._checkpoints -= 1
            del passed[0]

    def wait_for(self, statuses: list[int], count: int = 1) -> None:
        """Waits until a signal has that many statuses."""

        def is_done() -> bool:
            self.errors.check("run a kernel")  # polling a lost device would abort the process
            # This runs the callbacks that are due. Its result claims that the queue is empty even when it isn't.
            self._call(self._poll, "run a kernel")
            return len(statuses) >= count

        if len(statuses) < count:
            wait_until(is_done, self._spin)

    def drained(self) -> None:
        """Notes that a wait has outlasted every submission."""
        self._submissions, self._idle_at = 0, perf_counter()

    def synchronize(self) -> None:
        self.submit()
        if self._submissions:
            self._set_checkpoint()
        passed = self._checkpoint.statuses
        self.wait_for(passed, self._checkpoints)
        self._checkpoints, self._idle_at = 0, perf_counter()
        del passed[:]
        self.errors.check("run a kernel")
