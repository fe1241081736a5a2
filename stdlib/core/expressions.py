"""Expressions: a formula with its operands, which is what a deferred array holds until it is needed."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.types import TYPED_FLOATS
from shoal.runtime.array.arrays import Array, _wrap
from shoal.runtime.array.layout import Layout, strided
from shoal.runtime.device.api import Device
from shoal.runtime.device.deferral import Computation
from shoal.runtime.device.hooks import HookStack, attach, hook_stack
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.graph.command_graph import PlaceholderCapture, entry_to_capture
from shoal.runtime.graph.rebindable_graph import RebindableGraph
from shoal.stdlib.core.broadcast_map import Uniform, map_into
from shoal.stdlib.core.formulas import Formula

Leaf: TypeAlias = tuple[Storage, Layout]  # an array that an expression reads
Leaves: TypeAlias = tuple[Leaf, ...]
# Each under a key that stands for its place in the program, so that two copies of one step can be seen to be equal.
Numbers: TypeAlias = dict[object, object]

_REAL = (float, int, np.integer, *TYPED_FLOATS)
MAX_STEPS, _MAX_LEAVES = 32, 12  # in one expression
MAX_INLININGS = 4  # a deferred array that is read more often than this is stored


class Expression(Computation):
    """`formula` at each position of the broadcast `leaves`. As a deferred array, it has the contiguous `layout`."""

    __slots__ = ("formula", "layout", "leaves", "numbers")

    def __init__(self, formula: Formula, leaves: Leaves, numbers: Numbers, layout: Layout, hooks: HookStack) -> None:
        self.formula = formula
        self.leaves = leaves
        self.numbers = numbers
        self.layout = layout
        self.hooks = hooks
        self.inlinings = 0

    @property
    def nbytes(self) -> int:
        return self.layout.size * self.layout.element.size

    def storages(self) -> list[Storage]:
        return [storage for storage, _ in self.leaves]

    def fill(self, storage: Storage) -> None:
        store(self.formula, self.leaves, [*self.numbers.values()], storage, self.layout)

    def viewed(self, view: Layout) -> Expression | None:
        """The expression for a view of the result, got by taking that view of each leaf. None if strides can't."""
        whole, size = self.layout, view.element.size
        if view == whole:
            return self
        if view.element is not whole.element or view.array_type.unit != size:
            return None
        leaves = []
        for storage, own in self.leaves:
            if own.size == 1:
                leaves.append((storage, strided(own.element, (), (), own.offset)))
            elif own.shape == whole.shape and (len(own.shape) == 1 or own.array_type.layout == "contiguous"):
                step = own.strides[0] if len(own.shape) == 1 else own.element.size
                offset, *strides = (distance // size * step for distance in (view.offset, *view.strides))
                leaves.append((storage, strided(own.element, view.shape, tuple(strides), own.offset + offset)))
            else:
                return None
        return Expression(self.formula, tuple(leaves), self.numbers, view, self.hooks)


def max_leaves(device: Device) -> int:
    return min(_MAX_LEAVES, device.limits.max_buffers - 1)


def inlined(array: Array, hooks: HookStack) -> Expression | None:
    """What a reader of a deferred array can compute in its place; or else None, and the array is evaluated.

    The caller holds the driver's lock until it has used the expression, or another thread could change its leaves.
    """
    storage = array._storage
    expression = storage.computation
    if type(expression) is Expression and expression.inlinings < MAX_INLININGS and expression.hooks == hooks:
        expression.inlinings += 1
        if array._layout is expression.layout:
            return expression
        if viewed := expression.viewed(array._layout):
            return viewed
    storage.evaluate()
    return None


def store(
    function: Callable[..., object], leaves: Sequence[Leaf], numbers: Sequence[object], target: Storage, layout: Layout
) -> None:
    """`map_into` for a function that captures and checks nothing, by way of a command graph once it repeats."""
    if hook_stack.get():
        _map(function, leaves, numbers, target, layout)
        return
    device, storages = target.device, [target]
    key: tuple[object, ...] = (function, device, layout)
    for storage, own in leaves:
        if storage in storages:
            key += storages.index(storage), own
        else:
            storages.append(storage)
            key += (own,)
    context = device._context
    with context.lock:
        entry = context.graphs.get(key)
        if entry and entry.replay and entry.replay(storages, numbers):
            return
        if not layout.size or not (entry := entry_to_capture(device, key)):
            _map(function, leaves, numbers, target, layout)
            return
        capture, uniforms = PlaceholderCapture(device, storages), [Uniform(value=number) for number in numbers]
        stand_ins = dict(zip(storages, capture.parameters, strict=True))
        scope = attach(capture)
        try:
            _map(function, [(stand_ins[s], own) for s, own in leaves], uniforms, stand_ins[target], layout)
        finally:
            scope.end()
        if capture.is_repeatable and capture.can_restart():
            entry.replay = _replayer(RebindableGraph(capture, (), has_numbers=bool(uniforms)), uniforms)


def _map(
    function: Callable[..., object], leaves: Sequence[Leaf], numbers: Sequence[object], target: Storage, layout: Layout
) -> None:
    map_into(function, [*[_wrap(*leaf) for leaf in leaves], *numbers], _wrap(target, layout), checked=False)


def _replayer(graph: RebindableGraph, uniforms: list[Uniform]) -> Callable[[list[Storage], Sequence[object]], object]:
    rebind = NumberBinder(uniforms)
    return lambda storages, numbers: graph.relaunch(storages) if numbers and rebind(numbers) else graph.replay(storages)


def _is_same_number(a: Any, b: Any) -> bool:
    """Zeros are equal whatever their signs, so those are compared too."""
    if type(a) is not type(b) or not isinstance(a, _REAL):
        return a is b
    return bool(a == b) and (bool(a) or math.copysign(1, a) == math.copysign(1, b))


class NumberBinder:
    """Gives new values to the numbers of a captured graph."""

    __slots__ = ("_captured", "_uniforms")

    def __init__(self, uniforms: list[Uniform]) -> None:
        self._uniforms, self._captured = uniforms, [uniform.value for uniform in uniforms]

    def __call__(self, numbers: Sequence[object]) -> bool:
        """Whether the launches have to pack them anew, as they differ from those that were captured."""
        captured = self._captured
        if all(map(operator.is_, numbers, captured)) or all(map(_is_same_number, numbers, captured)):
            return False
        self.always(numbers)
        return True

    def always(self, numbers: Sequence[object]) -> None:
        """Sets the numbers without comparing them, for a replay that packs them anew in any case."""
        for k, uniform in enumerate(self._uniforms):
            uniform.value = numbers[k]
