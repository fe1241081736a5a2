"""Shares a fixed number of device timers among any number of timed dispatches."""

from __future__ import annotations

from collections.abc import Callable

TIMERS = 1024

Interval = tuple[int, int]


class TimerPool:
    def __init__(self, collect: Callable[[int], list[Interval]]) -> None:
        """`collect(count)` waits for the device, and reads the first `count` timers."""
        self._collect = collect
        self._used = 0
        self._intervals: list[Interval] = []  # filled in when the timers now in use are read

    def time(self, run: Callable[[int], None]) -> Callable[[], Interval]:
        """`run(timer)` queues a dispatch under that timer."""
        if self._used == TIMERS:
            self._read()
        timer, intervals = self._used, self._intervals
        run(timer)
        self._used += 1

        def interval() -> Interval:
            if intervals is self._intervals:
                self._read()
            return intervals[timer]

        return interval

    def _read(self) -> None:
        self._intervals[:] = self._collect(self._used)
        self._intervals, self._used = [], 0
