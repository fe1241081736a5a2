"""Driver objects whose Python owners are gone."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any


class Orphans:
    """A finalizer may run in any thread, at exit or in a forked child, so it only leaves the handle here."""

    def __init__(self, release: Callable[[Any], object]) -> None:
        self._release = release
        self._handles: list[Any] = []

    def watch(self, owner: object, handle: Any) -> None:
        weakref.finalize(owner, self._handles.append, handle)

    def release(self) -> None:
        while self._handles:
            self._release(self._handles.pop())
