"""The simulator's buffers are host memory. Whatever others can write to counts as written."""

import numpy as np

from shoal.backends.interface import HOST, Place
from shoal.backends.sim.storage import SimBuffer


class HostSharing:
    place: Place | None = HOST

    def address(self, buffer: SimBuffer) -> int:
        buffer.mark_range(0, len(buffer.data))
        return int(buffer.data.__array_interface__["data"][0])

    def borrow(self, memory: memoryview) -> SimBuffer:
        buffer = SimBuffer(0, tracked=False)
        buffer.data = np.frombuffer(memory, np.uint8)
        return buffer
