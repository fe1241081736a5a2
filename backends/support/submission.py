"""The submission policy: when a stream's queued commands go to the device.

A submission costs as much as several launches, so small launches go in batches; but work that would keep the device
busy for longer than that goes at once. On a discrete GPU, whose memory is quick, a submission still costs a good part
of a large launch. So there the batches grow for as long as the host doesn't wait, and hold a share of the work so far.

Ctrl-C can surface after any call, but never between an assignment and the C call that follows it. So streams note a
change of state first and make it second, and chain calls that belong together with `finally`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from time import perf_counter

from shoal.backends.interface import Buffer
from shoal.dsl.diagnostics import DeviceError

_BATCH_COMMANDS = 128
_BATCH_BYTES = 64 << 20
_MAX_GROWN_BYTES = 1 << 30  # which keeps a submission short of a watchdog's limit
_GROWTH = 4  # a grown batch holds back a quarter of what the device has been given
_BYTES_PER_THREAD = 8
_SIZEABLE_THREADS = 8192  # fewer aren't worth weighing
_QUIET_SECONDS = 0.001


def dispatch_bytes(threads: int, buffers: Sequence[Buffer]) -> int:
    """A dispatch's cost is unknown, so is guessed from its threads and its buffers' `size`."""
    if threads < _SIZEABLE_THREADS:
        return 0
    return max(threads * _BYTES_PER_THREAD, sum([buffer.size for buffer in buffers]))


class BatchingStream(ABC):
    """The base of each backend's stream. It counts what is queued, and submits when that is enough."""

    def __init__(self, grows_batches: bool = False) -> None:
        self._commands = 0
        self._bytes = 0
        self._max_bytes = _MAX_GROWN_BYTES if grows_batches else _BATCH_BYTES
        self._full_bytes = _BATCH_BYTES  # of the open batch
        self._streamed_bytes = 0  # submitted since the host last needed the queue empty
        self._submitted_at = 0.0
        self.loss = ""  # once the device is lost, what to tell each caller

    def lose(self, cause: str) -> DeviceError:
        """Notes that the device is lost, and gives the error to raise."""
        self.loss = self.loss or (
            f"the device was lost ({cause}). A kernel may have run for longer than the system's watchdog allows, or "
            "an unchecked one gone out of bounds. Its arrays are gone; shoal.device() opens it anew."
        )
        return DeviceError(self.loss)

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for everything queued."""

    @abstractmethod
    def _submit_queued(self) -> None:
        """Starts what is queued, if anything, without waiting for it."""

    def submit(self) -> None:
        self._submit_queued()
        self.restart_batch()

    def restart_batch(self) -> None:
        """Notes that all that was queued has been submitted."""
        self._commands = self._bytes = self._streamed_bytes = 0
        self._full_bytes, self._submitted_at = _BATCH_BYTES, perf_counter()

    def _submit_batch(self) -> None:
        """Submits while the host goes on queueing."""
        streamed = self._streamed_bytes + self._bytes
        self.submit()
        self._streamed_bytes = streamed
        self._full_bytes = min(max(_BATCH_BYTES, streamed // _GROWTH), self._max_bytes)

    def dispatched(self, threads: int, buffers: Sequence[Buffer]) -> None:
        if threads >= _SIZEABLE_THREADS:
            self.dispatched_many(1, dispatch_bytes(threads, buffers))
            return
        self._commands += 1
        if self._commands >= _BATCH_COMMANDS:
            self._submit_batch()

    def dispatched_many(self, count: int, size: int) -> None:
        """`size` is the sum of their `dispatch_bytes`."""
        self._commands += count
        self._bytes += size
        is_full = self._commands >= _BATCH_COMMANDS or self._bytes >= self._full_bytes
        # A host that seldom submits is busy with other things, which the device's work should overlap.
        if is_full or (size and perf_counter() - self._submitted_at > _QUIET_SECONDS):
            self._submit_batch()

    def transferred(self, size: int) -> None:
        """Notes a copy or a fill."""
        self._commands += 1
        self._bytes += size
        if self._commands >= _BATCH_COMMANDS or self._bytes >= self._full_bytes:
            self._submit_batch()
