"""Run-time branches and jumps, and the merging of variables after them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.context import MAX_NESTING, Context
from shoal.dsl.front.joins import Phi, merge, phi_by_copies, phi_by_select, require_defined
from shoal.dsl.front.jumps import Jump, Label, structurize
from shoal.dsl.front.values import NONE, Undefined, Value, type_of
from shoal.dsl.ir.builder import Mark
from shoal.dsl.ir.nodes import TRUE, Atom, Const, If, Op, Statement

# If-conversion: a conditional expression made of a few of these computes both sides and selects, rather than branch.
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


def merge_variables(context: Context, paths: Sequence[dict[str, Value]], phi: Phi) -> dict[str, Value]:
    merged = dict(paths[0])
    changed = {name: None for path in paths[1:] for name, value in path.items() if merged.get(name) is not value}
    changed.update((name, None) for path in paths[1:] for name in merged.keys() - path.keys())
    for name in changed:
        if all(name in path for path in paths):
            merged[name] = merge(context, [path[name] for path in paths], phi, name, promotes=False)
        else:
            merged[name] = unset(name)
    return merged


def _is_cheap(statements: list[Statement]) -> bool:
    return len(statements) <= _MAX_SPECULATED and all(type(s) is Op and s.name in _CHEAP for s in statements)


def branch(
    context: Context,
    condition: Atom,
    then: Callable[[], Value],
    otherwise: Callable[[], Value],
    may_select: bool = True,
) -> Value:
    """Emits `then() if condition else otherwise()`. If it `may_select`, cheap sides are both computed instead."""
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
        # A side that jumps away never gets here, so the other can follow the `If` rather than nest in it.
        kept = [[] if path is not None else body for path, body in zip(paths, bodies, strict=True)]
        builder.body.append(If(condition, kept[0], kept[1], span))
        if live:
            builder.body += bodies[paths[0] is None]
            frame.variables = live[0]
        return NONE
    if may_select and _is_cheap(bodies[0] + bodies[1]):
        builder.body += bodies[0] + bodies[1]
        phi = phi_by_select(context, condition)
    else:
        builder.body.append(If(condition, bodies[0], bodies[1], span))
        phi = phi_by_copies(context, bodies)
    frame.variables = merge_variables(context, live, phi)
    return require_defined(merge(context, values, phi, "", promotes=True))


def masked(context: Context, condition: Atom, action: Callable[[], Value]) -> Value:
    """Emits `action() if condition else zero`."""
    if condition == TRUE:
        return weak.materialize(context, action())
    with context.builder.block() as body:
        value = weak.materialize(context, action())
    otherwise: list[Statement] = []
    context.builder.body.append(If(condition, body, otherwise, context.builder.span))
    zero = weak.typed_zero(context, type_of(value))
    return merge(context, (value, zero), phi_by_copies(context, (body, otherwise)), "", promotes=True)


def jump(context: Context, label: Label, value: Value = NONE) -> None:
    """Emits a jump to the label, with the present variables. What follows it is unreachable."""
    frame = context.frame
    statement: Any = Jump(label, frame.variables, value, context.builder.span)
    label.jumps.append(statement)
    context.builder.body.append(statement)
    frame.is_reachable = False


def place_label(context: Context, label: Label, start: Mark) -> None:
    """Puts the label here, and structures its jumps. They must all lie after `start`, and have their copies."""
    builder = context.builder
    last: Any = builder.body[-1]
    if len(label.jumps) > 1 or last is not label.jumps[0]:
        builder.forget(start)
    builder.body[start.statements :] = structurize(builder.body[start.statements :], label)
    context.frame.is_reachable = True


def join_at(context: Context, label: Label, start: Mark) -> None:
    """Puts the label here, and merges the variables of all the paths that reach it."""
    if not label.jumps:
        return
    if context.frame.is_reachable:
        jump(context, label)
    phi = phi_by_copies(context, [path.copies for path in label.jumps])
    context.frame.variables = merge_variables(context, [path.variables for path in label.jumps], phi)
    place_label(context, label, start)
