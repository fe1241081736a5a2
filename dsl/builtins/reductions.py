"""`sum`, `min`, `any` and the like in a kernel: unrolled for a tuple, and a loop for a run-time length."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from shoal.dsl.builtins.mathematics import extreme
from shoal.dsl.builtins.registry import compiles
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.attributes import attribute
from shoal.dsl.front.comparisons import compare
from shoal.dsl.front.context import Context
from shoal.dsl.front.control_flow import masked
from shoal.dsl.front.conversions import truth
from shoal.dsl.front.guards import Static
from shoal.dsl.front.iteration import as_dynamic_sequence, has_run_time_length, items_of
from shoal.dsl.front.joins import select
from shoal.dsl.front.messages import report
from shoal.dsl.front.operators import binary, componentwise
from shoal.dsl.front.tiles import call_tile_method
from shoal.dsl.front.values import (
    NONE,
    FormatString,
    TileValue,
    Value,
    compile_time_int,
    describe,
    is_atom,
    is_none,
    is_shaped,
    make_shaped,
    parts,
)
from shoal.dsl.ir.nodes import Atom, Const
from shoal.dsl.scalars import BOOL, F32, I32

_ZERO, _ONE = Static(0), Static(1)


def _sum_loop(items: Any, total: Any) -> Any:
    for item in items:
        total = total + item
    return total


def _product_loop(items: Any, product: Any) -> Any:
    for item in items:
        product = product * item
    return product


def _short_circuit_loop(items: Any, stops_at: bool) -> bool:
    for item in items:
        if bool(item) == stops_at:
            return stops_at
    return not stops_at


def _extreme_loop(items: Any, choose: Any, key: Any) -> Any:
    best = items[0]
    for k in range(1, len(items)):
        best = choose(best, items[k], key=key)
    return best


def _in_a_loop(context: Context, loop: Callable[..., object], items: Value, *args: Value) -> Value:
    """Inlines one of the loops above, which are kernel code."""
    return context.call(Static(loop), as_dynamic_sequence(context, items), *args)


def _elements(context: Context, value: Value) -> Sequence[Value]:
    return value.items if is_shaped(value) else items_of(context, value)


def _widened(context: Context, value: Value) -> Value:
    if is_shaped(value):
        return componentwise(context, partial(_widened, context), value)
    if is_atom(value) and value.type.bits < 32 and value.type is not BOOL:
        return context.builder.cast(value, F32 if value.type.is_float else I32)
    return value


def _sum_or_product(context: Context, name: str, items: Value, start: Value | None, empty: Value) -> Value:
    if has_run_time_length(items):
        loop = _sum_loop if name == "add" else _product_loop
        return _in_a_loop(context, loop, items, empty if start is None else start)
    values = [*([start] if start is not None else []), *items_of(context, items)]
    if not (context.frame.file.trusted or isinstance(start, Atom)):  # at least 32 bits, as in the loop
        values = [_widened(context, value) for value in values]
    if len(values) < 2:
        values.insert(0, empty)  # so that one boolean sums to an integer
    return reduce(partial(binary, context, name), values)


compiles(sum)(lambda context, items, start=None: _sum_or_product(context, "add", items, start, _ZERO))
compiles(math.prod)(lambda context, items, start=None: _sum_or_product(context, "mul", items, start, _ONE))


def _any_or_all(context: Context, name: str, items: Value) -> Value:
    if has_run_time_length(items):
        return _in_a_loop(context, _short_circuit_loop, items, Static(name == "or"))
    votes = [truth(context, item) for item in _elements(context, items)]
    return reduce(partial(context.builder.op, name), [Const(BOOL, name == "and"), *votes])


compiles(any)(lambda context, items: _any_or_all(context, "or", items))
compiles(all)(lambda context, items: _any_or_all(context, "and", items))


def _min_or_max(context: Context, name: str, args: Sequence[Value], key: Value) -> Value:
    if len(args) == 1 and has_run_time_length(args[0]):
        counted, message = as_dynamic_sequence(context, args[0]), FormatString(f"{name} of an empty sequence", ())
        choose, has_any = Static(min if name == "min" else max), context.builder.with_number("gt", counted.length, 0)
        report(context, has_any, "value", message)
        return masked(context, has_any, lambda: _in_a_loop(context, _extreme_loop, counted, choose, key))
    items = (_elements if is_none(key) else items_of)(context, args[0]) if len(args) == 1 else args
    if not items:
        raise CompileError(f"{name} needs at least one value")
    if is_none(key):
        return reduce(partial(extreme, context, name), items)
    best, *rest = ((context.call(key, item), item) for item in items)
    for pair in rest:
        wins = compare(context, "lt" if name == "min" else "gt", pair[0], best[0])
        chosen = items_of(context, select(context, truth(context, wins), pair, best))
        best = chosen[0], chosen[1]
    return best[1]


compiles(min)(lambda context, *args, key=NONE: _min_or_max(context, "min", args, key))
compiles(max)(lambda context, *args, key=NONE: _min_or_max(context, "max", args, key))


def _numbers(value: Value) -> Value:
    """All the numbers in a vector, a matrix or nested tuples of them. Any other sequence is left as it is."""
    if not (isinstance(value, tuple) or is_shaped(value)):
        return value
    nested = [_numbers(part) for part in parts(value)]
    return tuple(number for part in nested for number in (part if isinstance(part, tuple) else (part,)))


def _as_in_numpy(name: str, fold: Callable[[Context, Value], Value]) -> Callable[..., Value]:
    """The fold over every number, as NumPy's are, or along one axis of a vector, matrix or tile."""

    def compile(context: Context, a: Value, axis: Value = NONE, *, keepdims: Value = NONE) -> Value:
        if isinstance(a, TileValue):
            return call_tile_method(context, a, name, axis, keepdims=keepdims)
        if not is_none(keepdims):
            raise CompileError(f"in a kernel, {name} takes keepdims only for a matrix tile")
        if is_none(axis):
            result = fold(context, _numbers(a))
            return fold(context, result.items) if is_shaped(result) else result
        along = compile_time_int(axis, "an axis")
        rank = len(a.type.shape) if is_shaped(a) else 1
        if not -rank <= along < rank:
            raise CompileError(f"{describe(a)} has no axis {along}", hint="NumPy's second argument is the axis")
        if rank == 1:
            return fold(context, a)
        lines = items_of(context, a if along % 2 else attribute(context, a, "T"))
        return make_shaped((len(lines),), (fold(context, line) for line in lines))

    return compile


compiles(np.sum)(_as_in_numpy("sum", lambda context, a: _sum_or_product(context, "add", a, None, _ZERO)))
compiles(np.prod)(_as_in_numpy("prod", lambda context, a: _sum_or_product(context, "mul", a, None, _ONE)))
compiles(np.any)(_as_in_numpy("any", lambda context, a: _any_or_all(context, "or", a)))
compiles(np.all)(_as_in_numpy("all", lambda context, a: _any_or_all(context, "and", a)))
compiles(np.min, np.amin)(_as_in_numpy("min", lambda context, a: _min_or_max(context, "min", [a], NONE)))
compiles(np.max, np.amax)(_as_in_numpy("max", lambda context, a: _min_or_max(context, "max", [a], NONE)))


@compiles(reduce)
def _reduce(context: Context, function: Value, items: Value, *initial: Value) -> Value:
    if not (values := (*initial, *items_of(context, items))):
        raise CompileError("reduce needs at least one value")
    return reduce(partial(context.call, function), values)
