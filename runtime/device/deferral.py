"""Deferred evaluation: storages whose contents are computed only when somebody needs their buffer.

A deferred storage is evaluated in three cases: its `buffer` is read; a storage that it reads is about to be written,
which every writer announces by taking `buffer_to_write`; or its device's queue is flushed. No command can be issued
without those attributes, so nothing can see a missing or a stale value.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Protocol

from shoal.backends.interface import Buffer
from shoal.runtime.device.hooks import HookStack, active_hooks, hook_stack
from shoal.runtime.device.memory_pool import Storage

if TYPE_CHECKING:
    from shoal.runtime.device.api import Device

MAX_DEFERRED = 32  # storages in a device's queue, which a write may have to search


class Computation(Protocol):
    """How a deferred storage gets its contents."""

    def storages(self) -> list[Storage]:
        """Those that it reads. None of them is deferred."""

    def fill(self, storage: Storage) -> None:
        """Issues the commands."""


class DeferredStorage(Storage):
    """A storage that has no buffer until it is evaluated. Making one needs the driver's lock.

    Its commands belong to the line that made it: they go to the hooks of that line, whichever thread issues them.
    """

    __slots__ = ("computation", "hooks", "inlinings", "nbytes")

    def __init__(self, device: Device, nbytes: int, size: int, computation: Computation, hooks: HookStack) -> None:
        self.device, self.nbytes, self.size, self.hooks = device, nbytes, size, hooks
        self.computation: Computation | None = computation
        self.has_readers = self.is_shared = False
        self.inlinings = 0  # how often a reader has repeated the computation, rather than evaluate it
        device._context.deferred[id(self)] = weakref.ref(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Buffer:  # which Python calls only while the slot is empty
            if name != "buffer":
                raise AttributeError(name)
            self.evaluate()
            return object.__getattribute__(self, name)

    def evaluate(self) -> None:
        """Queues the computation, unless that has been done. After an error, the storage is still deferred."""
        context = self.device._context
        with context.lock:
            if (computation := self.computation) is None:
                return
            token = None if hook_stack.get() is self.hooks else hook_stack.set(self.hooks)
            try:
                spare = context.allocate(self.device, self.size)
                self.buffer, self._returns, spare._returns, self.computation = spare.buffer, spare._returns, [], None
                for hook in active_hooks() if self.hooks else ():
                    hook.allocated(self, self.nbytes)
                computation.fill(self)
            except BaseException:
                if self.computation is None:
                    self._returns.append((self.size, self.buffer))
                    del self.buffer
                    self.computation = computation
                raise
            finally:
                if token:
                    hook_stack.reset(token)
            del context.deferred[id(self)]

    def __del__(self) -> None:
        if self.computation is None:
            self._returns.append((self.size, self.buffer))
        else:
            del self.device._context.deferred[id(self)]


class DeferredQueue(dict[int, "weakref.ref[DeferredStorage]"]):
    """A driver's deferred storages, oldest first, by `id`. They are held weakly, so an unreachable one never runs.

    All methods need the driver's lock.
    """

    __slots__ = ()

    def storages(self) -> list[DeferredStorage]:
        return [storage for reference in [*self.values()] if (storage := reference()) and storage.computation]

    def flush(self) -> None:
        for storage in self.storages():
            storage.evaluate()

    def flush_readers(self, written: Storage) -> None:
        """Evaluates those that read a storage, while it still has the contents that they were given."""
        for storage in self.storages() if self else ():
            if storage.computation and written in storage.computation.storages():
                storage.evaluate()
        written.has_readers = False
