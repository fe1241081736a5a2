"""Launches sized on the device, as a grid-stride loop.

The host can't know how many threads are wanted, so it starts a fixed number. Each of those stands for every so-manyth
thread of the launch in turn, with `global_id` and its relatives giving that thread's values.
"""

from __future__ import annotations

from collections.abc import Callable

from shoal.dsl.front.context import Context
from shoal.dsl.front.memory import Element
from shoal.dsl.front.messages import escaped, report
from shoal.dsl.front.values import ArrayRef, FormatString
from shoal.dsl.ir.nodes import Atom, Axis, Const, For, Var
from shoal.dsl.scalars import I32, unsigned


def _thread_count(context: Context, name: str, count: ArrayRef, form: str) -> Atom:
    """The threads that the count asks for in that form of launch. A bad count is reported, and gives none."""
    builder, size = context.builder, context.group_size
    given = Element(context, count).access("load", 0)
    wide = given if given.type.bits >= 32 else builder.cast(given, I32)
    most = {"threads": I32.highest, "groups": I32.highest // size, "cover": I32.highest // size * size}[form]
    ok = builder.with_number("le", builder.cast(wide, unsigned(wide.type)), most)
    threads = builder.cast(wide, I32)
    wanted = f"a count from 0 to {most:,}"
    if form == "groups":
        threads = builder.with_number("mul", threads, size)
    elif form == "cover":
        threads = builder.op("add", threads, builder.with_number("mod", builder.op("neg", threads), size))
    elif context.is_cooperative:
        ok = builder.op("and", ok, builder.with_number("eq", builder.with_number("mod", threads, size), 0))
        wanted += f" that makes whole groups of {size} threads, unless it is launched as {name}.cover[count]"
    report(context, ok, "value", FormatString(escaped(f"{name} takes {wanted}, but the count is ") + "{}", (wide,)))
    return builder.op("select", ok, threads, Const(I32, 0))


def emit_grid_stride_loop(
    context: Context, name: str, count: ArrayRef, form: str, launch: Axis, emit_body: Callable[[], object]
) -> None:
    """Emits the body once for each thread of the `launch`, whose size is in `count`. Its variables are set here."""
    builder, (started,) = context.builder, context.axes
    context.axes = [launch]
    with builder.block() as work:
        emit_body()
    context.axes = [started]

    threads = _thread_count(context, name, count, form)
    builder.assign(launch.size, builder.with_number("max", threads, 1))
    # A group's threads have to agree on the number of turns, or its barriers would diverge.
    first = builder.with_number("mul", started.group, started.group_size) if context.is_cooperative else started.thread
    turns = builder.op("neg", builder.op("floordiv", builder.op("sub", first, threads), started.size))
    turn = Var(I32, "turn")
    turn.low = 0
    with builder.block() as body:
        skipped = builder.op("mul", turn, started.size)
        builder.assign(launch.thread, builder.op("add", started.thread, skipped))
        if context.is_cooperative:
            skipped_groups = builder.with_number("floordiv", skipped, started.group_size)
            builder.assign(launch.group, builder.op("add", started.group, skipped_groups))
        body += work
        if context.is_cooperative:
            builder.effect("barrier")  # the next turn uses the same shared arrays
    builder.body.append(For(turn, Const(I32, 0), turns, body, builder.span))
