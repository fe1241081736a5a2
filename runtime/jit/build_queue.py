"""The thread that builds kernels in the background, and its queue."""

from __future__ import annotations

import collections
import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator

_log = logging.getLogger("shoal")
PAUSE_SECONDS = 0.1  # since the program last compiled a kernel or asked for a build


class _Worker:
    """Runs the jobs in order, each once the program has paused in its own compiling, as they compete for the GIL."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.jobs: collections.deque[Callable[[], None]] = collections.deque()
        self.thread: threading.Thread | None = None
        self.foreground_builds = 0
        self.waiters = 0
        self.last_active = 0.0

    def run(self) -> None:
        while job := self._next_job():
            try:
                job()
            except Exception:  # the shader at hand is right for every size, and stays in use
                _log.warning("a kernel could not be built for large launches", exc_info=True)

    def _next_job(self) -> Callable[[], None] | None:
        with self.changed:
            while self.jobs and threading.main_thread().is_alive():
                delay = PAUSE_SECONDS - (0 if self.foreground_builds else time.monotonic() - self.last_active)
                if self.waiters or delay <= 0:
                    return self.jobs.popleft()
                self.changed.wait(delay)
            self.thread = None
            return None


_worker = _Worker()


def is_in_background() -> bool:
    return threading.current_thread() is _worker.thread


def build_later(job: Callable[[], None]) -> None:
    with _worker.changed:
        _worker.jobs.append(job)
        _worker.last_active = time.monotonic()
        if _worker.thread is None:
            # A daemon could die inside a driver.
            _worker.thread = threading.Thread(target=_worker.run, name="shoal builds")
            _worker.thread.start()


@contextlib.contextmanager
def foreground_build() -> Iterator[None]:
    """Marks a compilation that a launch waits for. No background build starts during it."""
    worker = _worker
    if is_in_background():
        yield
        return
    with worker.changed:
        worker.foreground_builds += 1
    try:
        yield
    finally:
        with worker.changed:
            worker.foreground_builds -= 1
            worker.last_active = time.monotonic()


def finish_builds() -> None:
    """Waits for all the builds that have been asked for. The caller must hold no device's lock."""
    with _worker.changed:
        _worker.waiters += 1
        _worker.changed.notify()
    try:
        while thread := _worker.thread:
            thread.join()
    finally:
        with _worker.changed:
            _worker.waiters -= 1


def _after_fork() -> None:
    global _worker
    _worker = _Worker()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
