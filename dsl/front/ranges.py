"""Loop normalisation: a `range` becomes a loop that counts in ones, so that no step can overflow past its end."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import common_type, convert_number, typed
from shoal.dsl.front.guards import Static
from shoal.dsl.front.messages import report
from shoal.dsl.front.values import FormatString, Range, compile_time_int, is_atom, is_weak_atom, type_of
from shoal.dsl.ir import value_ranges
from shoal.dsl.ir.nodes import Atom, Const, Var
from shoal.dsl.scalars import BOOL, I32, I64, unsigned


class CountedLoop(NamedTuple):
    counter: Var
    start: Atom
    stop: Atom
    item: Callable[[Atom], Atom]  # the range's item for a value of the counter


def counted_loop(context: Context, bounds: Range) -> CountedLoop:
    builder = context.builder
    if common_type(context, [bounds.start]).is_float or common_type(context, [bounds.stop]).is_float:
        raise CompileError("range needs integers", hint="divide with //, or cast with i32(...)")
    of = common_type(context, (bounds.start, bounds.stop))
    of = of if of.bits >= 32 else I32
    start, stop = convert_number(context, bounds.start, of), convert_number(context, bounds.stop, of)
    wide = unsigned(of)
    ascends: Atom
    if isinstance(bounds.step, Static | Const):
        fixed = compile_time_int(bounds.step, "a range's step")
        if fixed == 0:
            raise CompileError("a range's step can't be zero")
        if fixed == 1:
            counter = Var(of)
            value_ranges.apply(counter, (start.low, max(start.low, stop.high - 1), 0))
            return CountedLoop(counter, start, stop, lambda count: count)
        ascends, step = Const(BOOL, fixed > 0), builder.cast(Const(of, fixed), of)
        magnitude: Atom = Const(wide, min(abs(fixed), wide.highest))
    else:
        given = (
            convert_number(context, bounds.step, of)
            if of is I64 and is_weak_atom(bounds.step) and bounds.step.type.is_int
            else typed(context, bounds.step)
        )
        if not (common_type(context, [given]).is_int and is_atom(given)) or given.type.bits > of.bits:
            raise CompileError(f"this range's step must be an integer of at most {of.bits} bits, not {type_of(given)}")
        report(context, builder.with_number("ne", given, 0), "value", FormatString("a range's step can't be zero"))
        ascends, step = builder.with_number("ge", given, 0), builder.cast(given, of)
        magnitude = builder.cast(builder.op("select", ascends, step, builder.op("neg", step)), wide)

    low, high = builder.op("select", ascends, start, stop), builder.op("select", ascends, stop, start)
    distance = builder.cast(builder.op("sub", high, low), wide)
    trips = builder.with_number("add", builder.op("floordiv", builder.with_number("sub", distance, 1), magnitude), 1)
    is_nonempty = builder.op("and", builder.op("lt", low, high), builder.with_number("ne", magnitude, 0))
    length = builder.op("select", is_nonempty, trips, Const(wide, 0))
    counter = Var(wide)
    counter.high = max(0, length.high - 1)

    def item(count: Atom) -> Atom:
        value = builder.op("add", start, builder.op("mul", builder.cast(count, of), step))
        least = low.low + (not ascends.high)
        return builder.assume(value, least, max(least, high.high - ascends.low), min(start.zeros, step.zeros))

    return CountedLoop(counter, Const(wide, 0), length, item)
