"""Python's own builtins, as far as kernels have them, and `unroll`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from shoal.dsl.builtins.registry import compiles
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import MAX_UNROLL, Context
from shoal.dsl.front.conversions import typed
from shoal.dsl.front.guards import Static
from shoal.dsl.front.indexing import size_of
from shoal.dsl.front.iteration import as_dynamic_sequence, has_run_time_length, items_of, unrolled_range
from shoal.dsl.front.lvalues import rvalue, subscript
from shoal.dsl.front.messages import as_text, join_text, report
from shoal.dsl.front.operators import binary
from shoal.dsl.front.values import (
    NONE,
    ArrayRef,
    Closure,
    Composite,
    DynamicSequence,
    FlatRef,
    FormatString,
    LazyRef,
    Method,
    Range,
    TileValue,
    Value,
    compile_time,
    compile_time_int,
    describe,
    find_value_type,
    is_atom,
    is_complex,
    is_shaped,
    named_type,
    scalars,
    type_of,
    type_value,
)
from shoal.dsl.ir.nodes import FALSE, Breakpoint, Var
from shoal.dsl.ir.placements import Placement
from shoal.dsl.scalars import I32, Scalar
from shoal.dsl.types import C64, ValueType, host_value, leaves
from shoal.dsl.vectors import mat, vec

_ZERO, _ONE, _SPACE, _NEWLINE = Static(0), Static(1), Static(" "), Static("\n")


@compiles(range)
def _range(context: Context, *bounds: Value) -> Range:
    if not 1 <= len(bounds) <= 3:
        raise CompileError(f"range takes 1 to 3 arguments, not {len(bounds)}")
    return Range(_ZERO, bounds[0], _ONE) if len(bounds) == 1 else Range(bounds[0], bounds[1], (*bounds, _ONE)[2])


def unroll(*bounds: int) -> range:
    """As `range`, but the loop is written out, and its variable is known at compile time."""
    return range(*bounds)


@compiles(unroll)
def _unroll(context: Context, *bounds: Value) -> Value:
    return unrolled_range(_range(context, *bounds))


@compiles(len)
def _len(context: Context, value: Value) -> Value:
    if isinstance(value, TileValue):
        return Static(value.shape[0])
    if isinstance(value, FlatRef):
        return size_of(context, value.array)
    if has_run_time_length(value) or (isinstance(value, ArrayRef | LazyRef) and value.shape):
        return as_dynamic_sequence(context, value).length
    if isinstance(value, Static) and hasattr(value.unguarded, "__len__"):
        return Static(context.guards.derive(len, value).value)
    if isinstance(value, tuple | Range) or is_shaped(value):
        return Static(len(items_of(context, value)))
    raise CompileError(f"{describe(value)} has no length")


@compiles(tuple, list)
def _tuple(context: Context, items: Value = ()) -> Value:
    return tuple(items_of(context, items))


@compiles(zip)
def _zip(context: Context, *sequences: Value, strict: Value = NONE) -> Value:
    if any(map(has_run_time_length, sequences)):
        counted = [as_dynamic_sequence(context, sequence) for sequence in sequences]
        length = reduce(partial(context.builder.op, "min"), [each.length for each in counted])
        for each in counted if compile_time(strict, "strict") else ():
            is_equal = context.builder.op("eq", each.length, length)
            report(context, is_equal, "value", FormatString("zip's lengths differ"))
        return DynamicSequence(length, lambda position: tuple(each.item(position) for each in counted))
    columns = [items_of(context, sequence) for sequence in sequences]
    if compile_time(strict, "strict") and len(set(map(len, columns))) > 1:
        raise CompileError(f"zip is given sequences of lengths {', '.join(str(len(column)) for column in columns)}")
    return tuple(zip(*columns, strict=False))


@compiles(enumerate)
def _enumerate(context: Context, items: Value, start: Value = _ZERO) -> Value:
    if has_run_time_length(items):
        counted = as_dynamic_sequence(context, items)
        return DynamicSequence(counted.length, lambda k: (binary(context, "add", k, start), counted.item(k)))
    return tuple((binary(context, "add", start, Static(k)), item) for k, item in enumerate(items_of(context, items)))


@compiles(map)
def _map(context: Context, function: Value, first: Value, *others: Value) -> Value:
    rows = _zip(context, first, *others)
    if isinstance(rows, DynamicSequence):
        return DynamicSequence(
            rows.length, lambda position: context.call(function, *items_of(context, rows.item(position)))
        )
    return tuple(context.call(function, *items_of(context, row)) for row in items_of(context, rows))


def _counts_down_simply(bounds: Range) -> bool:
    """Whether it counts in ones, between bounds that can go below zero as they are or as `i32`s."""
    if isinstance(bounds.step, Var) or compile_time(bounds.step, "a range's step") != 1:
        return False
    return not any(
        is_atom(end) and end.type.kind == "u" and end.high > I32.highest for end in (bounds.start, bounds.stop)
    )


@compiles(reversed)
def _reversed(context: Context, items: Value) -> Value:
    if isinstance(items, Range) and _counts_down_simply(items):
        ends = [
            context.builder.cast(b, I32) if is_atom(b) and b.type.kind == "u" else b for b in (items.stop, items.start)
        ]
        return Range(binary(context, "sub", ends[0], _ONE), binary(context, "sub", ends[1], _ONE), Static(-1))
    if has_run_time_length(items):
        counted = as_dynamic_sequence(context, items)
        last = binary(context, "sub", counted.length, _ONE)
        return DynamicSequence(counted.length, lambda position: counted.item(binary(context, "sub", last, position)))
    if not isinstance(items, Range):
        return items_of(context, items)[::-1]
    start, stop, step = (compile_time_int(bound, "a range's bound") for bound in (items.start, items.stop, items.step))
    if step and (backwards := range(start, stop, step)[::-1])[MAX_UNROLL:]:
        return Range(Static(backwards.start), Static(backwards.stop), Static(backwards.step))
    return unrolled_range(items)[::-1]


compiles(operator.getitem)(lambda context, owner, index: rvalue(subscript(context, owner, index)))


@compiles(type)
def _type(context: Context, value: Value) -> Value:
    return type_value(type_of(value))


@compiles(vec)
def _vec(context: Context, n: Value, dtype: Value | None = None) -> Value:
    return _shaped(context, vec, n, dtype=dtype)


@compiles(mat)
def _mat(context: Context, rows: Value, cols: Value, dtype: Value | None = None) -> Value:
    return _shaped(context, mat, rows, cols, dtype=dtype)


def _shaped(context: Context, make: Any, *sizes: Value, dtype: Value | None) -> Value:
    dtype = type_value(of) if dtype and (of := named_type(dtype)) else dtype
    given = [compile_time(value, f"an argument of {make.__name__}") for value in (*sizes, dtype or Static(np.float32))]
    return context.guards.derive(make, *map(Static, given))


@compiles(isinstance)
def _isinstance(context: Context, value: Value, classes: Value) -> Value:
    wanted = compile_time(classes, "the class")
    own: Any
    if isinstance(value, Static):
        own = type(value.unguarded)
    elif isinstance(value, LazyRef):
        own = type(value.source.unguarded)
    elif is_complex(value):
        own = np.complex64 if type_of(value) is C64 else np.complex128
        if complex in (wanted if isinstance(wanted, tuple) else [wanted]):
            return Static(True)
    elif is_atom(value):
        options = wanted if isinstance(wanted, tuple) else [wanted]
        if any(named_type(Static(option)) is value.type for option in options):
            return Static(True)
        own = value.type.dtype.type
    else:
        own = value.type.host if isinstance(value, Composite) else tuple if isinstance(value, tuple) else object
    return context.guards.derive(issubclass, Static(own), Static(wanted))


@compiles(callable)
def _callable(context: Context, value: Value) -> Value:
    return Static(isinstance(value, Closure | Method) or (isinstance(value, Static) and callable(value.unguarded)))


@compiles(print)
def _print(context: Context, *values: Value, sep: Value = _SPACE, end: Value = _NEWLINE, flush: Value = NONE) -> Value:
    if compile_time(end, "end") != "\n":
        raise CompileError("a kernel prints whole lines, so end= can't be changed", hint="use one f-string")
    report(context, FALSE, "print", join_text(map(as_text, values), str(compile_time(sep, "sep"))))
    return NONE


def _value_decoder(of: ValueType, start: int) -> Callable[[Sequence[Any]], Any]:
    def rebuild(values: Sequence[Any]) -> Any:
        own = values[start : start + len(leaves(of))]
        if isinstance(of, Scalar) or np.ndim(own[0]) == 0:
            return host_value(of, iter(own))
        return [host_value(of, iter(row)) for row in zip(*own, strict=True)]

    return rebuild


def _array_decoder(array: ArrayRef, start: int) -> Callable[[Sequence[Any]], Placement]:
    rank, known = len(array.shape), (array.name, array.element, array.memories, array.unit)

    def place(values: Sequence[Any]) -> Placement:
        offset, *layout = values[start : start + 1 + 2 * rank]
        return Placement(*known, offset, tuple(layout[:rank]), tuple(layout[rank:]))

    return place


@compiles(breakpoint)
def _breakpoint(context: Context) -> Value:
    if context.target.kind != "sim":
        raise CompileError("breakpoint() works only in the simulator", hint='run it under shoal.device("sim")')
    atoms: list[Any] = []
    variables: dict[str, Any] = {}
    for name, value in context.frame.variables.items():
        if isinstance(value, Static):
            variables[name] = lambda _, known=value.value: known
        elif isinstance(value, ArrayRef):
            if value.memories[0].space != "local" and not value.steps:
                variables[name] = _array_decoder(value, len(atoms))
                atoms += value.offset, *value.shape, *value.strides
        elif of := find_value_type(value):
            variables[name] = _value_decoder(of, len(atoms))
            atoms += scalars(typed(context, value))
    context.builder.body.append(Breakpoint(tuple(atoms), variables, context.builder.span))
    return NONE
