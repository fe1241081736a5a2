"""Running one call on private copies of its arrays, on a device or as a NumPy reference."""

from __future__ import annotations

import contextlib
import functools
import inspect
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shoal.backends.interface import Dispatch
from shoal.checking.array_snapshots import CapturedCopy, Copies, Snapshot
from shoal.checking.mismatches import host_copy
from shoal.checking.reachable_arrays import ReachableArrays, is_array
from shoal.dsl.arguments import LazyArray
from shoal.dsl.front.reachability import Reference
from shoal.dsl.ir.nodes import Access
from shoal.dsl.ir.walk import walk
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import CommandHook, IssuedCommand, only_hooks
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.device.profiling import profile
from shoal.runtime.jit.autotune_timing import BoundLaunch
from shoal.runtime.jit.kernels import Launch

_TARGET, _REFERENCE = "the target", "the reference"  # names of roots, which no parameter can have
_TIMED_RUNS = 3
_TIMING_SECONDS = 0.25  # no further run starts after this


@dataclass
class Outcome:
    returned: Any
    arrays: list[Any]  # what became of each of `IsolatedCall.names`
    written: set[int] = field(default_factory=set)  # positions in `arrays`
    seconds: float | None = None
    launches: int = 0
    bytes_moved: int = 0


class _DeviceHook(CommandHook):
    """Keeps a run on its own device, and notes what it writes to."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.written: set[Storage] = set()
        self.own: set[Storage] = set()

    def check_device(self, device: Device) -> None:
        if device is not self._device:
            raise ValueError(
                f"the target works on {device} while {self._device} is under test: it must not choose a device, or "
                "keep arrays from one call to the next. Pass its arrays as arguments"
            )

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        storages = issued.storages
        if isinstance(issued.command, Dispatch) and issued.build:
            storages = tuple(s for s, writes in zip(storages, issued.build.shader.writable, strict=False) if writes)
        else:
            storages = storages[-1:]
        self.written |= self.own.intersection(storages)


class IsolatedCall:
    """A target with its arguments, as they were when this was made."""

    def __init__(self, target: Any, args: tuple[Any, ...], named: dict[str, Any], reference: Any) -> None:
        function = target._kernel._function if isinstance(target, Launch) else target
        self._positions = _argument_names(function, len(target._kernel._leading) if function is not target else 0, args)
        self._keywords = {key: key if key not in self._positions else f"{key}=" for key in named}
        self._roots = dict(zip([*self._positions, *self._keywords.values()], [*args, *named.values()], strict=True))
        self._roots[_TARGET] = target
        self._reachable = ReachableArrays(getattr(function, "__module__", None))
        self._variables = self._reachable.add(self._roots)
        self._found = list(self._reachable.arrays)
        self._reference = reference
        self._reference_variables = self._reachable.add({_REFERENCE: reference})
        self._snapshot = Snapshot([found.array for found in self._reachable.arrays])
        self.names = [found.path.name for found in self._found]
        self.originals = [self._snapshot.original(found.array) for found in self._found]

    def run_reference(self) -> Outcome:
        copies = Copies(self._snapshot, None)

        def substitute(array: Any, is_captured: bool) -> Any:
            if isinstance(array, LazyArray):
                return np.asarray(array)
            return copies.of(array).view(CapturedCopy) if is_captured and isinstance(array, Array) else copies.of(array)

        roots = self._roots | {_REFERENCE: self._reference}
        with self._replaced(roots, self._reference_variables, substitute) as own:
            start = time.perf_counter()
            returned = self._invoke(own, _REFERENCE)
            seconds = time.perf_counter() - start
            outcome = self._collect(returned, own, copies)
        outcome.seconds = seconds
        return outcome

    def run(self, device: Device) -> Outcome:
        hook = _DeviceHook(device)
        with self._on(device, hook) as (own, copies):
            arrays = [copies.of(found.array) for found in self._found]
            hook.own = {array._storage for array in arrays if isinstance(array, Array)}
            with profile() as times:
                returned = host_copy(self._invoke(own, _TARGET))
            device.synchronize()
            outcome = self._collect(returned, own, copies)
            outcome.written |= {k for k, x in enumerate(arrays) if isinstance(x, Array) and x._storage in hook.written}
            outcome.launches = times.launches
            if times.launches:
                outcome.seconds = times.seconds
                self._count_traffic(outcome, own, arrays)
        if outcome.launches and device.backend != "sim":  # a driver may finish compiling during the first launch
            outcome.seconds = self._best_time(device)
        return outcome

    def _best_time(self, device: Device) -> float:
        seconds: list[float] = []
        deadline = time.perf_counter() + _TIMING_SECONDS
        was_muted, device._error_buffer.is_muted = device._error_buffer.is_muted, True
        try:
            while len(seconds) < _TIMED_RUNS and (not seconds or time.perf_counter() < deadline):
                with self._on(device, _DeviceHook(device)) as (own, _), profile() as times:
                    self._invoke(own, _TARGET)
                seconds.append(times.seconds)
        finally:
            device._error_buffer.is_muted = was_muted
        return min(seconds)

    @contextlib.contextmanager
    def _on(self, device: Device, hook: _DeviceHook) -> Iterator[tuple[dict[str, Any], Copies]]:
        copies = Copies(self._snapshot, device)

        def substitute(array: Any, is_captured: bool) -> Any:
            return None if isinstance(array, LazyArray) else copies.of(array)

        with only_hooks(hook), device, self._replaced(self._roots, self._variables, substitute) as own:
            yield own, copies

    @contextlib.contextmanager
    def _replaced(
        self, roots: dict[str, Any], variables: list[Reference], substitute: Callable[[Any, bool], Any]
    ) -> Iterator[dict[str, Any]]:
        with self._reachable.replaced(roots, variables, substitute) as own:
            for name, value in own.items():  # a list of numbers is data too
                if type(value) in (list, dict, bytearray) and value is roots[name]:
                    own[name] = value.copy()
            yield own

    def _arguments(self, own: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tuple(own[name] for name in self._positions), {key: own[name] for key, name in self._keywords.items()}

    def _invoke(self, own: dict[str, Any], which: str) -> Any:
        args, named = self._arguments(own)
        return own[which](*args, **named)

    def _collect(self, returned: Any, own: dict[str, Any], copies: Copies) -> Outcome:
        outcome = Outcome(host_copy(returned), [])
        for number, (array, path) in enumerate(self._found):
            present = path.follow(own)  # the call may have put another array in its place
            after, before = host_copy(present if is_array(present) else copies.of(array)), self.originals[number]
            if _same_bits(after, before):
                after = before  # which saves keeping a copy of each input
            else:
                outcome.written.add(number)
            outcome.arrays.append(after)
        return outcome

    def _count_traffic(self, outcome: Outcome, own: dict[str, Any], arrays: list[Any]) -> None:
        """Counts each array once, and twice if a launch both reads and writes it."""
        launch = own[_TARGET]
        if not isinstance(launch, Launch):
            outcome.bytes_moved = sum(array.nbytes for array in arrays) + _bytes_in(outcome.returned)
            return
        compiled, _ = BoundLaunch(launch, launch._kernel._bind(*self._arguments(own))).compile()
        accesses = [statement for statement in walk(compiled.kernel.body) if isinstance(statement, Access)]
        read = {access.memory for access in accesses if access.kind not in ("store", "atomic_store")}
        for memory, uses in compiled.guards.buffers.items():
            written = {id(use.given): use.given.nbytes for use in uses if use.written}
            inputs = {id(use.given): use.given.nbytes for use in uses if not use.written} or written
            outcome.bytes_moved += sum(written.values()) + sum(inputs.values()) * (memory in read)
            outcome.written |= {number for number, array in enumerate(arrays) if id(array) in written}


def _argument_names(function: Any, skipped: int, args: tuple[Any, ...]) -> list[str]:
    names = []
    with contextlib.suppress(TypeError, ValueError):
        parameters = list(inspect.signature(function).parameters.values())[skipped:]
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[k] if k < len(names) else f"args[{k}]" for k in range(len(args))]


def _same_bits(a: Any, b: Any) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.dtype.names:
        return all(_same_bits(a[name], b[name]) for name in a.dtype.names)
    return bool(a.tobytes() == b.tobytes())


def _bytes_in(result: Any) -> int:
    if isinstance(result, list | dict):
        return sum(map(_bytes_in, result.values() if isinstance(result, dict) else result))
    return int(getattr(result, "nbytes", 0))


def title_of(target: Any) -> str:
    while isinstance(target, functools.partial):
        target = target.func
    return repr(target) if isinstance(target, Launch) else str(getattr(target, "__name__", type(target).__name__))
