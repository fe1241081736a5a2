"""The caching allocator: freed buffers are kept by size class for reuse. Each backs one `Storage` at a time, whole."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from shoal.backends.interface import BUFFER_ALIGNMENT, Buffer, Driver

if TYPE_CHECKING:
    from shoal.runtime.device.api import Device
    from shoal.runtime.device.deferral import Computation

_MIN_IDLE_BYTES = 64 << 20
_MAX_IDLE_BUFFERS = 1024


@functools.lru_cache(4096)
def size_class(size: int) -> int:
    """The size rounded up, by an eighth at most, so that buffers of similar sizes serve each other."""
    step = max(BUFFER_ALIGNMENT, 1 << max(0, size.bit_length() - 4))
    return -(-size // step) * step or BUFFER_ALIGNMENT


class Storage:
    """The buffer that an array and its views share. A command that writes to it must take `buffer_to_write`."""

    __slots__ = ("__weakref__", "_returns", "buffer", "computation", "device", "has_readers", "is_shared", "size")
    is_foreign = False  # the memory is another library's

    def __init__(self, device: Device, buffer: Buffer, size: int, returns: list[tuple[int, Buffer]]) -> None:
        self._returns = returns
        self.device = device
        self.buffer = buffer
        self.size = size
        self.computation: Computation | None = None  # of its contents, while that is deferred
        self.has_readers = False  # a deferred storage may be waiting to read it
        self.is_shared = self.is_foreign  # another library can write to it unannounced, so no read can be deferred

    @property
    def buffer_to_write(self) -> Buffer:
        """`buffer`, once all that has to come before a write is queued. The caller holds the driver's lock."""
        if self.has_readers:
            self.mark_written()
        return self.buffer

    def evaluate(self) -> None:
        """Queues the computation of the contents, if that has been deferred."""

    def share(self) -> None:
        """Call this before another library gets the memory. The caller holds the driver's lock."""
        if self.has_readers:
            self.device._context.deferred.flush_readers(self)
        self.is_shared = True

    def swap_buffers(self, other: Storage) -> None:
        """Swaps buffers with a storage of the same size. Each buffer still goes back to its own pool."""
        self.buffer, other.buffer = other.buffer, self.buffer
        self._returns, other._returns = other._returns, self._returns

    def mark_written(self) -> None:
        """Announces a write: to the deferred storages that read this one, or to the library that owns the memory."""
        if self.has_readers:
            self.device._context.deferred.flush_readers(self)

    def __del__(self) -> None:
        # This may run in any thread, under any lock, or in a forked child, so it calls no driver.
        self._returns.append((self.size, self.buffer))


class Pool:
    """Keeps at most as many idle bytes as were ever in use at once. The caller holds the driver's lock.

    Commands run in order, so a buffer can be handed out again while earlier commands on it are still queued.
    """

    def __init__(self, driver: Driver, allocate: Callable[[int], Buffer] | None = None) -> None:
        self._driver = driver
        self._allocate = allocate
        self.returns: list[tuple[int, Buffer]] = []  # freed by storages, without the lock, and not yet counted
        self._idle: dict[int, list[Buffer]] = {}  # by size, least recently returned first
        self._idle_count = 0
        self._max_idle_bytes = _MIN_IDLE_BYTES
        self.idle_bytes = 0
        self.used_bytes = 0

    def take(self, size: int) -> Buffer:
        """A buffer, which the caller's storage is to put in `returns` when it goes."""
        returns = self.returns
        if returns:
            returned = returns.pop()
            if returned[0] == size:  # the usual case in a loop, and it needs no accounting
                self._driver.recycle(returned[1])
                return returned[1]
            returns.append(returned)
            self.collect()
        if buffers := self._idle.get(size):
            buffer = buffers.pop()
            self._idle_count -= 1
            self.idle_bytes -= size
            self._driver.recycle(buffer)
        else:
            buffer = (self._allocate or self._driver.allocate)(size)
        self.used_bytes += size
        if self.used_bytes > self._max_idle_bytes:
            self._max_idle_bytes = self.used_bytes
        return buffer

    def collect(self) -> None:
        """Takes in the buffers of arrays that are gone."""
        returns, idle = self.returns, self._idle
        while returns:
            size, buffer = returns.pop()
            buffers = idle[size] = idle.pop(size, [])
            buffers.append(buffer)
            self._idle_count += 1
            self.idle_bytes += size
            self.used_bytes -= size
        while self.idle_bytes > self._max_idle_bytes or self._idle_count > _MAX_IDLE_BUFFERS:
            self._free_oldest()

    def trim(self) -> None:
        """Frees every idle buffer."""
        self.collect()
        while self._idle:
            self._free_oldest()
        self._max_idle_bytes = max(_MIN_IDLE_BYTES, self.used_bytes)

    def _free_oldest(self) -> None:
        size, buffers = next(iter(self._idle.items()))
        if not buffers:
            del self._idle[size]
            return
        self._idle_count -= 1
        self.idle_bytes -= size
        self._driver.free(buffers.pop(0))
