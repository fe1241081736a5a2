"""The order of a device's commands, which may go to any of CUDA's streams, and waiting for them.

Commands go to the default stream, unless a thread has entered another library's. Wherever two in a row are on different
streams, an event orders them on the GPU. So they all take effect in the order given, as on any other backend, and the
memory pool needs to know nothing of streams.
"""

import threading

from shoal.backends.cuda.native import CudaContext, cu, unpack
from shoal.backends.support.waiting import spin_seconds, wait_until

DEFAULT_STREAM = 0  # CUDA's legacy default stream, which is also PyTorch's and CuPy's

_LEFT = -1  # stands for a stream that may no longer exist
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


class CudaStream:
    """One in-order queue of commands, over however many of CUDA's streams."""

    def __init__(self, context: CudaContext) -> None:
        self.context = context
        self.entered = _Entered()
        self.latest = DEFAULT_STREAM  # has the latest command
        self._handover = CudaEvent(context)  # follows the latest command, once its stream has been left
        self._marker = CudaEvent(context)

    def next(self) -> int:
        """The stream for this thread's next command, which will follow all earlier ones there."""
        stream = self.entered.stream
        if stream != self.latest:
            if self.latest != _LEFT:
                self._handover.record(self.latest)
            self._handover.hold_back(stream)
            self.latest = stream
        return stream

    def synchronize(self) -> None:
        self._marker.record(self.next())
        self._marker.wait()
