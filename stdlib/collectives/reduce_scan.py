"""Collectives over the first `live` lanes of a subgroup, or the first `live` subgroups of a group.

The operator sees only live values, only neighbouring stretches, and always in order. `width` is the subgroup's size,
or 1 for a thread that works alone. Results mean nothing where there was nothing live to make them from.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import (
    compile_error,
    convert,
    from_scalars,
    group_threads,
    local_index,
    static,
    subgroup_inclusive_sum,
    subgroup_sum,
    type_of,
)
from shoal.dsl.language import barrier, shared
from shoal.dsl.types import host_leaves, i32, u32, value_type
from shoal.stdlib.core.element_ops import combine, join
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operator_traits import ADDITIONS, OPERATOR_ALIASES, Operator, identity

SERIAL_LIMIT = 8  # up to this many subgroups, every thread goes through their totals itself


def _is_word_sum(op: Operator, value: Any) -> bool:
    """Whether this is 32-bit integer addition, for which subgroups have instructions."""
    return type_of(value) in (i32, u32) and (op is add or op is operator.add or op is np.add)


def powers_of_two(width: int, first: int = 1) -> tuple[int, ...]:
    """The powers of two from `first`, which is one of them, that are below `width`."""
    return tuple(1 << k for k in range(int(first).bit_length() - 1, int(width - 1).bit_length()))


def _rake_length(count: int) -> int:
    return math.isqrt(count) | 1  # odd, so that the rakers start in different banks


def lane_in(width: int) -> int:
    return 0 if width == 1 else lanes.lane()


def from_lane(value: Any, lane: int, width: int) -> Any:
    return value if width == 1 else lanes.shuffle(value, lane)


def subgroup_reduce(value: Any, op: Operator, live: int, width: int) -> Any:
    """The total, in every lane."""
    if width == 1:
        return value
    lane = lanes.lane()
    if _is_word_sum(op, value):
        return subgroup_sum(value if lane < live else type_of(value)(0))
    for distance in static(powers_of_two, width):
        later = lanes.shuffle_down(value, distance)
        if lane < live - distance:
            value = combine(op, value, later)
    return lanes.broadcast(value, 0)


def subgroup_scan(value: Any, op: Operator, live: int, width: int, reach: int) -> tuple[Any, Any]:
    """The totals of the lanes before this one, and through it. `reach` is a compile-time bound on `live`."""
    if width == 1:
        return value, value
    if _is_word_sum(op, value):
        through = subgroup_inclusive_sum(value)
        return through - value, through
    lane = lanes.lane()
    for distance in static(powers_of_two, reach):
        earlier = lanes.shuffle_up(value, distance)
        if (distance <= lane) & (lane < live):
            value = combine(op, earlier, value)
    return lanes.shuffle_up(value, 1), value


def scan_subgroups(total: Any, op: Operator, live: int) -> tuple[Any, Any]:
    """From each subgroup's total, given in its last lane: that of the subgroups before it, and that of them all.

    It takes at most two barriers. A caller in a loop needs another before it comes round again.
    """
    width = lanes.size()
    count = group_threads() // width
    if count == 1:
        return total, from_lane(total, width - 1, width)
    totals = shared(type_of(total), count)
    mine = local_index() // width
    if lane_in(width) == width - 1:
        totals[mine] = total
    barrier()
    if count <= width:
        before, through = subgroup_scan(totals[min(lanes.lane(), count - 1)], op, live, width, count)
        return lanes.shuffle(before, mine), lanes.shuffle(through, live - 1)
    if count <= SERIAL_LIMIT:
        return _walk(totals, op, live, mine, 1, count)
    length = static(_rake_length, count)
    _rake(totals, op, live, length)
    barrier()
    before, whole = _walk(totals, op, live, mine // length, length, count)
    if mine % length != 0 and mine < live:
        before = join(op, mine >= length, before, totals[mine - 1])
    return before, whole


def _rake(totals: Any, op: Operator, live: int, length: int) -> None:
    """Scans each stretch of `length` totals in place."""
    first = local_index() * length
    if first < live:
        running = totals[first]
        for k in range(first + 1, min(first + length, live)):
            running = combine(op, running, totals[k])
            totals[k] = running


def _walk(totals: Any, op: Operator, live: int, mine: int, length: int, count: int) -> tuple[Any, Any]:
    """From the last total of each stretch: the total before stretch `mine`, and that of them all."""
    running = totals[max(min(length, live), 1) - 1]
    before = running
    for stretch in range(1, (count + length - 1) // length):
        if stretch == mine:
            before = running
        if stretch * length < live:
            running = combine(op, running, totals[min((stretch + 1) * length, live) - 1])
    return before, running


def _identity_scalars(op: Operator, dtype: Any) -> tuple[Any, ...]:
    element = value_type(dtype)
    known = identity(op, element)
    return () if known is None else tuple(host_leaves(known, element))


def operand(v: Any, op: Operator) -> Any:
    """A user's value as a collective combines it: typed, and a count if booleans are being added."""
    if type_of(v) == np.bool_ and any(op is twin for twin in ADDITIONS):
        return np.int32(v)
    return convert(v, type_of(v))


def seed_for(op: Operator, dtype: Any, init: Any) -> Any:
    """What an exclusive scan starts from."""
    if init is not None:
        return convert(init, dtype)
    # A function that was defined inside the kernel has no existence on the host.
    scalars = static(_identity_scalars, op, dtype) if any(op is twin for twin in OPERATOR_ALIASES) else ()
    if not scalars:
        compile_error("this exclusive scan needs init, since its operator has no known identity")
    return from_scalars(dtype, scalars)
