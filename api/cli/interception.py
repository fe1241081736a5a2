"""Intercepting a script's launches and library calls, so that `shoal compare` can first try each on every device."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType
from typing import Any
from unittest.mock import patch

import shoal
from shoal.checking.report import Report
from shoal.dsl.trust import is_trusted
from shoal.runtime.array.upcalls import upcalls
from shoal.runtime.device.hooks import only_hooks
from shoal.runtime.jit.autotuner import TunedKernel
from shoal.runtime.jit.kernels import Launch
from shoal.stdlib import nn
from shoal.stdlib.algorithms.elementwise.ufuncs import Elementwise

Arguments = tuple[Any, ...]
Compare = Callable[[Callable[..., Any], Arguments, dict[str, Any]], Report]
# What to compare for a call: a key for counting, a title or else None for the target's own, a target and its arguments.
Subject = tuple[Hashable, str | None, Callable[..., Any], Arguments, dict[str, Any]]


class Interceptor:
    """Compares each kernel's first `limit` launches, and each line's first calls, just before they run as usual."""

    def __init__(self, compare: Compare, limit: int) -> None:
        self.reports: list[Report] = []
        self.has_seen_a_kernel = False
        self._compare = compare
        self._limit = limit
        self._seen: Counter[Hashable] = Counter()
        self._lock = threading.RLock()  # other threads wait, as captured arrays are swapped meanwhile
        self._is_busy = False  # with a call, whose own launches and calls are part of it

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:

            def intercept(owner: object, name: str, describe: Callable[..., Subject | None]) -> None:
                stack.enter_context(patch.object(owner, name, self._wrapped(getattr(owner, name), describe)))

            intercept(Launch, "__call__", self._launch)
            intercept(TunedKernel, "_launch", self._tuned_launch)
            intercept(Elementwise, "__call__", _elementwise)
            intercept(upcalls, "operate", _operator)
            intercept(upcalls, "array_ufunc", _ufunc)
            intercept(upcalls, "array_function", _numpy_function)
            for owner, name in _library_functions():
                intercept(owner, name, _library_call)
            yield

    def _wrapped(self, original: Callable[..., Any], describe: Callable[..., Subject | None]) -> Callable[..., Any]:
        @functools.wraps(original)
        def call(*args: Any, **named: Any) -> Any:
            with self._lock:
                if self._is_busy:
                    return original(*args, **named)
                self._is_busy = True
                try:
                    if subject := describe(original, *args, **named):
                        self._consider(*subject)
                    return original(*args, **named)
                finally:
                    self._is_busy = False

        return call

    def _consider(
        self, key: Hashable, title: str | None, target: Callable[..., Any], args: Arguments, named: dict[str, Any]
    ) -> None:
        self._seen[key] += 1
        if self._seen[key] <= self._limit:
            with only_hooks():
                report = self._compare(target, args, named)
            # A call that only makes a view, or reads a shape, has nothing to compare.
            if not title or any(row.launches or row.error for row in report.rows):
                self.reports.append(report._titled(title) if title else report)

    def _launch(self, original: object, launch: Launch, /, *args: Any, **named: Any) -> Subject | None:
        function = launch._kernel._function
        if is_trusted(function) or 0 in launch._grid:
            return None
        self.has_seen_a_kernel = True
        return function.__code__, None, launch, args, named

    def _tuned_launch(
        self, original: object, tuned: TunedKernel, form: str, sizes: Any, args: Arguments, named: dict[str, Any]
    ) -> Subject:
        """Each device runs the choice that it tunes for itself, as it would if the script ran there."""
        self.has_seen_a_kernel = True
        function = tuned._kernel._function
        title = f"{function.__name__}, autotuned"
        return (function.__code__, TunedKernel), title, functools.partial(_run_tuned, tuned, form, sizes), args, named


def _run_tuned(tuned: TunedKernel, form: str, sizes: Any, /, *args: Any, **named: Any) -> None:
    tuned._launch(form, sizes, args, named)


def _library_functions() -> Iterator[tuple[object, str]]:
    """The public functions that compute on the host's behalf. Kernels call none of them."""
    yield from ((shoal, name) for name in dir(shoal) if _is_algorithm(getattr(shoal, name)) and name != "elementwise")
    yield from ((nn, name) for name in nn.__all__ if isinstance(getattr(nn, name), FunctionType))
    yield shoal.random, "permutation"


def _is_algorithm(value: object) -> bool:
    return isinstance(value, FunctionType) and "stdlib.algorithms." in getattr(value, "_shoal_module", "")


def _at_line(name: str, target: Callable[..., Any], args: Arguments, named: dict[str, Any]) -> Subject | None:
    """A call, by the line of the user's that made it. Nothing can be said of an array that is left uninitialised."""
    frame = inspect.currentframe()
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in ("shoal", "numpy"):
        frame = frame.f_back
    if frame is None or name.startswith("empty"):
        return None
    return (name, frame.f_code, frame.f_lineno), f"{name}, line {frame.f_lineno}", target, args, named


def _library_call(original: Callable[..., Any], /, *args: Any, **named: Any) -> Subject | None:
    return _at_line(original.__name__, original, args, named)


def _elementwise(original: object, function: Any, /, *args: Any, **named: Any) -> Subject | None:
    return _at_line(getattr(function, "__name__", "elementwise"), function, args, named)


def _operator(original: Callable[..., Any], function: Any, /, *operands: Any, **named: Any) -> Subject | None:
    return _at_line(function.__name__, functools.partial(original, function), operands, named)


def _ufunc(original: object, ufunc: Any, method: str, inputs: Arguments, named: dict[str, Any]) -> Subject | None:
    return _at_line(ufunc.__name__, getattr(ufunc, method), inputs, named)


def _numpy_function(
    original: Callable[..., Any], function: Any, types: object, args: Arguments, named: dict[str, Any]
) -> Subject | None:
    return _at_line(function.__name__, functools.partial(_dispatch, original, function, types), args, named)


def _dispatch(original: Callable[..., Any], function: object, types: object, /, *args: Any, **named: Any) -> Any:
    return original(function, types, args, named)
