"""Sequences whose length is known at compile time: unpacking them, and comprehensions over them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import MAX_UNROLL, Context, evaluates
from shoal.dsl.front.conversions import truth
from shoal.dsl.front.places import contents, subscript
from shoal.dsl.front.syntax import Scope
from shoal.dsl.front.trace import Static
from shoal.dsl.front.values import ArrayRef, LazyRef, Range, Value, compile_time_int, describe, is_shaped
from shoal.dsl.front.variables import bind
from shoal.dsl.ir.nodes import Const

_NO_NAMES = Scope(frozenset(), frozenset(), frozenset())


def numbers(bounds: Range) -> tuple[Value, ...]:
    what = "a bound of unroll, or of a range outside a for statement,"
    start, stop, step = (compile_time_int(bound, what) for bound in (bounds.start, bounds.stop, bounds.step))
    if step == 0:
        raise CompileError("a range's step can't be zero")
    if range(start, stop, step)[MAX_UNROLL:]:
        raise CompileError(f"at most {MAX_UNROLL} iterations can be unrolled", hint="write a for loop over range")
    return tuple(map(Static, range(start, stop, step)))


def items_of(context: Context, value: Value) -> tuple[Value, ...]:
    if isinstance(value, tuple):
        return value
    if isinstance(value, Range):
        return numbers(value)
    if isinstance(value, Static) and isinstance(value.peek, range):
        return numbers(Range(*map(Static, (value.value.start, value.value.stop, value.value.step))))
    if is_shaped(value):
        return tuple(contents(subscript(context, value, Static(k))) for k in range(value.type.shape[0]))
    if isinstance(value, ArrayRef | LazyRef):
        if value.shape and isinstance(length := value.shape[0], Const):
            positions = numbers(Range(Static(0), length, Static(1)))
            return tuple(contents(subscript(context, value, position)) for position in positions)
        raise CompileError(
            f"the length of {value.name} isn't known at compile time",
            hint=f"loop over it: for k in range(len({value.name}))",
        )
    raise CompileError(f"{describe(value)} can't be unpacked or looped over")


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
def comprehension(context: Context, clauses: Sequence[ast.comprehension]) -> Iterator[Iterator[None]]:
    """Opens the comprehension's own scope. Each step of the iterator sets its variables."""

    def steps(depth: int) -> Iterator[None]:
        if depth == len(clauses):
            context.spend(1)
            yield
            return
        clause = clauses[depth]
        for item in items_of(context, context.evaluate(clause.iter) if depth else first):
            bind_loop_target(context, clause.target, item)
            if all(_passes(context, test) for test in clause.ifs):
                yield from steps(depth + 1)

    first = context.evaluate(clauses[0].iter)
    context.frames.append(replace(context.frame, scope=_NO_NAMES, parent=context.frame, variables={}, declared={}))
    try:
        yield steps(0)
    finally:
        context.frames.pop()


def _passes(context: Context, test: ast.expr) -> bool:
    result = truth(context, context.evaluate(test))
    if not isinstance(result, Const):
        raise CompileError("a comprehension's condition must be known at compile time", hint="write a for loop")
    return bool(result.value)


@evaluates(ast.ListComp, ast.GeneratorExp)
def _comprehension(context: Context, node: ast.ListComp | ast.GeneratorExp) -> Value:
    with comprehension(context, node.generators) as steps:
        return tuple([context.evaluate(node.elt) for _ in steps])
