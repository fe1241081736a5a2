"""Background builds: a launch at a new size uses the shader at hand, while a thread makes the one that suits it.

That is allowed only for kernels whose results can't depend on the choice.
"""

from __future__ import annotations

import collections
import functools
import logging
import os
import threading
from collections.abc import Callable, Hashable

from shoal.backends.optimize.launch_policy import policy_for
from shoal.dsl.ir.nodes import Access, Atom, For, Kernel, Loop, Memory, Op
from shoal.dsl.ir.walk import walk
from shoal.dsl.target import Target
from shoal.runtime.device.context import DeviceContext
from shoal.runtime.device.hooks import active_hooks

_log = logging.getLogger("shoal")

# These give one of their operands, or a value that has only one right answer.
_EXACT = frozenset({"copy", "select", "neg", "abs", "copysign", "min", "max", "cast", "bitcast"})
_EXACT |= {"floor", "ceil", "trunc", "rint"}

_lock = threading.Lock()
_queue: collections.deque[Callable[[], None]] = collections.deque()
_worker: threading.Thread | None = None


def has_one_rounding(kernel: Kernel) -> bool:
    """Whether no rounded float reaches further arithmetic but through `opaque`, so a driver has nothing to fuse."""
    rounded: set[Atom | Memory] = set()
    statements = list(walk(kernel.body))
    has_loops = any(isinstance(each, Loop | For) for each in statements)
    while True:
        count = len(rounded)
        for each in statements:
            if isinstance(each, Access):
                if not rounded.isdisjoint(each.args):
                    rounded.add(each.memory)
                if each.memory in rounded:
                    rounded.update(each.results)
            elif (
                isinstance(each, Op) and each.name != "opaque" and any(result.type.is_float for result in each.results)
            ):
                is_fed = not rounded.isdisjoint(each.args)
                if is_fed and each.name not in _EXACT:
                    return False
                if is_fed or each.name not in _EXACT:
                    rounded.update(each.results)
        if not has_loops or count == len(rounded):  # else a loop may carry one back
            return not kernel.fast_math


def may_stand_in(target: Target) -> bool:
    """A recording would keep a stand-in, and a profile would time it. Cached graphs are dropped later."""
    return policy_for(target).builds_in_background and all(hook.wants_relaunch for hook in active_hooks())


def is_built(context: DeviceContext, key: Hashable, prepare: Callable[[], Callable[[], None]]) -> bool:
    """Whether the build for this key is done. The first call gets it from `prepare`, for the background."""

    def job(build: Callable[[], None]) -> None:
        build()
        with context.lock:
            context.built_in_background[key] = True
            context.graphs.clear()

    if key not in context.built_in_background:
        build = prepare()
        context.built_in_background[key] = False
        build_later(functools.partial(job, build))
    return context.built_in_background[key]


def is_in_background() -> bool:
    return threading.current_thread() is _worker


def build_later(job: Callable[[], None]) -> None:
    global _worker
    with _lock:
        _queue.append(job)
        if _worker is None:
            _worker = threading.Thread(target=_work, name="shoal builds")  # a daemon could die inside a driver
            _worker.start()


def finish_builds() -> None:
    """Waits for all the builds that have been asked for. The caller must hold no device's lock."""
    while worker := _worker:
        worker.join()


def _work() -> None:
    global _worker
    while True:
        with _lock:
            if not _queue or not threading.main_thread().is_alive():
                _worker = None
                return
            job = _queue.popleft()
        try:
            job()
        except Exception:  # the shader at hand is right for every size, and stays in use
            _log.warning("a kernel could not be built for large launches", exc_info=True)


def _after_fork() -> None:
    global _lock, _worker
    _lock, _worker = threading.Lock(), None
    _queue.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
