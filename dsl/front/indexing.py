"""Indexing arrays: bounds checks, address arithmetic, and the views that partial indices give."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.captures import class_attribute
from shoal.dsl.front.context import Context
from shoal.dsl.front.control_flow import masked
from shoal.dsl.front.conversions import convert_number, fits, typed
from shoal.dsl.front.defaults import NARROW, using_defaults
from shoal.dsl.front.guards import Static
from shoal.dsl.front.messages import escaped
from shoal.dsl.front.values import ArrayRef, FlatRef, Indexable, LazyRef, Value, describe, is_atom, is_vector, is_weak
from shoal.dsl.ir.nodes import TRUE, Atom, Const, Report, Site
from shoal.dsl.scalars import I32, I64, U32, U64

_FROM_END = "from the end"


def evaluate_index(context: Context, node: ast.expr) -> Value:
    """As `evaluate`, but it marks negative literals, which alone count from the end of an array."""
    if isinstance(node, ast.Tuple) and not any(isinstance(item, ast.Starred) for item in node.elts):
        return tuple(evaluate_index(context, item) for item in node.elts)
    value = context.evaluate(node)
    is_literal = isinstance(node, ast.UnaryOp) and type(node.op) is ast.USub and type(node.operand) is ast.Constant
    if is_literal and is_weak(value) and value.unguarded < 0:
        return Static(value.unguarded, role=_FROM_END)
    return value


def as_indices(index: Value) -> tuple[Value, ...]:
    """One index for each axis. A vector stands for its components."""
    given = index if isinstance(index, tuple) else (index,)
    return tuple(part for item in given for part in (item.items if is_vector(item) else (item,)))


def integer_index(context: Context, index: Value) -> Atom:
    if is_weak(index) and isinstance(index.unguarded, int) and not isinstance(index.unguarded, bool):
        return convert_number(context, index, I32 if context.guards.derive(fits, index, Static(I32)).value else I64)
    if is_atom(index) and index.type.is_int:
        return index
    is_float = isinstance(index.unguarded, float) if is_weak(index) else is_atom(index) and index.type.is_float
    hint = "divide with //, or cast with i32(...)" if is_float else ""
    raise CompileError(f"an index must be an integer, not {describe(index)}", hint=hint)


def _in_bounds(context: Context, index: Atom, size: Atom) -> Atom:
    builder = context.builder
    if index.low >= 0 and index.high < size.low:
        return TRUE
    wide = U64 if index.type.bits == 64 else U32
    return builder.op("lt", builder.cast(index, wide), builder.cast(size, wide))


def checked_positions(
    context: Context, name: str, indices: Sequence[Value], shape: Sequence[Atom], count: int = 1
) -> tuple[list[Atom], Atom]:
    """The indices as `i32`s, and whether all are in bounds. The last must leave room for `count` elements."""
    builder = context.builder
    given = [integer_index(context, index) for index in indices]
    positions = [
        builder.op("add", size, builder.cast(atom, I32)) if is_weak(index) and index.role == _FROM_END else atom
        for index, atom, size in zip(indices, given, shape, strict=False)
    ]
    ok: Atom = TRUE
    if context.checks_indices and positions:
        limits = list(shape[: len(positions)])
        if count > 1:
            limits[-1] = builder.with_number("max", builder.with_number("sub", limits[-1], count - 1), 0)
        checks = [_in_bounds(context, position, limit) for position, limit in zip(positions, limits, strict=True)]
        ok = reduce(lambda a, b: builder.op("and", a, b), checks)
        if ok != TRUE and builder.is_first(ok):
            fields, sizes = ", ".join(["{}"] * len(given)), ", ".join(["{}"] * len(shape)) + "," * (len(shape) == 1)
            what = f"{count} elements from index {fields} are" if count > 1 else f"index {fields} is"
            site = Site("bounds", f"{what} out of bounds for {escaped(name)}, whose shape is ({sizes})")
            builder.body.append(Report(ok, site, (*given, *shape), builder.span))
    return [builder.cast(position, I32) for position in positions], ok


def _subview(context: Context, array: ArrayRef | LazyRef, positions: Sequence[Atom], ok: Atom) -> ArrayRef | LazyRef:
    builder, used = context.builder, len(positions)
    guard, shape = builder.op("and", array.guard, ok), array.shape[used:]
    if isinstance(array, LazyRef):
        leading = (*array.leading, *positions)
        return replace(array, shape=shape, leading=leading, guard=guard, whole=array.whole or array)
    offset = array.offset
    for position, stride in zip(positions, array.strides, strict=False):
        offset = _sum(context, offset, builder.op("mul", position, stride))
    return replace(array, offset=offset, shape=shape, strides=array.strides[used:], guard=guard)


def _sum(context: Context, a: Atom, b: Atom) -> Atom:
    """`a + b` with any constant last, so that neighbouring accesses share their address."""
    builder = context.builder
    base, constant = builder.split_constant(b)
    return builder.with_number("add", builder.op("add", a, base), constant)


def size_of(context: Context, array: ArrayRef | LazyRef) -> Atom:
    size = reduce(lambda a, b: context.builder.op("mul", a, b), array.shape or (Const(I32, 1),))
    return size if size.low >= 0 else context.builder.assume(size, 0, I32.highest)


def require_axes(array: ArrayRef | LazyRef, count: int) -> None:
    if count > (rank := len(array.shape)):
        raise CompileError(f"{array.name} has {rank} {'axis' if rank == 1 else 'axes'}, but {count} indices")


def index_array(context: Context, array: Indexable, indices: Sequence[Value], count: int = 1) -> ArrayRef | LazyRef:
    """The view that is left after indexing the leading axes. With no axes left, it is one element."""
    if isinstance(array, FlatRef):
        return _flat_view(context, array.array, indices, count)
    require_axes(array, len(indices))
    return _subview(context, array, *checked_positions(context, array.name, indices, array.shape, count))


def _flat_view(context: Context, array: ArrayRef | LazyRef, indices: Sequence[Value], count: int) -> ArrayRef | LazyRef:
    builder = context.builder
    if len(indices) != 1:
        raise CompileError("flat takes one index")
    size = size_of(context, array)
    (position,), ok = checked_positions(context, f"{array.name}.flat", indices, (size,), count)
    if isinstance(array, ArrayRef) and array.contiguous and array.shape:
        return _subview(context, replace(array, shape=(size,), strides=array.strides[-1:]), [position], ok)
    positions: list[Atom] = []
    rest = builder.cast(position, U32)
    for extent in reversed(array.shape[1:]):
        divisor = builder.with_number("max", builder.cast(extent, U32), 1)
        positions.insert(0, builder.cast(builder.op("mod", rest, divisor), I32))
        rest = builder.op("floordiv", rest, divisor)
    return _subview(context, array, [builder.cast(rest, I32), *positions][: len(array.shape)], ok)


def _source_positions(context: Context, indexed: LazyRef) -> Sequence[Atom]:
    """The indices of a lazy view's element, as they were before any slice."""
    builder, positions = context.builder, list(indexed.leading)
    for windows in indexed.slices:
        given = iter(positions)
        positions = [
            start if step is None else builder.op("add", start, builder.op("mul", next(given), step))
            for start, step in windows
        ]
    return positions


def call_lazy(context: Context, indexed: LazyRef, method: str, *extra: Value) -> Value:
    """Inlines `_at` or `_run` of a lazy view whose axes are all indexed. Out of bounds, the result is zero."""
    function = class_attribute(context, type(indexed.source.unguarded), method)
    assert function is not None
    args = indexed.whole or indexed, *_source_positions(context, indexed), *extra
    defaults, context.defaults = context.defaults, NARROW  # a view has one dtype, whichever kernel reads it
    try:
        with using_defaults(NARROW):
            return masked(context, indexed.guard, lambda: typed(context, context.call(function, *args)))
    finally:
        context.defaults = defaults
