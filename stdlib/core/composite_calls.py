"""The call cache for a composite function: one that is written with operators and other calls of the library.

Its second call with a signature is captured as it runs on the caller's own arrays, so operators fuse just as they do
without a capture: with deferred inputs, among themselves, and with whatever reads a deferred result. A replay binds
other arrays. Numbers are part of the signature, and a call that is given a Python function is never cached.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable
from types import FunctionType
from typing import Any, TypeVar, cast

from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import IssuedCommand, attach, hook_stack
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.graph.command_graph import CacheEntry, Capture, entry_to_capture
from shoal.runtime.graph.rebindable_graph import MAX_KEPT_BYTES, RebindableGraph
from shoal.stdlib.core.call_signatures import Signature
from shoal.stdlib.core.expressions import Expression
from shoal.stdlib.core.result_templates import Maker, ResultTemplate
from shoal.stdlib.core.views import View

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MAX_COMMANDS = 1024
_MAX_ITEMS = 64  # in a list or a tuple. A longer one is data.
# A capture and a replay hold all their temporaries at once. So those are bounded, also by a share of the largest array.
_MAX_ALLOCATED_BYTES, _SHARES_OF_LARGEST = 512 << 20, 8


def composite_call(function: _Function, setting: Callable[[], Hashable] = lambda: None) -> _Function:
    """Caches the commands of a function that is inside a `library_call`.

    All that it does must follow from its arguments and from `setting()`, unless it reads from the device or warns.
    """

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if (device := _device_of(args)) is None or hook_stack.get() or "device" in named:
            return function(*args, **named)
        context, signature = device._context, _CompositeSignature(function, device)
        with context.lock:
            signature.add_arguments(args)
            if named:
                signature.add_arguments(named.values())
            if signature.is_cacheable:
                key = (setting(), tuple(named), *signature.parts)
                entry = context.graphs.get(key)
                if entry and entry.replay:
                    replayed: Any = entry.replay(signature)
                    return replayed[0] if replayed else call(*args, **named)  # see `_evaluate_inputs`
                if entry := entry_to_capture(device, key):
                    return _capture(entry, signature, lambda: function(*args, **named))
        return function(*args, **named)

    return cast(_Function, call)


def _device_of(args: tuple[Any, ...]) -> Device | None:
    """That of the first argument which is an array, or a sequence that starts with one."""
    for value in args:
        first = value[0] if type(value) in (tuple, list) and value else value
        if isinstance(first, Array):
            return first._storage.device
    return None


class _CompositeSignature(Signature):
    """A deferred array counts as its expression, numbers and all."""

    __slots__ = ("_identities", "deferred")

    def __init__(self, function: object, device: Device) -> None:
        super().__init__(function, device)
        self.deferred: list[tuple[Storage, Expression]] = []
        self._identities: list[int] = []  # of `arrays`

    def add_arguments(self, values: Iterable[Any]) -> None:
        for value in values:
            kind = type(value)
            if isinstance(value, Array):
                self._add_array(value)
            elif (kind is tuple or kind is list) and len(value) <= _MAX_ITEMS:
                self.parts += kind, len(value)
                self.add_arguments(value)
            elif kind in (tuple, list, FunctionType) or isinstance(value, View):
                self.is_cacheable = False
            else:
                self.add((value,))

    def _add_array(self, array: Array) -> None:
        storage, plain, identities = array._storage, array._plain, self._identities
        pending = storage.computation
        # A call may return an argument, or the plain array inside one, so it matters which of those are the same.
        self.arrays += (array, None), (plain, None)
        identities += id(array), id(plain)
        self.parts += identities.index(id(array)), identities.index(id(plain))
        self.parts += type(array), array._array_type, array._layout, storage.size
        if pending is None:
            self._add_storage(storage)
        elif type(pending) is Expression and not pending.hooks:
            self.deferred.append((storage, pending))
            self.parts += pending.formula, pending.layout, pending.inlinings
            self.add(pending.numbers.values())
            for leaf, layout in pending.leaves:
                self.parts.append(layout)
                self._add_storage(leaf)
        else:
            self.is_cacheable = False

    def _add_storage(self, storage: Storage) -> None:
        if storage.is_shared or storage.device is not self.device:  # an operator waits for shared memory
            self.is_cacheable = False
        if storage not in self.storages:
            self.storages.append(storage)
        self.parts.append(self.storages.index(storage))


class _CompositeCapture(Capture):
    """It lets go of everything once it is spoilt, so that a call which can't be cached needs no extra memory."""

    allows_deferral = True
    _allocated_bytes = 0

    def allocated(self, storage: Storage, size: int) -> None:
        super().allocated(storage, size)
        self._allocated_bytes += size
        room = min(_MAX_ALLOCATED_BYTES, storage.device.limits.max_array_bytes // _SHARES_OF_LARGEST)
        self.is_repeatable &= self._allocated_bytes <= room
        self._release_if_spoilt()

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        super().issued(device, issued, clock)
        self.is_repeatable &= self.constants.isdisjoint(issued.written()) and len(self.commands) <= _MAX_COMMANDS
        self._release_if_spoilt()

    def uploading(self, storage: Storage, offset: int, size: int) -> None:
        """Host data follows from the signature, so the graph can keep a small table of it as a constant."""
        fits = sum([each.size for each in (storage, *self.constants)]) <= MAX_KEPT_BYTES
        if fits and storage in self.allocations and storage not in self.storages():
            self.allocations.remove(storage)
            self.constants.add(storage)
        else:
            self.is_repeatable = False

    def read_back(self, storage: Storage, offset: int, size: int) -> None:
        self.is_repeatable = False  # the function may compute anything from the value

    def _release_if_spoilt(self) -> None:
        if not self.is_repeatable:
            self.commands, self.allocations = [], []


def _capture(entry: CacheEntry, signature: _CompositeSignature, run: Callable[[], object]) -> object:
    """Makes the call, and keeps its graph if that can be replayed."""
    capture = _CompositeCapture(signature.device, signature.storages)
    formulas = [expression.formula for _, expression in signature.deferred]
    scope = attach(capture)
    hooks = hook_stack.get()
    try:
        for _, expression in signature.deferred:
            expression.hooks = hooks  # or the call would not inline it
        result = run()
    finally:
        scope.end()
        for storage in signature.device._context.deferred.storages():
            if storage.computation and storage.computation.hooks == hooks:
                storage.computation.hooks = ()
    if evaluated := [k for k, (storage, _) in enumerate(signature.deferred) if not storage.computation]:
        entry.replay = functools.partial(_evaluate_inputs, evaluated)
        return result
    # A replay leaves deferred inputs as they are, so the call must have done that too, and given no view of one.
    inputs = {storage for storage, _ in signature.deferred}
    template = ResultTemplate(result, [array for array, _ in signature.arrays], capture)
    are_inputs_intact = inputs.isdisjoint(template.deferred) and all(
        storage.computation is expression and expression.formula is formula
        for (storage, expression), formula in zip(signature.deferred, formulas, strict=True)
    )
    if capture.is_repeatable and template.is_complete and are_inputs_intact and not signature.structs():
        entry.replay = _replayer(RebindableGraph(capture, template.storages), template.make)
    return result


def _evaluate_inputs(places: list[int], signature: _CompositeSignature) -> None:
    """In place of a replay, for a call that needs these inputs stored. It then has another signature to look up."""
    for k in places:
        signature.deferred[k][0].evaluate()


def _replayer(graph: RebindableGraph, make: Maker) -> Callable[..., tuple[object]]:
    def replay(signature: _CompositeSignature) -> tuple[object]:
        results, read = graph.replay(signature.storages)
        for _, expression in signature.deferred:
            expression.inlinings += 1
        return (make(signature, results, read),)

    return replay
