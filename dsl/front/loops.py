"""`for` and `while` loops, and their loop-carried variables. A `for` over a tuple is unrolled."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.context import Context, evaluates
from shoal.dsl.front.control_flow import branch, join_at, jump, nested, place_label, unset
from shoal.dsl.front.conversions import truth, zero
from shoal.dsl.front.expressions import condition
from shoal.dsl.front.guards import Static
from shoal.dsl.front.iteration import as_dynamic_sequence, bind_loop_target, items_of
from shoal.dsl.front.joins import can_hold, collect_copies, conflict, loop_carried, parallel_copy, with_common_layouts
from shoal.dsl.front.jumps import Label
from shoal.dsl.front.ranges import counted_loop
from shoal.dsl.front.syntax import loop_writes
from shoal.dsl.front.values import (
    NONE,
    ArrayRef,
    Cursor,
    DynamicSequence,
    LazyRef,
    Range,
    Undefined,
    Value,
    find_value_type,
    is_atom,
    is_weak,
    is_weak_atom,
)
from shoal.dsl.ir.nodes import FALSE, For, Loop, Statement, Var
from shoal.dsl.scalars import Scalar

Variables = dict[str, Value]


@evaluates(ast.Break, ast.Continue)
def _leave(context: Context, node: ast.Break | ast.Continue) -> None:
    jump(context, context.frame.loops[-1][isinstance(node, ast.Continue)])


def _iteration(context: Context, body: list[ast.stmt], broken: Label) -> None:
    start, next_iteration = context.builder.mark(), Label()
    context.frame.loops.append((broken, next_iteration))
    try:
        context.run(body)
    finally:
        context.frame.loops.pop()
    join_at(context, next_iteration, start)


def _update_carried(context: Context, carried: Variables, variables: Variables) -> Variables:
    """Copies the present values into the loop-carried variables. Gives those values whose types conflict."""
    copies: list[tuple[Var, Value]] = []
    conflicts = {}
    for name, header in carried.items():
        own: list[tuple[Var, Value]] = []
        if collect_copies(header, with_common_layouts(context, variables[name], header), own):
            copies += own
        else:
            conflicts[name] = variables[name]
    parallel_copy(context, copies)
    return conflicts


def _conflicting(name: str, header: Value, other: Value) -> Undefined:
    return other if isinstance(other, Undefined) else conflict(name, header, other)


def _can_adopt(first: Value, of: Scalar) -> bool:
    """Whether a variable that enters a loop as this Python number can take the type that the loop gives it."""
    if is_weak(first):
        return of.is_float or isinstance(first.unguarded, int)
    return is_weak_atom(first) and first.type is not of and can_hold(of, first)


def _first_set(context: Context, node: ast.stmt, top: Variables) -> Variables:
    """New loop-carried variables for the names that an iteration is the first to set, and that later lines use."""
    frame, found = context.frame, {}
    for name, value in frame.variables.items():
        is_used_later = frame.scope.last_use.get(name, 0) > (node.end_lineno or 0)
        if isinstance(top.get(name), Undefined) and is_used_later and (of := find_value_type(value)):
            initial = weak.typed_zero(context, of) if is_weak(value) or is_weak_atom(value) else zero(of)
            found[name] = loop_carried(context, initial, name)
    return found


def _loop_body(
    context: Context,
    node: ast.For | ast.While,
    labels: list[Label],
    iterate: Callable[[], None],
    always_runs: bool = False,
    hidden: frozenset[str] = frozenset(),
) -> tuple[list[Statement], Variables]:
    """Evaluates a loop's body, repeatedly until the types of its carried variables are stable. Gives both.

    It leaves the frame's variables as they are at the top of an iteration. `hidden` are variables that the loop
    assigns although its text doesn't.
    """
    frame, builder, writes = context.frame, context.builder, loop_writes(node)
    entry, start, returns = dict(frame.variables), builder.mark(), len(frame.returns.jumps)
    writes = replace(writes, assigned=writes.assigned | hidden)
    whole = writes.assigned | {name for name in writes.stored & entry.keys() if find_value_type(entry[name])}
    laid: set[str] = set()  # the variables whose tiles have been given a common layout
    while True:
        carried = {
            name: loop_carried(context, entry[name], name, only_composites=name not in whole)
            for name in sorted((writes.assigned | writes.modified) & entry.keys())
        }
        top = {name: unset(name) for name in sorted(writes.assigned)} | entry | carried
        frame.variables, frame.is_reachable = dict(top), True
        before = builder.body
        with nested(context), builder.block() as body:
            iterate()
            if always_runs and frame.is_reachable:
                with builder.elsewhere(before):
                    first_set = _first_set(context, node, top)
                carried, top = carried | first_set, top | first_set
            conflicts = _update_carried(context, carried, frame.variables) if frame.is_reachable else {}
        if not conflicts or frame.inference.widened:  # widening re-evaluates the whole function anyway
            frame.variables, frame.is_reachable = top, True
            return body, carried
        builder.rewind(start)
        del frame.returns.jumps[returns:]
        for label in labels:
            label.jumps.clear()
        for name, value in conflicts.items():
            if is_atom(value) and _can_adopt(entry[name], value.type):
                entry[name] = weak.materialize(context, entry[name], value.type)
                start = builder.mark()
            elif (relaid := with_common_layouts(context, entry[name], value)) is not entry[name] and name not in laid:
                entry[name], start = relaid, builder.mark()
                laid.add(name)
            else:
                entry[name] = _conflicting(name, carried[name], value)


@evaluates(ast.While)
def _while(context: Context, node: ast.While) -> None:
    frame, builder = context.frame, context.builder
    start, span, returns = builder.mark(), context.span(node.test), len(frame.returns.jumps)
    broken = Label()
    finished = Label() if node.orelse else broken

    def finish() -> Value:
        jump(context, finished)
        return NONE

    def iterate() -> None:
        builder.span = span
        test = condition(context, node.test)
        builder.span = span
        branch(context, test, lambda: NONE, finish, may_select=False)
        if test != FALSE:
            _iteration(context, node.body, broken)

    body, _ = _loop_body(context, node, [broken, finished], iterate)
    if not (broken.jumps or finished.jumps or frame.returns.jumps[returns:]):
        raise CompileError("this loop never ends", hint="leave it with break or return")
    builder.body.append(Loop(body, span))
    frame.is_reachable = False
    join_at(context, finished, start)
    if node.orelse:
        context.run(node.orelse)
        join_at(context, broken, start)


@evaluates(ast.For)
def _for(context: Context, node: ast.For) -> None:
    sequence = context.evaluate(node.iter)
    start, broken = context.builder.mark(), Label()
    if isinstance(sequence, Static) and isinstance(known := sequence.unguarded, range):
        sequence = Range(Static(sequence.value.start), Static(known.stop), Static(known.step))
    if isinstance(sequence, Range):
        _counted_for(context, node, sequence, lambda number: number, broken)
    elif isinstance(sequence, Cursor):
        _cursor_for(context, node, sequence, broken)
    elif isinstance(sequence, DynamicSequence) or (isinstance(sequence, ArrayRef | LazyRef) and sequence.shape):
        counted = as_dynamic_sequence(context, sequence)
        _counted_for(context, node, Range(Static(0), counted.length, Static(1)), counted.item, broken)
    else:
        for item in items_of(context, sequence):
            if context.frame.is_reachable:
                bind_loop_target(context, node.target, item)
                _iteration(context, node.body, broken)
    context.run(node.orelse)
    join_at(context, broken, start)


def _cursor_for(context: Context, node: ast.For, cursor: Cursor, broken: Label) -> None:
    frame, builder = context.frame, context.builder
    state, finished = f"cursor_{node.lineno}_{node.col_offset}", Label()
    start, span = builder.mark(), context.span(node.iter)
    frame.variables[state] = cursor.state

    def finish() -> Value:
        jump(context, finished)
        return NONE

    def iterate() -> None:
        builder.span = span
        has_item, item, frame.variables[state] = items_of(context, context.call(cursor.step, frame.variables[state]))
        branch(context, truth(context, has_item), lambda: NONE, finish, may_select=False)
        bind_loop_target(context, node.target, item)
        _iteration(context, node.body, broken)

    body, _ = _loop_body(context, node, [broken, finished], iterate, hidden=frozenset({state}))
    builder.body.append(Loop(body, span))
    frame.is_reachable = False
    join_at(context, finished, start)


def _counted_for(context: Context, node: ast.For, bounds: Range, item: Callable[[Value], Value], broken: Label) -> None:
    frame, builder = context.frame, context.builder
    span = builder.span = context.span(node.iter)
    loop = counted_loop(context, bounds)
    start = builder.mark()

    def iterate() -> None:
        builder.span = span
        bind_loop_target(context, node.target, item(loop.item(loop.counter)))
        _iteration(context, node.body, broken)

    always_runs = loop.start.high < loop.stop.low and not frame.file.trusted
    body, carried = _loop_body(context, node, [broken], iterate, always_runs)
    builder.body.append(For(loop.counter, loop.start, loop.stop, body, span))
    if broken.jumps and not node.orelse:
        # A break updates the carried variables as the end of an iteration does, so no flag has to tell them apart.
        for path in broken.jumps:
            with builder.elsewhere(path.copies):
                for name, value in _update_carried(context, carried, path.variables).items():
                    frame.variables[name] = _conflicting(name, carried[name], value)
        place_label(context, broken, start)
        broken.jumps.clear()
