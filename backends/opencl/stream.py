"""An in-order OpenCL queue, and waiting for it."""

from collections import deque
from typing import Any

from shoal.backends.opencl.native import NULL, check, cl, create, ffi, lib, status_name
from shoal.backends.opencl.physical import OpenCLPhysicalDevice
from shoal.backends.support.submission import BatchingStream
from shoal.backends.support.waiting import spin_seconds, wait_until
from shoal.dsl.diagnostics import DeviceError

_SUBMISSIONS_PER_CHECKPOINT = 8
_CHECKPOINTS = 4  # the host runs no further ahead than this, so that the queue's memory is bounded
_EXECUTION_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS


class OpenCLEvent:
    """Holds the event of one command at a time."""

    def __init__(self, spin: float) -> None:
        self.pointer = ffi.new("handle *")
        self._status = ffi.new("int *")
        self._spin = spin

    def renew(self) -> Any:
        """Lets go of the last event, and gives the place for the next."""
        if event := self.pointer[0]:
            self.pointer[0] = NULL
            lib.clReleaseEvent(event)
        return self.pointer

    def wait(self) -> None:
        """The command's queue must have been flushed."""
        if self.pointer[0]:
            wait_until(self._is_done, self._spin)
            # Only a wait is a synchronisation point, after which the host may rely on what the command wrote.
            check(self._status[0] or lib.clWaitForEvents(1, self.pointer), "run a kernel")

    def _is_done(self) -> bool:
        if failure := lib.clGetEventInfo(self.pointer[0], _EXECUTION_STATUS, 4, self._status, NULL):
            raise DeviceError(f"OpenCL failed to run a kernel: {status_name(failure)}")
        status: int = self._status[0]
        return status <= 0  # complete, or an error


class OpenCLStream(BatchingStream):
    def __init__(self, physical: OpenCLPhysicalDevice) -> None:
        super().__init__()
        self._device = physical.handle
        properties = [cl.context_properties.PLATFORM, physical.platform, 0]
        self.context = create(lib.clCreateContext, f"open {physical.name}", properties, 1, [self._device], NULL, NULL)
        self.queue = self._new_queue(0)
        self._side_queue: Any = None
        self._spin = spin_seconds(physical.kind)
        self._marker = self.new_event()
        self._checkpoints = deque(self.new_event() for _ in range(_CHECKPOINTS))
        self._submissions = 0  # since the last checkpoint or wait

    def side_queue(self) -> Any:
        """A second queue, for timing, which would slow the first, and for blocking calls that needn't wait for it."""
        self._side_queue = self._side_queue or self._new_queue(cl.command_queue_properties.PROFILING_ENABLE)
        return self._side_queue

    def _new_queue(self, properties: int) -> Any:
        return create(lib.clCreateCommandQueue, "create a queue", self.context, self._device, properties)

    def new_event(self) -> OpenCLEvent:
        return OpenCLEvent(self._spin)

    def mark(self, event: OpenCLEvent) -> None:
        """Makes `event` stand for all that is queued, and starts that."""
        check(lib.clEnqueueMarkerWithWaitList(self.queue, 0, NULL, event.renew()), "queue a marker")
        self.flush()

    def flush(self) -> None:
        check(lib.clFlush(self.queue), "submit commands")

    def _submit_queued(self) -> None:
        self.flush()
        self._submissions += 1
        if self._submissions >= _SUBMISSIONS_PER_CHECKPOINT:
            oldest = self._checkpoints[0]
            oldest.wait()
            self._checkpoints.rotate(-1)
            self._submissions = 0
            self.mark(oldest)

    def drained(self) -> None:
        """Notes that a wait has emptied the queue."""
        self._submissions = 0
        self.restart_batch()

    def synchronize(self) -> None:
        self.mark(self._marker)
        self._marker.wait()
        self.drained()
