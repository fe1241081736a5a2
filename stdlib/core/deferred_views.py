"""Operators on lazy views. The result is a deferred array like any other, but what it defers is a lazy view.

A view is live, and reads its arrays when it is read. As the contents of a deferred array it is frozen, since a write
to one of those arrays evaluates it first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import FunctionType

from shoal.dsl.scalars import F64
from shoal.dsl.types import has_struct
from shoal.runtime.array.arrays import Array, _wrap
from shoal.runtime.array.dtypes import scalars_in
from shoal.runtime.array.layout import Layout
from shoal.runtime.device.api import device as default_device
from shoal.runtime.device.deferral import Computation, DeferredStorage
from shoal.runtime.device.hooks import HookStack, hook_stack
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.jit.specializations import common_device, devices_in
from shoal.stdlib.core.broadcast_map import Uniform, launch_over, unchanged
from shoal.stdlib.core.captured_arrays import is_closed
from shoal.stdlib.core.expressions import MAX_INLININGS, MAX_STEPS, Expression, inlined
from shoal.stdlib.core.formulas import FormulaBuilder
from shoal.stdlib.core.fusion import ElementFunction, fits, is_number, may_defer, typed_step
from shoal.stdlib.core.python_numbers import LiteralView
from shoal.stdlib.core.views import Fused, Input, Take, View, element_of

SPARE_BINDINGS = 4  # that an algorithm needs besides those of a fused input


class DeferredView(Computation):
    __slots__ = ("layout", "view")

    def __init__(self, view: View, layout: Layout, hooks: HookStack) -> None:
        self.view, self.layout, self.hooks, self.inlinings = view, layout, hooks, 0

    @property
    def nbytes(self) -> int:
        return self.layout.size * self.layout.element.size

    def storages(self) -> list[Storage]:
        return [part._storage for part in _parts(self.view) if isinstance(part, Array)]

    def fill(self, storage: Storage) -> None:
        launch_over(self.layout.shape, self.layout.size)(unchanged, _wrap(storage, self.layout), self.view)


def inlined_view(array: Array, hooks: HookStack) -> View | None:
    """A deferred array as a lazy view, to be used under the driver's lock; or else None, and it is evaluated."""
    pending = array._storage.computation
    if isinstance(pending, DeferredView):
        pending.inlinings += 1
        is_whole = array._layout.array_type.layout == "contiguous" and array.size == pending.layout.size
        is_whole &= array._layout.element is pending.layout.element
        if is_whole and pending.inlinings <= MAX_INLININGS and pending.hooks == hooks:
            return pending.view.reshape(array.shape)
    elif pending and (expression := inlined(array, hooks)):
        return as_view(expression, [_wrap(*leaf) for leaf in expression.leaves], array.shape)
    array._storage.evaluate()
    return None


def as_view(expression: Expression, arrays: Sequence[Array], shape: tuple[int, ...]) -> Fused:
    """The expression, with these arrays as its leaves."""
    return Fused(expression.formula, arrays, [Uniform(value=number) for number in expression.numbers.values()], shape)


def fuse_views(function: ElementFunction, operands: Sequence[object]) -> Array | None:
    """As `fuse`, for operands among which are views. None if they can't wait: one that captures or checks, say."""
    if not all(isinstance(x, Array | View) or is_number(x) for x in operands):
        return None
    device, hooks = common_device(devices_in(operands)) or default_device(), hook_stack.get()
    step = typed_step(function, operands, None, device)
    if step is None or not fits([x for x in operands if is_number(x)], step.bounds):
        return None
    if any(isinstance(x, LiteralView) for x in operands) and F64 in scalars_in(operands):  # so it has to be widened
        return None
    with device._context.lock:
        builder = FormulaBuilder()
        sources: list[Input] = []
        terms = []
        for x in operands:
            if isinstance(x, Array | View):
                terms.append(builder.array(len(sources)))
                lazy = inlined_view(x, hooks) if isinstance(x, Array) else None
                sources.append(x if lazy is None else lazy)
            else:
                terms.append(builder.number())
        builder.step(function, terms, step.layout.element)
        view = Fused(builder.finish(), sources, [Uniform(value=x) for x in operands if is_number(x)], step.layout.shape)
        parts = [*_parts(view)]
        leaves = tuple([(part._storage, part._layout) for part in parts if isinstance(part, Array)])
        is_small = len(parts) <= MAX_STEPS and len(leaves) <= device.limits.max_buffers - SPARE_BINDINGS
        if not is_small or not all(map(_is_timeless, parts)):
            return None
        for storage, _ in leaves:
            storage.evaluate()
        if not may_defer(device, leaves, step.layout, hooks):
            return None
        return _wrap(DeferredStorage(device, step.storage_size, DeferredView(view, step.layout, hooks)), step.layout)


def _parts(source: Input) -> Iterator[Input]:
    yield source
    for inner in source._sources if isinstance(source, View) else ():
        yield from _parts(inner)


def _is_timeless(part: Input) -> bool:
    """Whether reading it later makes no difference, given that its arrays are unchanged."""
    functions = part._functions() if isinstance(part, View) else []
    are_closed = all(type(f) is FunctionType and is_closed(f) for f in functions)
    return are_closed and not has_struct(element_of(part)) and not isinstance(part, Take)
