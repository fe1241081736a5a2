"""`for` and `while`. The variables that a run-time loop changes are carried round it."""

from __future__ import annotations

import ast
from collections.abc import Callable

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.context import Context, evaluates
from shoal.dsl.front.control_flow import branch, close, jump, land, nested, unset
from shoal.dsl.front.expressions import condition
from shoal.dsl.front.guards import Static
from shoal.dsl.front.iteration import as_dynamic_sequence, bind_loop_target, items_of
from shoal.dsl.front.joins import carried, disagreement, find_moves, move_together, takes
from shoal.dsl.front.jumps import Label
from shoal.dsl.front.ranges import count_range
from shoal.dsl.front.syntax import changes_in
from shoal.dsl.front.values import (
    NONE,
    ArrayRef,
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


def _iteration(context: Context, body: list[ast.stmt], exit: Label) -> None:
    start, following = context.builder.mark(), Label()
    context.frame.loops.append((exit, following))
    try:
        context.run(body)
    finally:
        context.frame.loops.pop()
    land(context, following, start)


def _pass_on(context: Context, heads: Variables, variables: Variables) -> Variables:
    """Assigns the carried variables their present values. Gives those values that don't fit."""
    moves: list[tuple[Var, Value]] = []
    misfits = {}
    for name, head in heads.items():
        own: list[tuple[Var, Value]] = []
        if find_moves(head, variables[name], own):
            moves += own
        else:
            misfits[name] = variables[name]
    move_together(context, moves)
    return misfits


def _unreadable(name: str, head: Value, other: Value) -> Undefined:
    return other if isinstance(other, Undefined) else disagreement(name, head, other)


def _adopts(first: Value, of: Scalar) -> bool:
    """Whether a variable that enters a loop as this Python number can take the type that the loop gives it."""
    if is_weak(first):
        return of.is_float or isinstance(first.unguarded, int)
    return is_weak_atom(first) and first.type is not of and takes(of, first)


def _repeat(
    context: Context, node: ast.For | ast.While, labels: list[Label], iterate: Callable[[], None]
) -> tuple[list[Statement], Variables]:
    """A loop's body, and its carried variables. Afterwards the variables are those at the top of an iteration."""
    frame, builder, changes = context.frame, context.builder, changes_in(node)
    entry, start, returns = dict(frame.variables), builder.mark(), len(frame.returns.jumps)
    whole = changes.assigned | {name for name in changes.stored & entry.keys() if find_value_type(entry[name])}
    while True:
        heads = {
            name: carried(context, entry[name], name, only_composites=name not in whole)
            for name in sorted((changes.assigned | changes.modified) & entry.keys())
        }
        top = {name: unset(name) for name in sorted(changes.assigned)} | entry | heads
        frame.variables, frame.is_reachable = dict(top), True
        with nested(context), builder.block() as body:
            iterate()
            misfits = _pass_on(context, heads, frame.variables) if frame.is_reachable else {}
        if not misfits or frame.inference.widened:  # if so, the whole function is about to be evaluated again
            frame.variables, frame.is_reachable = top, True
            return body, heads
        builder.rewind(start)
        del frame.returns.jumps[returns:]
        for label in labels:
            label.jumps.clear()
        for name, value in misfits.items():
            if is_atom(value) and _adopts(entry[name], value.type):
                entry[name] = weak.materialize(context, entry[name], value.type)
                start = builder.mark()
            else:
                entry[name] = _unreadable(name, heads[name], value)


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
        branch(context, test, lambda: NONE, finish, selects=False)
        if test != FALSE:
            _iteration(context, node.body, broken)

    body, _ = _repeat(context, node, [broken, finished], iterate)
    if not (broken.jumps or finished.jumps or frame.returns.jumps[returns:]):
        raise CompileError("this loop never ends", hint="leave it with break or return")
    builder.body.append(Loop(body, span))
    frame.is_reachable = False
    land(context, finished, start)
    if node.orelse:
        context.run(node.orelse)
        land(context, broken, start)


@evaluates(ast.For)
def _for(context: Context, node: ast.For) -> None:
    sequence = context.evaluate(node.iter)
    start, broken = context.builder.mark(), Label()
    if isinstance(sequence, Static) and isinstance(known := sequence.unguarded, range):
        sequence = Range(Static(sequence.value.start), Static(known.stop), Static(known.step))
    if isinstance(sequence, Range):
        _counted(context, node, sequence, lambda number: number, broken)
    elif isinstance(sequence, DynamicSequence) or (isinstance(sequence, ArrayRef | LazyRef) and sequence.shape):
        counted = as_dynamic_sequence(context, sequence)
        _counted(context, node, Range(Static(0), counted.length, Static(1)), counted.item, broken)
    else:
        for item in items_of(context, sequence):
            if context.frame.is_reachable:
                bind_loop_target(context, node.target, item)
                _iteration(context, node.body, broken)
    context.run(node.orelse)
    land(context, broken, start)


def _counted(context: Context, node: ast.For, bounds: Range, item: Callable[[Value], Value], broken: Label) -> None:
    frame, builder = context.frame, context.builder
    span = builder.span = context.span(node.iter)
    counting = count_range(context, bounds)
    start = builder.mark()

    def iterate() -> None:
        builder.span = span
        bind_loop_target(context, node.target, item(counting.number(counting.counter)))
        _iteration(context, node.body, broken)

    body, heads = _repeat(context, node, [broken], iterate)
    builder.body.append(For(counting.counter, counting.start, counting.stop, body, span))
    if broken.jumps and not node.orelse:
        # A break hands its values on as the end of an iteration does, so no flag has to tell the two exits apart.
        for arrival in broken.jumps:
            with builder.elsewhere(arrival.moves):
                for name, value in _pass_on(context, heads, arrival.variables).items():
                    frame.variables[name] = _unreadable(name, heads[name], value)
        close(context, broken, start)
        broken.jumps.clear()
