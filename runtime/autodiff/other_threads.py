"""Refuses to let another thread use an active array: the tape hears only of its own thread's commands.

A storage has the class `WatchedStorage` only while it is active, so that no other launch pays for the test.
"""

from __future__ import annotations

import threading

from shoal.backends.adjoint.activity import refuse
from shoal.backends.interface import Buffer
from shoal.runtime.autodiff.callers import callers_line
from shoal.runtime.device.hooks import active_hooks
from shoal.runtime.device.memory_pool import Storage

_BUFFER, _HAS_READERS = vars(Storage)["buffer"], vars(Storage)["has_readers"]
taping_threads: set[int] = set()


def _require_tape() -> None:
    if threading.get_ident() not in taping_threads and not any(hook.is_differentiating for hook in active_hooks()):
        refuse("work that another thread does", callers_line(), "do it in the thread that takes the gradient")


class WatchedStorage(Storage):
    __slots__ = ()

    @property
    def buffer(self) -> Buffer:
        _require_tape()
        return _BUFFER.__get__(self)

    @buffer.setter
    def buffer(self, buffer: Buffer) -> None:
        _BUFFER.__set__(self, buffer)

    @property
    def has_readers(self) -> bool:
        return bool(_HAS_READERS.__get__(self))

    @has_readers.setter
    def has_readers(self, has_readers: bool) -> None:
        _require_tape()  # a deferred operator reads it without a command
        _HAS_READERS.__set__(self, has_readers)

    def __del__(self) -> None:
        self._returns.append((self.size, _BUFFER.__get__(self)))


def watch(storage: Storage) -> None:
    if type(storage) is Storage:
        storage.__class__ = WatchedStorage


def unwatch(storage: Storage) -> None:
    if type(storage) is WatchedStorage:
        storage.__class__ = Storage  # type: ignore[assignment]
