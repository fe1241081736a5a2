"""Keeping a few rows of a large array without copying it.

A simulation may hold its whole trajectory in one array, and have each step read one row and write the next. The row
that an adjoint needs then stays where it is. It is copied only if a later write may reach it, and the array then goes
back to being kept whole, with checkpoints.
"""

from __future__ import annotations

import weakref

from shoal.runtime.autodiff.steps import Cell, Version, copy_of
from shoal.runtime.device.memory_pool import Storage

MIN_BYTES = 256 << 10  # a smaller array is quicker to copy than to analyse
_MIN_ROWS = 8


class Excerpts:
    """Versions that are right only in some bytes, for which a storage's present contents still serve."""

    def __init__(self) -> None:
        self._pending: dict[Storage, tuple[range, list[Version]]] = {}  # with one range that covers them all
        self._overwritten: weakref.WeakSet[Storage] = weakref.WeakSet()

    def __contains__(self, storage: Storage) -> bool:
        return storage in self._pending

    def may_serve(self, storage: Storage, threads: int) -> bool:
        """Whether it is worth finding out what a launch reads of it."""
        is_large = storage.size >= max(MIN_BYTES, 4 * _MIN_ROWS * threads)
        return is_large and not storage.is_shared and storage not in self._overwritten

    def take(self, cell: Cell, storage: Storage, read: range) -> Version | None:
        if read.stop - read.start > storage.size // _MIN_ROWS:
            return None
        version = Version(cell)
        version.kept = storage
        covered, versions = self._pending.get(storage, (read, []))
        versions.append(version)
        self._pending[storage] = range(min(covered.start, read.start), max(covered.stop, read.stop)), versions
        return version

    def before_write(self, storage: Storage, written: range) -> None:
        covered, versions = self._pending[storage]
        if covered.start < written.stop and written.start < covered.stop:
            copy = copy_of(storage)
            for version in versions:
                version.kept = copy
            del self._pending[storage]
            self._overwritten.add(storage)

    def detach_from_arrays(self) -> None:
        for storage in list(self._pending):
            self.before_write(storage, range(storage.size))

    def clear(self) -> None:
        self._pending.clear()
