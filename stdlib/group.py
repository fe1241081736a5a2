"""Cooperation among the threads of a group, inside a kernel, on any value type. Every thread gets its result."""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import group_threads, local_index, require, type_of, uniform_load, zero_of
from shoal.dsl.language import barrier, shared
from shoal.stdlib.collectives.group_merge_sort import group_sort as sort
from shoal.stdlib.collectives.reduce_scan import (
    as_operand,
    initial_value,
    lane_in,
    scan_subgroups,
    subgroup_reduce,
    subgroup_scan,
)
from shoal.stdlib.core.element_ops import combine, join
from shoal.stdlib.core.hints import (
    T,
)
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operator_traits import Operator

__all__ = ["broadcast", "exclusive_scan", "inclusive_scan", "reduce", "sort"]


def broadcast(v: T, thread: int = 0) -> T:
    """The value of one thread, counted through the group's axes in C order."""
    inside = 0 <= thread < group_threads()
    require(inside, "bounds", f"group.broadcast from thread {thread}, which is outside the group")
    slot = shared(type_of(v), 1)
    if local_index() == (thread if inside else 0):
        slot[0] = v if inside else zero_of(type_of(v))
    barrier()
    result: T = uniform_load(slot, 0)
    barrier()  # in a loop, the next round writes the slot again
    return result


def reduce(v: object, op: Operator = add) -> Any:
    """The values of all threads combined in order."""
    width = lanes.size()
    aggregate = subgroup_reduce(as_operand(v, op), op, width, width)
    group_aggregate = scan_subgroups(aggregate, op, group_threads() // width)[1]
    if group_threads() == width:
        return broadcast(group_aggregate, 0)
    # In a loop, this barrier and the one in `scan_subgroups` each keep the other's memory from being written too soon.
    slot = shared(type_of(aggregate), 1)
    if local_index() == 0:
        slot[0] = group_aggregate
    barrier()
    return uniform_load(slot, 0)


def inclusive_scan(v: object, op: Operator = add) -> Any:
    """The values of the threads up to and including this one, combined in order."""
    _, inclusive, subgroup_prefix = _scan(v, op)
    return join(op, local_index() >= lanes.size(), subgroup_prefix, inclusive)


def exclusive_scan(v: object, op: Operator = add, init: object = None) -> Any:
    """`init`, by default the operator's identity, combined with the values of the threads before this one."""
    exclusive, _, subgroup_prefix = _scan(v, op)
    result = initial_value(op, type_of(exclusive), init)
    if local_index() >= lanes.size():
        result = combine(op, result, subgroup_prefix)
    if lane_in(lanes.size()) > 0:
        result = combine(op, result, exclusive)
    return result


def _scan(v: object, op: Operator) -> tuple[Any, Any, Any]:
    """This lane's exclusive and inclusive prefixes within its subgroup, and the subgroup's exclusive prefix."""
    width = lanes.size()
    exclusive, inclusive = subgroup_scan(as_operand(v, op), op, width, width, width)
    subgroup_prefix = scan_subgroups(inclusive, op, group_threads() // width)[0]
    if group_threads() > width:
        barrier()  # in a loop, the next round writes what this one has just read
    return exclusive, inclusive, subgroup_prefix
