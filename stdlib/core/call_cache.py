"""A cache of command graphs: replays a call's device commands, since for small arrays planning is most of the time.

The commands of a `@cached_call` function depend only on its array's layout and on its other arguments. The second such
call is captured, and later ones issue the same commands on their own array and result, with the same scratch memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from sys import modules
from typing import Any, TypeVar, cast

import numpy as np

from shoal.backends.interface import Dispatch, Driver
from shoal.dsl.types import is_number_type, value_type
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.layout import Layout, contiguous
from shoal.runtime.array.transfers import whole_words
from shoal.runtime.device.api import Device
from shoal.runtime.device.error_ownership import current, library_call, run_as_call
from shoal.runtime.device.hooks import CommandHook, IssuedCommand, attach, hook_stack
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.device.pytorch import DYNAMO
from shoal.runtime.jit.guard_codegen import define
from shoal.stdlib.core.operator_traits import NAMED, Function
from shoal.stdlib.core.policies import CACHED_GRAPHS

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MAX_GRAPHS = 256
_MAX_SCRATCH = 32 << 20  # bytes, that all graphs keep between them
_IMMUTABLE = (type(None), bool, int, str, np.dtype)


def cached_call(function: _Function) -> _Function:
    """Caches the commands of a function of one array, which takes `out=` and gives one array or scalar.

    The function may wait only for that scalar. This also makes it a `library_call`.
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
            layouts = x._array_type, x._descriptor, out._array_type, out._descriptor
            key = (function, storage.device, *layouts, args[1:], *named.items())
        else:
            return function(*args, out=out, **named)
        if len(key) > 5 or len(args) > 1:
            key = (key, *map(type, args), *map(type, named.values()))  # 1 equals 1.0, which may be an error
        try:
            graph = CACHED_GRAPHS.get(key)
        except TypeError:  # an argument can't be hashed
            graph = key = None
        if graph is not None:
            if graph.issue:
                return graph.run(storage, out)
            if not graph.is_too_large:
                return run_as_call(False, graph.capture, function, args, named, out)
            key = None
        result = function(*args, **named) if out is None else function(*args, out=out, **named)
        is_cacheable = is_number_type(x._array_type.element) and _is_immutable((*args[1:], *named.values()))
        if key is not None and is_cacheable and isinstance(result, Array | np.generic):
            if len(CACHED_GRAPHS) >= _MAX_GRAPHS:
                CACHED_GRAPHS.clear()
            CACHED_GRAPHS[key] = _CachedGraph(storage.device, result)
        return result

    as_library_call = library_call(call)
    return cast(_Function, call)


def _is_immutable(value: object) -> bool:
    if isinstance(value, type):
        return issubclass(value, np.generic)
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return isinstance(value, _IMMUTABLE) or id(value) in NAMED


class _Capture(CommandHook):
    is_recording = True  # so that a read-back, which could not be repeated, raises

    def __init__(self) -> None:
        self.commands: list[IssuedCommand] = []

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        self.commands.append(issued)


class _CachedGraph:
    """The commands of one kind of call, for any input and result. `issue` is None until they are captured."""

    def __init__(self, device: Device, result: Array | np.generic) -> None:
        self._device, self._is_scalar = device, not isinstance(result, Array)
        self._layout: Layout = contiguous(value_type(result.dtype), result.shape)
        self.issue: Callable[[object, object], None] | None = None
        self.scratch_bytes, self.is_too_large = 0, False

    def capture(self, function: Function, args: tuple[Any, ...], named: dict[str, object], out: Array | None) -> object:
        result, hook = allocate(self._device, self._layout) if out is None else out, _Capture()
        block = attach(hook)
        try:
            function(*args, out=result, **named)
        finally:
            block.end()
        value = result.numpy()[()] if self._is_scalar else result
        names = {args[0]._storage: "x", result._storage: "out"}
        scratch = {storage for issued in hook.commands for storage in issued.storages if storage not in names}
        needed = sum(storage.size for storage in scratch)
        self.is_too_large = needed > _MAX_SCRATCH // 4
        if not self.is_too_large:
            with self._device._context.lock:
                if needed + sum(other.scratch_bytes for other in list(CACHED_GRAPHS.values())) > _MAX_SCRATCH:
                    CACHED_GRAPHS.clear()
                elif self.issue is None:
                    self._scratch, self.scratch_bytes = scratch, needed
                    self._scalar_out = result if self._is_scalar else None
                    self._reports = any(issued.build and issued.build.reports for issued in hook.commands)
                    self._expects_errors = self._reports or self._device._error_buffer.is_simulated
                    self.issue = _generate_issuer(hook.commands, names, self._device._context.driver)
        return value

    def run(self, storage: Storage, out: Any) -> object:
        device, issue = self._device, self.issue
        assert issue
        if out is None:
            out = self._scalar_out if self._is_scalar else allocate(device, self._layout)
        with device._context.lock:  # throughout, as other threads use the same scratch memory
            if self._expects_errors:
                device._error_buffer.expect(self._reports)
            issue(storage.buffer, out._storage.buffer_to_write)
            if not self._is_scalar:
                return out
            element = self._layout.element
            data = memoryview(bytearray(whole_words(element.size)))
            device._error_buffer.read(out._storage.buffer, 0, data, True)
        return np.frombuffer(data, element.dtype)[0]


def _generate_issuer(
    commands: list[IssuedCommand], names: dict[Storage, str], driver: Driver
) -> Callable[[object, object], None]:
    """Generates a straight-line function that issues the commands, given the input's and the result's buffers."""
    scope: dict[str, object] = {}

    def constant(value: object) -> str:
        scope[name := f"c{len(scope)}"] = value
        return name

    lines = ["pass"]
    for command, storages, *_ in commands:
        buffers = [names.get(storage) or constant(storage.buffer) for storage in storages]
        if isinstance(command, Dispatch):
            bound = "".join(f"{buffer}, " for buffer in (*buffers, *map(constant, command.buffers[len(buffers) :])))
            launch = constant(command.program.launch)
            lines.append(f"{launch}({constant(command.groups)}, ({bound}), {constant(command.params)})")
        else:  # a clear is (buffer, offset, size), and a copy has two such pairs
            fields = [f"{buffer}, {command[2 * k + 1]}" for k, buffer in enumerate(buffers)]
            action = constant(driver.copy if len(buffers) == 2 else driver.clear)
            lines.append(f"{action}({', '.join(fields)}, {command.size})")
    return define("issue(x, out)", lines, scope)
