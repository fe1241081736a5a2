"""Sequences: unpacking them, and comprehensions over them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import EnumType

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import MAX_UNROLL, Context, Frame, evaluates
from shoal.dsl.front.conversions import convert_number, truth
from shoal.dsl.front.guards import Static
from shoal.dsl.front.lvalues import rvalue, subscript
from shoal.dsl.front.messages import report
from shoal.dsl.front.ranges import counted_loop
from shoal.dsl.front.size_limits import bounded_tuple
from shoal.dsl.front.syntax import LocalNames
from shoal.dsl.front.values import (
    ArrayRef,
    DynamicSequence,
    FormatString,
    LazyRef,
    Range,
    Value,
    compile_time_int,
    describe,
    is_shaped,
    misuse_hint,
)
from shoal.dsl.front.variables import bind
from shoal.dsl.ir.nodes import Atom, Const, Var
from shoal.dsl.scalars import I32, unsigned

_NO_NAMES = LocalNames(frozenset(), frozenset(), frozenset())


def unrolled_range(bounds: Range) -> tuple[Value, ...]:
    what = "a bound of unroll, or of a range outside a for statement,"
    start, stop, step = (compile_time_int(bound, what) for bound in (bounds.start, bounds.stop, bounds.step))
    if step == 0:
        raise CompileError("a range's step can't be zero")
    if range(start, stop, step)[MAX_UNROLL:]:
        raise CompileError(f"at most {MAX_UNROLL} iterations can be unrolled", hint="write a for loop over range")
    return tuple(map(Static, range(start, stop, step)))


def has_run_time_length(value: Value) -> bool:
    if isinstance(value, Range):
        return any(isinstance(bound, Var) for bound in (value.start, value.stop, value.step))
    if isinstance(value, ArrayRef | LazyRef):
        return bool(value.shape) and isinstance(value.shape[0], Var)
    return isinstance(value, DynamicSequence)


def _counted_range(context: Context, bounds: Range) -> DynamicSequence:
    builder = context.builder
    if all(not isinstance(bound, Var) or bound.high <= I32.highest for bound in (bounds.start, bounds.stop)):
        # Outside a for statement, bounds that are known to fit give `i32`s, whatever their own types.
        start, stop = (_narrowed(context, bound) for bound in (bounds.start, bounds.stop))
        bounds = Range(start, stop, bounds.step)
    loop = counted_loop(context, bounds)
    of, first = loop.counter.type, loop.start
    distance = builder.op("sub", builder.op("max", first, loop.stop), first)
    if of is not I32 and context.checked:
        fits = builder.with_number("le", builder.cast(distance, unsigned(of)), I32.highest)
        message = "this range has over 2**31 - 1 items: give it a for statement of its own"
        report(context, fits, "value", FormatString(message))

    def item(position: Value) -> Atom:
        return loop.item(builder.op("add", first, builder.cast(convert_number(context, position, I32), of)))

    return DynamicSequence(builder.cast(distance, I32), item)


def _narrowed(context: Context, bound: Value) -> Value:
    if isinstance(bound, Var) and bound.type.is_int and bound.low >= I32.lowest:
        return context.builder.cast(bound, I32)
    return bound


def as_dynamic_sequence(context: Context, value: Value) -> DynamicSequence:
    if isinstance(value, DynamicSequence):
        return value
    if isinstance(value, ArrayRef | LazyRef) and value.shape:
        return DynamicSequence(value.shape[0], lambda position: rvalue(subscript(context, value, position)))
    if isinstance(value, Range) and has_run_time_length(value):
        return _counted_range(context, value)
    items = items_of(context, value)
    return DynamicSequence(Const(I32, len(items)), lambda position: rvalue(subscript(context, items, position)))


def items_of(context: Context, value: Value) -> tuple[Value, ...]:
    """The items of a sequence whose length is known at compile time."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, Range) and not has_run_time_length(value):
        return unrolled_range(value)
    if isinstance(value, Static) and isinstance(value.unguarded, range):
        return unrolled_range(Range(*map(Static, (value.value.start, value.value.stop, value.value.step))))
    if isinstance(value, Static) and isinstance(value.unguarded, EnumType):
        return tuple(map(Static, value.value))
    if is_shaped(value):
        return tuple(rvalue(subscript(context, value, Static(k))) for k in range(value.type.shape[0]))
    if isinstance(value, ArrayRef | LazyRef):
        if value.shape and isinstance(length := value.shape[0], Const):
            positions = unrolled_range(Range(Static(0), length, Static(1)))
            return tuple(rvalue(subscript(context, value, position)) for position in positions)
        raise CompileError(
            f"the length of {value.name} isn't known at compile time",
            hint=f"loop over it: for k in range(len({value.name}))",
        )
    if isinstance(value, DynamicSequence | Range):
        raise CompileError(
            "a sequence of run-time length can't be made a tuple", hint="loop over it, or use sum, min or max"
        )
    raise CompileError(f"{describe(value)} can't be unpacked or looped over", hint=misuse_hint(value))


