"""Deferred evaluation: storages whose contents are computed only when somebody needs their buffer.

A deferred storage is evaluated in three cases: its `buffer` is read; a storage that it reads is about to be written,
which every writer announces by taking `buffer_to_write`; or its device's queue is flushed. No command can be issued
without those attributes, so nothing can see a missing or a stale value.
"""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING

from shoal.backends.interface import Buffer, SharingStreams
from shoal.runtime.device.hooks import HookStack, active_hooks, hook_stack
from shoal.runtime.device.memory_pool import Storage

if TYPE_CHECKING:
    from shoal.runtime.device.api import Device

MAX_DEFERRED = 32  # storages in a device's queue, which a write may have to search


class Computation:
    """How a deferred storage gets its contents.

    Its commands belong to the line that made it: they go to that line's `hooks`, whichever thread issues them.
    """

    __slots__ = ("hooks", "inlinings")
    hooks: HookStack
    inlinings: int  # how often a reader has computed it for itself

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    def storages(self) -> list[Storage]:
        """Those that it reads. None of them is deferred."""
        raise NotImplementedError

    def fill(self, storage: Storage) -> None:
        """Issues the commands."""
        raise NotImplementedError


class DeferredStorage(Storage):
    """A storage that has no buffer yet, until evaluation makes it a plain `Storage`. Make one under the lock."""

    __slots__ = ()

    def __init__(self, device: Device, size: int, computation: Computation) -> None:
        self.device = device
        self.size = size
        self.computation = computation
        self.has_readers = self.is_shared = False
        device._context.deferred[id(self)] = weakref.ref(self)

    @property
    def buffer(self) -> Buffer:
        self.evaluate()
        return self.buffer

    def evaluate(self) -> None:
        """Queues the computation. After an error, the storage is still deferred."""
        context = self.device._context
        with context.lock:
            if (computation := self.computation) is None:  # another thread came first
                return
            pool, hooks = context.pool, computation.hooks
            buffer, self._returns = context.take_buffer(self.size, pool), pool.returns
            token = None if hook_stack.get() is hooks else hook_stack.set(hooks)
            try:
                self.__class__, self.computation = Storage, None  # type: ignore[assignment]
                self.buffer = buffer  # type: ignore[misc]
                if hooks:
                    _fill_under_hooks(self, computation)
                else:
                    computation.fill(self)
            except BaseException:
                self.__class__, self.computation = DeferredStorage, computation
                self._returns.append((self.size, buffer))
                raise
            finally:
                if token:
                    hook_stack.reset(token)
            del context.deferred[id(self)]

    def __del__(self) -> None:
        self.device._context.deferred.pop(id(self), None)


def _fill_under_hooks(storage: Storage, computation: Computation) -> None:
    with contextlib.ExitStack() as stack:
        for hook in active_hooks():
            hook.allocated(storage, computation.nbytes)
            stack.enter_context(hook.evaluating(computation))
        computation.fill(storage)


class DeferredQueue(dict[int, "weakref.ref[Storage]"]):
    """A driver's deferred storages, oldest first, by `id`. They are held weakly, so an unreachable one never runs.

    Its flushes need the driver's lock.
    """

    __slots__ = ("is_enabled",)

    def __init__(self) -> None:
        self.read_setting()

    def read_setting(self) -> None:
        """Reading the environment takes a third as long as deferring an operator, so it is not done for each."""
        self.is_enabled = os.environ.get("SHOAL_FUSE") != "0"

    def storages(self) -> list[Storage]:
        return [storage for reference in [*self.values()] if (storage := reference()) and storage.computation]

    def flush(self) -> None:
        for storage in self.storages():
            storage.evaluate()

    def flush_readers(self, written: Storage) -> None:
        """Evaluates those that read a storage, while it still has the contents that they were given."""
        for reference in [*self.values()] if self else ():
            storage = reference()
            if storage and storage.computation and written in storage.computation.storages():
                storage.evaluate()
        written.has_readers = False


def finish_reading(storages: Iterable[Storage]) -> None:
    """Waits for the queued reads if another library may write to any of these next, unless one stream orders both."""
    for storage in storages:
        if storage.is_shared:
            context = storage.device._context
            if not isinstance(context.driver.sharing, SharingStreams):
                with context.lock:
                    context.wait()
            return
