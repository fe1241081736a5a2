"""Timing dispatches, each between two events."""

from collections.abc import Callable
from functools import partial

from shoal.backends.cuda.native import cu
from shoal.backends.cuda.stream import CudaEvent, CudaStream
from shoal.backends.interface import Dispatch
from shoal.backends.support.timer_pool import Interval, TimerPool


class CudaTimers:
    """CUDA gives only the time between two events, in single precision. So the clock here is a sum of short steps."""

    def __init__(self, stream: CudaStream) -> None:
        self._stream = stream
        self._pool = TimerPool(self._read)
        self._events: list[CudaEvent] = []  # a start and an end for each timer
        self._origin = CudaEvent(stream.context, is_timed=True)  # the last event that was read
        self._origin.record(stream.next())
        self._nanoseconds = 0  # at the origin

    def time(self, dispatch: Dispatch) -> Callable[[], Interval]:
        return self._pool.time(partial(self._run, dispatch))

    def _run(self, dispatch: Dispatch, timer: int) -> None:
        while len(self._events) < 2 * timer + 2:
            self._events.append(CudaEvent(self._stream.context, is_timed=True))
        stream = self._stream.next()
        self._events[2 * timer].record(stream)
        dispatch.program.launch(dispatch.groups, dispatch.buffers, dispatch.params)
        self._events[2 * timer + 1].record(stream)

    def _read(self, count: int) -> list[Interval]:
        self._stream.synchronize()
        call, previous, moments = self._stream.context.call, self._origin, []
        for event in self._events[: 2 * count]:
            milliseconds = call("read a timer", cu.cuEventElapsedTime, previous.handle, event.handle)
            self._nanoseconds += round(milliseconds * 1e6)
            moments.append(self._nanoseconds)
            previous = event
        self._origin, self._events[2 * count - 1] = previous, self._origin
        return list(zip(moments[::2], moments[1::2], strict=True))