def unpack(context: Context, target: ast.expr, value: Value, store: Callable[[ast.expr, Value], None]) -> None:
    """Calls `store` for each plain target in a pattern."""
    if not isinstance(target, ast.Tuple | ast.List):
        store(target, value)
        return
    items, targets = list(items_of(context, value)), list(target.elts)
    for k, inner in enumerate(targets):
        if isinstance(inner, ast.Starred) and len(items) >= len(targets) - 1:
            end = k + len(items) - len(targets) + 1
            items[k:end], targets[k] = [tuple(items[k:end])], inner.value
    if len(items) != len(targets):
        raise CompileError(f"{len(items)} values can't be unpacked into {len(targets)} names")
    for inner, item in zip(targets, items, strict=True):
        unpack(context, inner, item, store)


def bind_loop_target(context: Context, target: ast.expr, value: Value) -> None:
    def store(name: ast.expr, item: Value) -> None:
        if not isinstance(name, ast.Name):
            raise CompileError("a loop's variable has to be a plain name")
        bind(context, name.id, item)

    unpack(context, target, value, store)


@contextmanager
def _comprehension_scope(context: Context, home: Frame) -> Iterator[None]:
    context.frames.append(replace(home, scope=_NO_NAMES, parent=home, variables={}, declared={}))
    try:
        yield
    finally:
        context.frames.pop()


@contextmanager
def comprehension(context: Context, clauses: Sequence[ast.comprehension], first: Value) -> Iterator[Iterator[None]]:
    """Opens a comprehension's scope, and gives an iterator that binds its variables for each item in turn.

    `first` is the value that the first clause iterates over.
    """

    def steps(depth: int) -> Iterator[None]:
        if depth == len(clauses):
            context.count_operations(1)
            yield
            return
        clause = clauses[depth]
        items = items_of(context, context.evaluate(clause.iter) if depth else first)
        if not items:
            context.count_idle_step()
        for item in items:
            bind_loop_target(context, clause.target, item)
            if all(_passes_filter(context, test) for test in clause.ifs):
                yield from steps(depth + 1)
            else:
                context.count_idle_step()

    with _comprehension_scope(context, context.frame):
        yield steps(0)


def generator(context: Context, node: ast.GeneratorExp, first: Value) -> DynamicSequence:
    """A generator expression over a sequence of run-time length."""
    home, (clause, *others), source = context.frame, node.generators, as_dynamic_sequence(context, first)
    if others or clause.ifs:
        raise CompileError("a generator of run-time length can have one for and no if", hint="write a for loop")

    def item(position: Value) -> Value:
        span, given = context.builder.span, source.item(position)
        with _comprehension_scope(context, home):
            bind_loop_target(context, clause.target, given)
            value = context.evaluate(node.elt)
        context.builder.span = span
        return value

    return DynamicSequence(source.length, item)


def _passes_filter(context: Context, test: ast.expr) -> bool:
    result = truth(context, context.evaluate(test))
    if not isinstance(result, Const):
        raise CompileError("a comprehension's condition must be known at compile time", hint="write a for loop")
    return bool(result.value)


@evaluates(ast.ListComp, ast.GeneratorExp)
def _comprehension(context: Context, node: ast.ListComp | ast.GeneratorExp) -> Value:
    first = context.evaluate(node.generators[0].iter)
    if isinstance(node, ast.GeneratorExp) and has_run_time_length(first):
        return generator(context, node, first)
    with comprehension(context, node.generators, first) as steps:
        return bounded_tuple(tuple([context.evaluate(node.elt) for _ in steps]))
