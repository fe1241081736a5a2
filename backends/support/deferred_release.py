"""Deferred release of driver objects whose Python owners have been collected."""

import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

Handle = TypeVar("Handle")


class DeferredRelease(Generic[Handle]):
    """A finalizer may run in any thread, at exit or in a forked child, so it only queues the handle for `release`."""

    def __init__(self, release: Callable[[Handle], object]) -> None:
        self._release = release
        self._handles: list[Handle] = []

    def watch(self, owner: object, handle: Handle) -> None:
        weakref.finalize(owner, self._handles.append, handle)

    def release(self) -> None:
        while self._handles:
            self._release(self._handles.pop())
