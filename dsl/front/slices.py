"""Slices. Their bounds mean what Python's do: negative ones count from the end, and all are clamped to the axis."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context, evaluates
from shoal.dsl.front.indexing import checked_positions, integer_index, require_axes
from shoal.dsl.front.messages import report
from shoal.dsl.front.values import (
    NONE,
    ArrayRef,
    FormatString,
    LazyRef,
    Slice,
    Value,
    Window,
    compile_time_int,
    is_none,
)
from shoal.dsl.ir.nodes import Atom, Const
from shoal.dsl.scalars import I32

_ZERO, _ONE = Const(I32, 0), Const(I32, 1)


@evaluates(ast.Slice)
def _slice(context: Context, node: ast.Slice) -> Value:
    return Slice(*(context.evaluate(part) if part else NONE for part in (node.lower, node.upper, node.step)))


def compile_time_slice(index: Slice) -> slice:
    """The slice of a tuple, vector or matrix, whose bounds decide the result's type."""
    bounds = index.start, index.stop, index.step
    start, stop, step = (None if is_none(bound) else compile_time_int(bound, "a slice's bound") for bound in bounds)
    if step == 0:
        raise CompileError("a slice's step can't be zero")
    return slice(start, stop, step)


def _saturated(context: Context, bound: Value) -> Atom:
    """The bound as an `i32` that can be negated."""
    builder, atom = context.builder, integer_index(context, bound)
    if atom.high > I32.highest:
        atom = builder.with_number("min", atom, I32.highest)
    if atom.low < -I32.highest:
        atom = builder.with_number("max", atom, -I32.highest)
    return builder.cast(atom, I32)


def _resolve(context: Context, index: Slice, size: Atom) -> tuple[Window, Atom]:
    """The slice's first position and step, and its length: `slice.indices` at run time."""
    builder = context.builder
    step = _ONE if is_none(index.step) else _saturated(context, index.step)
    if step == _ZERO:
        raise CompileError("a slice's step can't be zero")
    if step.low <= 0 <= step.high:
        report(context, builder.with_number("ne", step, 0), "value", FormatString("a slice's step can't be zero"))
    descends = builder.with_number("lt", step, 0)
    lowest = builder.op("select", descends, Const(I32, -1), _ZERO)
    highest = builder.op("add", size, lowest)

    def position(bound: Value, default: Atom) -> Atom:
        if is_none(bound):
            return default
        given = _saturated(context, bound)
        if given.low < 0:
            given = builder.op("select", builder.with_number("lt", given, 0), builder.op("add", given, size), given)
        return builder.op("max", builder.op("min", given, highest), lowest)

    start = position(index.start, builder.op("select", descends, highest, lowest))
    stop = position(index.stop, builder.op("select", descends, lowest, highest))
    distance = builder.op("select", descends, builder.op("sub", start, stop), builder.op("sub", stop, start))
    length = builder.with_number("max", distance, 0)
    if step != _ONE:  # the distance over the step, rounded up
        quotient = builder.op("floordiv", builder.op("neg", length), builder.op("abs", step))
        length = builder.with_number("max", builder.op("neg", quotient), 0)
    return Window(start, step), length


def slice_array(context: Context, array: ArrayRef | LazyRef, indices: Sequence[Value]) -> ArrayRef | LazyRef:
    """The view that a mixture of slices and integers selects from the leading axes."""
    require_axes(array, len(indices))
    windows, shape, guard = [], [], array.guard
    for axis, (index, size) in enumerate(zip(indices, array.shape, strict=False)):
        if isinstance(index, Slice):
            window, length = _resolve(context, index, size)
            shape.append(length)
        else:
            (position,), ok = checked_positions(context, f"axis {axis} of {array.name}", [index], [size])
            window, guard = Window(position, None), context.builder.op("and", guard, ok)
        windows.append(window)
    windows += [Window(_ZERO, _ONE)] * (len(array.shape) - len(indices))
    view = replace(array, shape=(*shape, *array.shape[len(indices) :]), guard=guard)
    if isinstance(view, LazyRef):
        assert isinstance(array, LazyRef)
        mapping = (*(Window(position, None) for position in view.leading), *windows)
        return replace(view, leading=(), slices=(mapping, *view.slices), whole=array.whole or array)
    builder, offset, strides = context.builder, view.offset, []
    for (start, step), stride in zip(windows, view.strides, strict=True):
        offset = builder.op("add", offset, builder.op("mul", start, stride))
        if step is not None:
            strides.append(builder.op("mul", step, stride))
    keeps_rows = not any(isinstance(index, Slice) for index in indices[:-1]) and windows[len(indices) - 1].step == _ONE
    return replace(view, offset=offset, strides=tuple(strides), contiguous=view.contiguous and keeps_rows)
