"""An in-order OpenCL queue, and waiting for it."""

from collections import deque
from collections.abc import Callable
from typing import Any

from shoal.backends.opencl.native import NULL, check, cl, create, ffi, lib, status_name
from shoal.backends.opencl.physical import OpenCLPhysicalDevice
from shoal.backends.support.submission import BatchingStream
from shoal.backends.support.waiting import spin_seconds, wait_until

_SUBMISSIONS_PER_CHECKPOINT = 8
_CHECKPOINTS = 4  # the host runs no further ahead than this, so that the queue's memory is bounded
_EXECUTION_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS


class OpenCLEvent:
    """Holds the event of one command at a time."""

    def __init__(self, spin: float, require: Callable[[int], None]) -> None:
        self._require = require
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
            self._require(self._status[0] or lib.clWaitForEvents(1, self.pointer))

    def _is_done(self) -> bool:
        if failure := lib.clGetEventInfo(self.pointer[0], _EXECUTION_STATUS, 4, self._status, NULL):
            self._require(failure)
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
        return OpenCLEvent(self._spin, self._require)

    def _require(self, status: int) -> None:
        """OpenCL has no status for a lost device, but promises nothing of a context in which a command has failed."""
        if status or self.loss:
            raise self.lose(f"OpenCL reports {status_name(status)}")

    def mark(self, event: OpenCLEvent) -> None:
        """Makes `event` stand for all that is queued, and starts that."""
        self._require(lib.clEnqueueMarkerWithWaitList(self.queue, 0, NULL, event.renew()))
        self.flush()

    def flush(self) -> None:
        if (status := lib.clFlush(self.queue)) or self.loss:
            self._require(status)

    def check_queued(self, status: int, doing: str) -> None:
        """Raises if a command was refused. A lost device refuses them all, so this then finds out whether it is."""
        if status:
            self.synchronize()
            check(status, doing)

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
