"""Cooperation among the threads of a group, inside a kernel, on any value type. Every thread gets its result."""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import group_threads, local_index, require, type_of, uniform_load, zero_of
from shoal.dsl.language import barrier, shared
from shoal.stdlib.collectives.group_merge_sort import group_sort as sort
from shoal.stdlib.collectives.reduce_scan import (
    lane_in,
    operand,
    scan_subgroups,
    seed_for,
    subgroup_reduce,
    subgroup_scan,
)
from shoal.stdlib.core.element_ops import combine, join
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operator_traits import Operator

__all__ = ["broadcast", "exclusive_scan", "inclusive_scan", "reduce", "sort"]


def broadcast(v: Any, thread: int = 0) -> Any:
    """The value of one thread, counted through the group's axes in C order."""
    inside = 0 <= thread < group_threads()
    require(inside, "bounds", f"group.broadcast from thread {thread}, which is outside the group")
    slot = shared(type_of(v), 1)
    if local_index() == (thread if inside else 0):
        slot[0] = v if inside else zero_of(type_of(v))
    barrier()
    result = uniform_load(slot, 0)
    barrier()  # in a loop, the next round writes the slot again
    return result


def reduce(v: Any, op: Operator = add) -> Any:
    """The values of all threads combined in order."""
    width = lanes.size()
    total = subgroup_reduce(operand(v, op), op, width, width)
    whole = scan_subgroups(total, op, group_threads() // width)[1]
    if group_threads() == width:
        return broadcast(whole, 0)
    # In a loop, this barrier and the one in `scan_subgroups` each keep the other's memory from being written too soon.
    slot = shared(type_of(total), 1)
    if local_index() == 0:
        slot[0] = whole
    barrier()
    return uniform_load(slot, 0)


def inclusive_scan(v: Any, op: Operator = add) -> Any:
    """The values of the threads up to and including this one, combined in order."""
    _, through, outside = _scan(v, op)
    return join(op, local_index() >= lanes.size(), outside, through)


def exclusive_scan(v: Any, op: Operator = add, init: Any = None) -> Any:
    """`init`, by default the operator's identity, combined with the values of the threads before this one."""
    before, _, outside = _scan(v, op)
    result = seed_for(op, type_of(before), init)
    if local_index() >= lanes.size():
        result = combine(op, result, outside)
    if lane_in(lanes.size()) > 0:
        result = combine(op, result, before)
    return result


def _scan(v: Any, op: Operator) -> tuple[Any, Any, Any]:
    """The totals of the lanes before this one, of those through it, and of the earlier subgroups."""
    width = lanes.size()
    before, through = subgroup_scan(operand(v, op), op, width, width, width)
    outside = scan_subgroups(through, op, group_threads() // width)[0]
    if group_threads() > width:
        barrier()  # in a loop, the next round writes what this one has just read
    return before, through, outside
