"""Repeats a call's device commands without planning them again, since for small arrays planning is most of the time.

The commands of a `@cached_call` function depend only on its array's layout and on its other arguments. The second such
call is observed, and later ones issue the same commands on their own array and result, with the same scratch memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from sys import modules
from typing import Any, TypeVar, cast

import numpy as np

from shoal.backends.interface import Dispatch
from shoal.dsl.scalars import Scalar
from shoal.dsl.types import value_type
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.layout import Layout, contiguous
from shoal.runtime.array.transfers import whole_words
from shoal.runtime.device.api import Device
from shoal.runtime.device.error_ownership import current, library_call, run_as_call
from shoal.runtime.device.hooks import CommandHook, IssuedCommand, attach, hook_stack
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.device.pytorch import DYNAMO
from shoal.runtime.jit.guard_codegen import define
from shoal.stdlib.core.operator_traits import NAMED
from shoal.stdlib.core.policies import PLANNED

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MAX_SHORTCUTS = 256
_MAX_SCRATCH = 32 << 20  # bytes, that all shortcuts keep between them
_PLAIN = (type(None), bool, int, str, np.dtype)


def cached_call(function: _Function) -> _Function:
    """For a function of one array, which takes `out=`, gives one array or scalar, and waits only for that scalar.

    This also makes it a `library_call`.
    """
    code = function.__code__
    before_out = (*code.co_varnames[: code.co_argcount], "out").index("out")
    function = library_call(function)

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if DYNAMO in modules and not current.caller.is_in_call:
            return as_library_call(*args, **named)  # which comes back here, out of the sight of `torch.compile`
        if not 0 < len(args) <= before_out or type(x := args[0]) is not Array or hook_stack.get():
            return function(*args, **named)
        out, storage = named.pop("out", None), x._storage
        if out is None:
            key: Any = (function, storage.device, x._array_type, x._descriptor, args[1:], *named.items())
        elif type(out) is Array and out._storage is not storage and out._storage.device is storage.device:
            key = (
                function,
                storage.device,
                x._array_type,
                x._descriptor,
                args[1:],
                out._array_type,
                out._descriptor,
                *named.items(),
            )
        else:
            return function(*args, out=out, **named)
        if len(key) > 5 or len(args) > 1:
            key = (key, *map(type, args), *map(type, named.values()))  # 1 equals 1.0, which may be an error
        try:
            shortcut = PLANNED.get(key)
        except TypeError:  # an argument can't be hashed
            shortcut = key = None
        if shortcut is not None:
            if shortcut.steps:
                return shortcut.run(storage, out)
            if not shortcut.is_too_large:
                return run_as_call(False, shortcut.learn, function, args, named, out)
            key = None
        result = function(*args, **named) if out is None else function(*args, out=out, **named)
        is_plain = isinstance(x._array_type.element, Scalar) and all(map(_is_plain, (*args[1:], *named.values())))
        if key is not None and is_plain and isinstance(result, Array | np.generic):
            if len(PLANNED) >= _MAX_SHORTCUTS:
                PLANNED.clear()
            PLANNED[key] = _Shortcut(storage.device, result)
        return result

    as_library_call = library_call(call)
    return cast(_Function, call)


def _is_plain(value: Any) -> bool:
    """Whether its meaning can never change."""
    if isinstance(value, type):
        return issubclass(value, np.generic)
    return isinstance(value, _PLAIN) or id(value) in NAMED or (type(value) is tuple and all(map(_is_plain, value)))


class _Listener(CommandHook):
    is_recording = True  # so that a read-back, which could not be repeated, raises

    def __init__(self) -> None:
        self.heard: list[IssuedCommand] = []

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        self.heard.append(issued)


class _Shortcut:
    __slots__ = (
        "_claims",
        "_device",
        "_is_single",
        "_kept",
        "_layout",
        "_own",
        "_reports",
        "is_too_large",
        "scratch_bytes",
        "steps",
    )

    def __init__(self, device: Device, result: Any) -> None:
        self._device, self._is_single = device, not isinstance(result, Array)
        self._layout: Layout = contiguous(value_type(result.dtype), result.shape)
        self.steps: Callable[[Any, Any], None] | None = None
        self.scratch_bytes, self.is_too_large = 0, False

    def learn(self, function: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any], out: Any) -> Any:
        result, listener = allocate(self._device, self._layout) if out is None else out, _Listener()
        block = attach(listener)
        try:
            function(*args, out=result, **named)
        finally:
            block.end()
        value = result.numpy()[()] if self._is_single else result
        names = {args[0]._storage: "x", result._storage: "out"}
        kept = {storage for issued in listener.heard for storage in issued.storages if storage not in names}
        needed = sum(storage.size for storage in kept)
        self.is_too_large = needed > _MAX_SCRATCH // 4
        if not self.is_too_large:
            with self._device._context.lock:
                if needed + sum(other.scratch_bytes for other in list(PLANNED.values())) > _MAX_SCRATCH:
                    PLANNED.clear()
                elif self.steps is None:
                    self._kept, self._own, self.scratch_bytes = kept, result if self._is_single else None, needed
                    self._reports = any(issued.build and issued.build.reports for issued in listener.heard)
                    self._claims = self._reports or self._device._error_buffer.is_simulated
                    self.steps = _as_function(listener.heard, names, self._device._context.driver)
        return value

    def run(self, storage: Storage, out: Any) -> Any:
        device, steps = self._device, self.steps
        assert steps
        if out is None:
            out = self._own if self._is_single else allocate(device, self._layout)
        with device._context.lock:  # throughout, as other threads use the same scratch memory
            if self._claims:
                device._error_buffer.expect(self._reports)
            steps(storage.buffer, out._storage.buffer_to_write)
            if not self._is_single:
                return out
            element = self._layout.element
            data = memoryview(bytearray(whole_words(element.size)))
            device._error_buffer.read(out._storage.buffer, 0, data, True)
        return np.frombuffer(data, element.dtype)[0]


def _as_function(heard: list[IssuedCommand], names: dict[Storage, str], driver: Any) -> Callable[[Any, Any], None]:
    """A function of the input's and the result's buffers that issues the commands."""
    scope: dict[str, Any] = {}

    def constant(value: Any) -> str:
        scope[name := f"c{len(scope)}"] = value
        return name

    lines = ["pass"]
    for command, storages, *_ in heard:
        places = [names.get(storage) or constant(storage.buffer) for storage in storages]
        if isinstance(command, Dispatch):
            bound = "".join(f"{place}, " for place in (*places, *map(constant, command.buffers[len(places) :])))
            launch = constant(command.program.launch)
            lines.append(f"{launch}({constant(command.groups)}, ({bound}), {constant(command.params)})")
        else:  # a clear is (buffer, offset, size), and a copy has two such places
            fields = [f"{place}, {command[2 * k + 1]}" for k, place in enumerate(places)]
            action = constant(driver.copy if len(places) == 2 else driver.clear)
            lines.append(f"{action}({', '.join(fields)}, {command.size})")
    return define("steps(x, out)", lines, scope)
