"""Keeps count of a device's memory, as some drivers accept any allocation and fail when it is used."""

import os
import sys
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

UNKNOWN = sys.maxsize
_MAX_PENDING_FREE = 1 << 30


def host_memory() -> int:
    if sys.platform == "win32":
        return UNKNOWN  # Windows commits memory as it is allocated, so drivers fail in time
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class MemoryBudget:
    def __init__(self, total: int, synchronize: Callable[[], None]) -> None:
        self._total = total
        self._synchronize = synchronize
        self._used = 0
        self._pending_free = 0  # freed, but perhaps still held by queued commands

    def allocate(self, size: int, create: Callable[[int], T]) -> T:
        room = self._total - self._used
        if size > room:
            raise MemoryError(f"can't allocate {size:,} bytes: {self._used:,} of {self._total:,} are in use")
        if self._pending_free > min(_MAX_PENDING_FREE, room - size):
            self._reclaim()
        try:
            made = create(size)
        except MemoryError:
            self._reclaim()
            made = create(size)
        self._used += size
        return made

    def freed(self, size: int) -> None:
        self._used -= size
        self._pending_free += size

    def _reclaim(self) -> None:
        self._synchronize()
        self._pending_free = 0
