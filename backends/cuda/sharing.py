"""Sharing memory with other libraries, which are in the same context and so see every buffer."""

from collections.abc import Callable

from shoal.backends.cuda.memory import CudaBuffer
from shoal.backends.interface import CUDA, Place


class ContextSharing:
    def __init__(self, ordinal: int, allocate: Callable[[int], CudaBuffer]) -> None:
        self.place: Place | None = (CUDA, ordinal)
        self.allocate = allocate

    def address(self, buffer: CudaBuffer) -> int:
        return buffer
