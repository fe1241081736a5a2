"""Shared and local arrays, and vectorised loads and stores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import convert
from shoal.dsl.front.guards import Static
from shoal.dsl.front.indexing import as_indices, call_lazy, index_array
from shoal.dsl.front.iteration import items_of
from shoal.dsl.front.lvalues import LValue, rvalue, subscript
from shoal.dsl.front.memory import ElementRange
from shoal.dsl.front.operators import binary
from shoal.dsl.front.syntax import assigned_name
from shoal.dsl.front.values import (
    NONE,
    ArrayRef,
    FlatRef,
    LazyRef,
    Value,
    assemble,
    compile_time_int,
    describe,
    named_type,
    scalars,
)
from shoal.dsl.ir.nodes import Atom, Const, For, Memory, Var
from shoal.dsl.ir.placements import Placement
from shoal.dsl.scalars import I32
from shoal.dsl.types import leaves

MAX_LOCAL_BYTES = 16 << 10
_MAX_ELEMENTS_MOVED = 256
_MAX_UNROLLED_CLEAR = 128


def _allocate(context: Context, space: str, dtype: Value, shape: Value) -> ArrayRef:
    element = named_type(dtype)
    if element is None:
        raise CompileError(f"{space} takes a type first, not {describe(dtype)}", hint=f"write {space}(f32, shape)")
    sizes = [compile_time_int(size, f"the shape of a {space} array") for size in as_indices(shape)]
    if min(sizes, default=1) < 1 or math.prod(sizes) > I32.highest:
        shown = ", ".join(describe(Static(size)) for size in sizes) + "," * (len(sizes) == 1)
        raise CompileError(f"a {space} array can't have the shape ({shown})")
    span = context.builder.span
    name = assigned_name(context.frame.assignment, (span.lineno, span.column)) or space
    memories = tuple(Memory(space, name, scalar, math.prod(sizes)) for scalar, _ in leaves(element))
    strides = tuple(Const(I32, math.prod(sizes[axis + 1 :])) for axis in range(len(sizes)))
    layout = Const(I32, 0), tuple(Const(I32, size) for size in sizes), strides
    for memory in memories:
        memory.arrays = (Placement(name, element, memories, 0, *layout),)
    return ArrayRef(name, element, memories, *layout)


def shared(dtype: Any, shape: int | tuple[int, ...]) -> Any:
    """An uninitialised array that the whole group sees."""
    raise outside_kernel("shared")


@compiles(shared)
def _shared(context: Context, dtype: Value, shape: Value) -> Value:
    context.is_cooperative = True
    return _allocate(context, "shared", dtype, shape)


def local(dtype: Any, shape: int | tuple[int, ...]) -> Any:
    """A zeroed array of the thread's own. If every index is known at compile time, it lives in registers."""
    raise outside_kernel("local")


@compiles(local)
def _local(context: Context, dtype: Value, shape: Value) -> Value:
    builder, array = context.builder, _allocate(context, "local", dtype, shape)
    length = array.memories[0].length
    if (size := length * array.element.size) > MAX_LOCAL_BYTES:
        raise CompileError(
            f"a local array is limited to {MAX_LOCAL_BYTES:,} bytes, and this has {size:,}",
            hint="pass an array with a row for each thread",
        )

    def clear(index: Atom) -> None:
        for memory, (scalar, _) in zip(array.memories, leaves(array.element), strict=True):
            builder.access("store", memory, scalar, index, Const(scalar, 0))

    if length <= _MAX_UNROLLED_CLEAR:
        context.count_operations(length)
        for k in range(length):
            clear(Const(I32, k))
    else:
        counter = Var(I32)
        counter.low, counter.high = 0, length - 1
        with builder.block() as body:
            clear(counter)
        builder.body.append(For(counter, Const(I32, 0), Const(I32, length), body, builder.span))
    return array


def element_at(context: Context, name: str, array: Value, index: Value, count: int = 1) -> ArrayRef | LazyRef:
    """The element that the builtin `name` is given as an array and an index, with room for `count` from there on."""
    if not isinstance(array, ArrayRef | LazyRef | FlatRef):
        raise CompileError(
            f"{name} takes an array and an index, not {describe(array)}", hint=f"write {name}(x, i, ...), not x[i]"
        )
    found = index_array(context, array, as_indices(index), count)
    if found.shape:
        raise CompileError(f"{name} needs an index for each axis of {found.name}", hint="give a tuple, or use x.flat")
    return found


def _is_scattered(array: Value) -> bool:
    """Whether consecutive elements have to be indexed one by one, since no single stride separates them."""
    if isinstance(array, FlatRef):
        inner = array.array
        if isinstance(inner, LazyRef) and inner.slices:
            return True
        return len(inner.shape) != 1 and not (isinstance(inner, ArrayRef) and inner.contiguous and inner.shape)
    return isinstance(array, LazyRef) and (len(array.shape) + len(array.leading) != 1 or bool(array.slices))


def _positions(context: Context, index: Value, count: int) -> list[Value]:
    *outer, last = as_indices(index)
    return [(*outer, binary(context, "add", last, Static(k))) for k in range(count)]


def _element_range(context: Context, array: Value, first: ArrayRef, count: int) -> ElementRange:
    whole = array.array if isinstance(array, FlatRef) else array
    assert isinstance(whole, ArrayRef)
    return ElementRange(context, first, whole.strides[-1], count)


def _checked_count(name: str, index: Value, count: int) -> int:
    if not as_indices(index):
        raise CompileError(f"{name} needs an index")
    if not 1 <= count <= _MAX_ELEMENTS_MOVED:
        raise CompileError(f"{name} moves from 1 to {_MAX_ELEMENTS_MOVED} elements, not {count}")
    return count


def load(x: Any, i: int | tuple[int, ...], n: int) -> tuple[Any, ...]:
    """`n` consecutive elements from `x[i]` on, in one wide access where they are aligned."""
    raise outside_kernel("load")


@compiles(load, takes_index=True)
def _load(context: Context, x: Value, i: Value, n: Value) -> Value:
    count = _checked_count("load", i, compile_time_int(n, "the number of elements"))
    first = element_at(context, "load", x, i, 1 if _is_scattered(x) else count)
    if _is_scattered(x):
        return tuple(rvalue(subscript(context, x, position)) for position in _positions(context, i, count))
    if isinstance(first, LazyRef):
        return call_lazy(context, first, "_run", Static(count))
    atoms = iter(_element_range(context, x, first, count).read())
    return tuple(assemble(first.element, atoms) for _ in range(count))


def store(x: Any, i: int | tuple[int, ...], values: Sequence[Any]) -> None:
    """Writes consecutive elements from `x[i]` on, in one wide access where they are aligned."""
    raise outside_kernel("store")


@compiles(store, takes_index=True)
def _store(context: Context, x: Value, i: Value, values: Value) -> Value:
    items = items_of(context, values)
    count = _checked_count("store", i, len(items))
    first = element_at(context, "store", x, i, 1 if _is_scattered(x) else count)
    if isinstance(first, LazyRef):
        raise CompileError(f"{first.name} is a lazy view, which is read-only")
    if _is_scattered(x):
        for position, item in zip(_positions(context, i, count), items, strict=True):
            element = subscript(context, x, position)
            assert isinstance(element, LValue)
            element.write(item)
    else:
        atoms = scalars(tuple(convert(context, item, first.element) for item in items))
        _element_range(context, x, first, count).write(atoms)
    return NONE
