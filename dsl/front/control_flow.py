"""Branching and jumping, and the variables on the far side."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.context import MAX_NESTING, Context
from shoal.dsl.front.joins import Combine, by_assignment, by_selection, merge, readable
from shoal.dsl.front.jumps import Jump, Label, resolve
from shoal.dsl.front.values import NONE, Undefined, Value, type_of
from shoal.dsl.ir.builder import Mark
from shoal.dsl.ir.nodes import TRUE, Atom, Const, If, Op, Statement

# Conditional expressions made of a few of these compute both sides, rather than branch.
_CHEAP = {"add", "sub", "mul", "neg", "abs", "min", "max", "and", "or", "xor", "not", "shl", "shr"}
_CHEAP |= {"eq", "ne", "lt", "le", "gt", "ge", "select", "bitcast", "cast"}
_MAX_SPECULATED = 8


def unset(name: str) -> Undefined:
    return Undefined(f"{name} is not set on every path that leads here", "give it a value before the if or the loop")


@contextmanager
def nested(context: Context) -> Iterator[None]:
    """Marks code under a run-time condition or in a run-time loop."""
    if context.nesting >= MAX_NESTING:
        raise CompileError(f"conditions and loops nest more than {MAX_NESTING} deep", hint="return or continue early")
    frame = context.frame
    context.nesting += 1
    frame.depth += 1
    try:
        yield
    finally:
        context.nesting -= 1
        frame.depth -= 1


def merge_variables(context: Context, paths: Sequence[dict[str, Value]], combine: Combine) -> dict[str, Value]:
    merged = dict(paths[0])
    changed = {name: None for path in paths[1:] for name, value in path.items() if merged.get(name) is not value}
    changed.update((name, None) for path in paths[1:] for name in merged.keys() - path.keys())
    for name in changed:
        if all(name in path for path in paths):
            merged[name] = merge(context, [path[name] for path in paths], combine, name, promotes=False)
        else:
            merged[name] = unset(name)
    return merged


def _is_cheap(statements: list[Statement]) -> bool:
    return len(statements) <= _MAX_SPECULATED and all(type(s) is Op and s.name in _CHEAP for s in statements)


def branch(
    context: Context, condition: Atom, then: Callable[[], Value], otherwise: Callable[[], Value], selects: bool = True
) -> Value:
    """Runs one of two actions, and gives its value. Only if it `selects` may both be computed."""
    if isinstance(condition, Const):
        return then() if condition.value else otherwise()
    frame, builder = context.frame, context.builder
    before, span = frame.variables, builder.span
    bodies, values, paths = [], [], []
    with nested(context):
        for action in (then, otherwise):
            frame.variables, frame.is_reachable = dict(before), True
            with builder.block() as body:
                values.append(action())
            bodies.append(body)
            paths.append(frame.variables if frame.is_reachable else None)
    builder.span = span
    live = [path for path in paths if path is not None]
    frame.is_reachable = bool(live)
    if len(live) < 2:
        # The side that carries on needs no nesting: the other never gets here.
        kept = [[] if path is not None else body for path, body in zip(paths, bodies, strict=True)]
        builder.body.append(If(condition, kept[0], kept[1], span))
        if live:
            builder.body += bodies[paths[0] is None]
            frame.variables = live[0]
        return NONE
    if selects and _is_cheap(bodies[0] + bodies[1]):
        builder.body += bodies[0] + bodies[1]
        combine = by_selection(context, condition)
    else:
        builder.body.append(If(condition, bodies[0], bodies[1], span))
        combine = by_assignment(context, bodies)
    frame.variables = merge_variables(context, live, combine)
    return readable(merge(context, values, combine, "", promotes=True))


def masked(context: Context, condition: Atom, action: Callable[[], Value]) -> Value:
    """What the action gives if the condition holds. If not, it doesn't run, and this is zero."""
    if condition == TRUE:
        return weak.materialize(context, action())
    with context.builder.block() as body:
        value = weak.materialize(context, action())
    otherwise: list[Statement] = []
    context.builder.body.append(If(condition, body, otherwise, context.builder.span))
    zero = weak.typed_zero(context, type_of(value))
    return merge(context, (value, zero), by_assignment(context, (body, otherwise)), "", promotes=True)


def jump(context: Context, label: Label, value: Value = NONE) -> None:
    frame = context.frame
    statement: Any = Jump(label, frame.variables, value, context.builder.span)
    label.jumps.append(statement)
    context.builder.body.append(statement)
    frame.is_reachable = False


def close(context: Context, label: Label, start: Mark) -> None:
    """Places the label here, once its jumps have their moves. They all lie after `start`."""
    builder = context.builder
    last: Any = builder.body[-1]
    if len(label.jumps) > 1 or last is not label.jumps[0]:
        builder.forget(start)
    builder.body[start.statements :] = resolve(builder.body[start.statements :], label)
    context.frame.is_reachable = True


def land(context: Context, label: Label, start: Mark) -> None:
    """Places the label here, with the variables of all the paths that reach it."""
    if not label.jumps:
        return
    if context.frame.is_reachable:
        jump(context, label)
    combine = by_assignment(context, [arrival.moves for arrival in label.jumps])
    context.frame.variables = merge_variables(context, [arrival.variables for arrival in label.jumps], combine)
    close(context, label, start)
