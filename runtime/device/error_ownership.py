"""Error ownership: kernels fail asynchronously, and each error must be raised to whoever made the launch.

A launch belongs to its thread. A call on host data depends on no earlier launch, so it is a caller of its own.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from shoal.dsl.arguments import LazyArray, StoredArray
from shoal.runtime.device import upcalls
from shoal.runtime.device.hooks import active_hooks, hook_stack
from shoal.runtime.device.pytorch import DYNAMO, untraced

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ON_DEVICE = (StoredArray, LazyArray)
_NOT_TENSORS = (StoredArray, np.ndarray, np.generic, type)  # from NumPy 2.6 its scalars have DLPack's methods
_SEQUENCES = (tuple, list)

# For each subclass of `Array`: what calls a function of the library, given its arguments and keywords, on plain arrays.
ADAPTERS: dict[type, Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]] = {}


class Caller:
    """A thread, or one call on host data. While in a call, it gets only its own errors, and nobody else does."""

    __slots__ = ("is_in_call", "recipient")

    def __init__(self) -> None:
        self.is_in_call = False
        self.recipient: Caller = self  # of its errors: a call that has returned leaves them to its thread


class _Current(threading.local):
    def __init__(self) -> None:
        self.caller = Caller()


current = _Current()


def run_as_call(is_on_host: bool, function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """Runs the function as one call, unless it is part of another."""
    thread = current.caller
    if thread.is_in_call:
        return function(*args, **named)
    caller = Caller() if is_on_host else thread
    try:
        current.caller, caller.is_in_call = caller, True
        return function(*args, **named)
    finally:
        current.caller, caller.recipient, caller.is_in_call = thread, thread, False


def library_call(function: _Function, takes_subclasses: bool = False) -> _Function:
    """Makes a public function one call, which raises no other caller's errors and which PyTorch does not trace."""
    modules, hooks = sys.modules, hook_stack.get

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if ADAPTERS and not takes_subclasses and (adapt := adapter_for((*args, *named.values()) if named else args)):
            return adapt(call, args, named)
        if DYNAMO in modules:
            return untraced(_run_library_call)(function, args, named)
        if hooks():
            return _run_library_call(function, args, named)
        caller = current.caller
        if caller.is_in_call:
            return function(*args, **named)
        if not (args and isinstance(args[0], StoredArray)) or (
            (named or len(args) > 1) and _has_tensor((*args, *named.values()))
        ):
            return _run_library_call(function, args, named)
        try:  # what `run_as_call` would do, in the case where planning is short enough for its cost to show
            caller.is_in_call = True
            return function(*args, **named)
        finally:
            caller.is_in_call = False

    return cast(_Function, call)


def _run_library_call(function: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    for hook in active_hooks() if hook_stack.get() else ():
        function = hook.substitute(function)
    values = (*args, *named.values())
    if _has_tensor(values):
        return upcalls.call_with_tensors(function, args, named)
    return run_as_call(not any_on_device(values), function, *args, **named)


def _has_tensor(values: tuple[Any, ...]) -> bool:
    """Whether there is another library's DLPack tensor among the values, or in tuples of them."""
    for value in values:
        if isinstance(value, _NOT_TENSORS):
            continue
        if hasattr(value, "__dlpack_device__") or (isinstance(value, tuple) and _has_tensor(value)):
            return True
    return False


def adapter_for(values: Iterable[Any]) -> Callable[..., Any] | None:
    """The adapter for any subclass of `Array` among the values, or in tuples and lists of them that aren't numbers."""
    for value in values:
        kind = type(value)
        if kind in ADAPTERS:
            return ADAPTERS[kind]
        if kind in _SEQUENCES and value and not isinstance(value[0], int | float) and (found := adapter_for(value)):
            return found
    return None


def any_on_device(values: Iterable[Any]) -> bool:
    """Whether there is an `Array` or a lazy view among the values, or in tuples and lists of them."""
    for value in values:
        if isinstance(value, _ON_DEVICE) or (isinstance(value, _SEQUENCES) and any_on_device(value)):
            return True
    return False
