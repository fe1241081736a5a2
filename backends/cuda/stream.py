"""The order of a device's commands, which may go to any of CUDA's streams, and waiting for them.

Commands go to the default stream, unless a thread has entered another library's. Wherever two in a row are on different
streams, an event orders them on the GPU. So they all take effect in the order given, as on any other backend, and the
memory pool needs to know nothing of streams. Commands that another library captures into a graph don't run now, so they
stand outside that order.
"""

import threading

from shoal.backends.cuda.native import CudaContext, cu, unpack
from shoal.backends.interface import DEFAULT_STREAM
from shoal.backends.support.waiting import spin_seconds, wait_until
from shoal.dsl.diagnostics import DeviceError

_LEFT = -1  # stands for a stream that may no longer exist
_CAPTURE = -2  # stands for a thread's `capture`, for as long as that is being captured
_SPIN = spin_seconds("gpu")
_NOT_READY = cu.CUresult.CUDA_ERROR_NOT_READY


class CudaEvent:
    def __init__(self, context: CudaContext, is_timed: bool = False) -> None:
        self._context = context
        flags = cu.CUevent_flags.CU_EVENT_DEFAULT if is_timed else cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self.handle = context.call("create an event", cu.cuEventCreate, int(flags))

    def record(self, stream: int) -> None:
        self._context.call("record an event", cu.cuEventRecord, self.handle, stream)

    def hold_back(self, stream: int) -> None:
        """Makes the stream's later commands wait for the event. The host doesn't."""
        self._context.call("order two streams", cu.cuStreamWaitEvent, stream, self.handle, 0)

    def is_done(self) -> bool:
        returned = self._context.attempt(cu.cuEventQuery, self.handle)
        if returned[0] == _NOT_READY:
            return False
        unpack(returned, "run a kernel")
        return True

    def wait(self) -> None:
        wait_until(self.is_done, _SPIN)


class _Entered(threading.local):
    stream = DEFAULT_STREAM
    capture = DEFAULT_STREAM


class CudaStream:
    """One in-order queue of commands, over however many of CUDA's streams."""

    def __init__(self, context: CudaContext) -> None:
        self.context = context
        self._entered = _Entered()
        self._latest = DEFAULT_STREAM  # has the latest command
        self._handover = CudaEvent(context)  # follows the latest command, once its stream has been left
        self._fork = CudaEvent(context)  # orders two streams of one capture
        self._marker = CudaEvent(context)

    def next(self) -> int:
        """The stream for this thread's next command, which will follow all earlier ones there."""
        stream = self._entered.stream
        if stream == self._latest:
            return stream
        if self.is_capturing():
            return self._entered.capture
        stream = self._entered.stream
        if stream != self._latest:
            if self._latest != _LEFT:
                self._handover.record(self._latest)
            self._handover.hold_back(stream)
            self._latest = stream
        return stream

    def enter(self, stream: int, is_captured: bool) -> int:
        entered, was_capturing = self._entered, self.is_capturing()
        outer = entered.stream
        if not is_captured:
            entered.stream = stream
            return outer
        if was_capturing and stream != entered.capture:
            self._fork.record(entered.capture)
            self._fork.hold_back(stream)
        entered.stream, entered.capture = _CAPTURE, stream
        return _CAPTURE

    def leave(self, outer: int) -> None:
        left, self._entered.stream = self._entered.stream, outer
        if left == self._latest and left not in (outer, DEFAULT_STREAM):
            self._latest = _LEFT
            self._handover.record(left)

    def is_captured(self, stream: int) -> bool:
        """The default stream never is."""
        return stream != DEFAULT_STREAM and bool(
            self.context.call("ask about a stream", cu.cuStreamIsCapturing, stream)
        )

    def is_capturing(self) -> bool:
        """Whether this thread's commands join another library's graph."""
        entered = self._entered
        if entered.stream == _CAPTURE and not self.is_captured(entered.capture):
            entered.stream = DEFAULT_STREAM
        return entered.stream == _CAPTURE

    def require_no_capture(self) -> None:
        if self.is_capturing():
            raise DeviceError("the host can't wait for the GPU while a CUDA graph is being captured")

    def synchronize(self) -> None:
        self.require_no_capture()
        self._marker.record(self.next())
        self._marker.wait()
