"""Sharing memory and streams with other libraries, which are in the same context and so see every buffer."""

from collections import deque

from shoal.backends.cuda.memory import CudaBuffer
from shoal.backends.cuda.native import cu
from shoal.backends.cuda.stream import CudaEvent, CudaStream
from shoal.backends.interface import CUDA, SharingStreams


class ContextSharing(SharingStreams):
    def __init__(self, ordinal: int, stream: CudaStream) -> None:
        self.place = CUDA, ordinal
        self._stream = stream
        self._event = CudaEvent(stream.context)
        self._kept: deque[tuple[CudaEvent, object]] = deque()  # oldest first
        self._spare_events: list[CudaEvent] = []

    def address(self, buffer: CudaBuffer) -> int:
        return buffer

    def buffer_at(self, address: int) -> CudaBuffer:
        return address

    def enter(self, stream: int, is_captured: bool) -> int:
        return self._stream.enter(stream, is_captured)

    def leave(self, outer: int) -> None:
        self._stream.leave(outer)

    def is_captured(self, stream: int | None = None) -> bool:
        return self._stream.is_capturing() if stream is None else self._stream.is_captured(stream)

    def wait_for(self, stream: int) -> None:
        if (own := self._stream.next()) != stream:
            self._event.record(stream)
            self._event.hold_back(own)

    def hold_back(self, stream: int) -> None:
        if (own := self._stream.next()) != stream:
            self._event.record(own)
            self._event.hold_back(stream)

    def wait_for_all(self) -> None:
        context = self._stream.context
        context.call("order its streams", cu.cuCtxRecordEvent, context.handle, self._event.handle)
        self._event.hold_back(self._stream.next())

    def keep(self, owner: object) -> None:
        stream = self._stream.next()
        if not self._stream.context.attempt(cu.cuStreamQuery, stream)[0]:  # it is idle
            return
        event = self._spare_events.pop() if self._spare_events else CudaEvent(self._stream.context)
        event.record(stream)
        self._kept.append((event, owner))
        self.collect()

    def collect(self) -> None:
        while self._kept and self._kept[0][0].is_done():
            self._spare_events.append(self._kept.popleft()[0])
