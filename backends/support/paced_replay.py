"""Replay in submissions that a watchdog allows.

A GPU that drives a display is reset if one submission runs for too long: after 2 s on Windows. What a kernel costs
can't be told from its size, so the first long replay times one repeat, and that sets how many go in a submission.
"""

from collections.abc import Sequence
from time import perf_counter

from shoal.backends.interface import Command, Driver, Recording
from shoal.backends.support.emulated_replay import EmulatedReplay
from shoal.backends.support.submission import BatchingStream

SUBMISSION_SECONDS = 0.1  # far enough below the watchdogs' for repeats that grow slower as the data changes
_MAX_UNTIMED_REPEATS = 4


class PacedReplay:
    """Wraps a backend's own recording."""

    def __init__(self, driver: Driver, stream: BatchingStream, commands: Sequence[Command], inner: Recording) -> None:
        self._stream = stream
        self._inner = inner
        self._launch_by_launch = EmulatedReplay(driver, commands)
        self._repeats: int | None = None  # in a submission: a power of two, or 0 if even one is too long

    def replay(self, times: int) -> None:
        if self._repeats is None:
            if times <= _MAX_UNTIMED_REPEATS:
                self._inner.replay(times)
                return
            self._repeats, times = self._time_one_repeat(), times - 1
        recording, repeats = (self._inner, self._repeats) if self._repeats else (self._launch_by_launch, 1)
        for _ in range(times // repeats):
            recording.replay(repeats)
            self._stream.submit()
        if times % repeats:
            recording.replay(times % repeats)

    def _time_one_repeat(self) -> int:
        self._stream.synchronize()
        start = perf_counter()
        self._launch_by_launch.replay(1)
        self._stream.synchronize()
        fitting = int(SUBMISSION_SECONDS / (perf_counter() - start))
        return 1 << fitting.bit_length() >> 1

    def release(self) -> None:
        self._inner.release()
        self._launch_by_launch.release()
