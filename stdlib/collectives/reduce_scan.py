"""Reductions and scans of one value for each lane of a subgroup, or for each subgroup of a group.

Only the first `valid` values take part, and the operator only combines neighbouring ranges of them, in order: it needs
no identity, and needn't commute. `width` is the subgroup's size, or 1 for a thread that works alone. A result that no
valid value goes into, such as lane 0's exclusive prefix, is undefined.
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
from shoal.stdlib.core.hints import BinaryOp, DTypeLike, Number, Readable, T, Writable
from shoal.stdlib.core.integers import powers_of_two
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operator_traits import ADDITIONS, OPERATOR_ALIASES, Operator, identity

_MAX_SERIAL_SUBGROUPS = 8  # up to this many, every thread scans their aggregates itself


def lane_in(width: int) -> int:
    return 0 if width == 1 else lanes.lane()


def _has_sum_instruction(op: Operator, value: object) -> bool:
    """Whether this is 32-bit integer addition, which subgroups do natively."""
    return type_of(value) in (i32, u32) and (op is add or op is operator.add or op is np.add)


def subgroup_reduce(value: Any, op: Operator, valid: int, width: int) -> Any:
    """Tree reduction by shuffles. Every lane gets the aggregate."""
    if width == 1:
        return value
    lane = lanes.lane()
    if _has_sum_instruction(op, value):
        return subgroup_sum(value if lane < valid else type_of(value)(0))
    for distance in static(powers_of_two, width):
        later = lanes.shuffle_down(value, distance)
        if lane < valid - distance:
            value = combine(op, value, later)
    return lanes.broadcast(value, 0)


def subgroup_scan(value: Any, op: Operator, valid: int, width: int, max_valid: int) -> tuple[Any, Any]:
    """Kogge-Stone scan: this lane's exclusive and inclusive prefixes. `max_valid` is known at compile time."""
    if width == 1:
        return value, value
    if _has_sum_instruction(op, value):
        inclusive = subgroup_inclusive_sum(value)
        return inclusive - value, inclusive
    lane = lanes.lane()
    for distance in static(powers_of_two, max_valid):
        earlier = lanes.shuffle_up(value, distance)
        if (distance <= lane) & (lane < valid):
            value = combine(op, earlier, value)
    return lanes.shuffle_up(value, 1), value


def scan_subgroups(aggregate: T, op: BinaryOp[T], valid: int) -> tuple[T, T]:
    """Scans the subgroups' aggregates, given in their last lanes: this one's exclusive prefix, and the group aggregate.

    It takes at most two barriers. A caller in a loop needs another before it comes round again.
    """
    width = lanes.size()
    count = group_threads() // width
    if count == 1:
        return aggregate, aggregate if width == 1 else lanes.shuffle(aggregate, width - 1)
    aggregates = shared(type_of(aggregate), count)
    subgroup = local_index() // width
    if lane_in(width) == width - 1:
        aggregates[subgroup] = aggregate
    barrier()
    if count <= width:
        exclusive, inclusive = subgroup_scan(aggregates[min(lanes.lane(), count - 1)], op, valid, width, count)
        return lanes.shuffle(exclusive, subgroup), lanes.shuffle(inclusive, valid - 1)
    if count <= _MAX_SERIAL_SUBGROUPS:
        return _scan_segment_ends(aggregates, op, valid, subgroup, 1, count)
    length = static(_raking_length, count)
    _rake(aggregates, op, valid, length)
    barrier()
    exclusive, group_aggregate = _scan_segment_ends(aggregates, op, valid, subgroup // length, length, count)
    if subgroup % length != 0 and subgroup < valid:
        exclusive = join(op, subgroup >= length, exclusive, aggregates[subgroup - 1])
    return exclusive, group_aggregate


def _raking_length(count: int) -> int:
    return math.isqrt(count) | 1  # odd, so that the raking threads start in different banks


def _rake(aggregates: Writable[T], op: BinaryOp[T], valid: int, length: int) -> None:
    """Raking: each of the first threads scans a segment of `length` aggregates in place."""
    first = local_index() * length
    if first < valid:
        running = aggregates[first]
        for k in range(first + 1, min(first + length, valid)):
            running = combine(op, running, aggregates[k])
            aggregates[k] = running


def _scan_segment_ends(
    raked: Readable[T], op: BinaryOp[T], valid: int, own_segment: int, length: int, count: int
) -> tuple[T, T]:
    """Serial scan of the raked segments' last entries: the exclusive prefix of `own_segment`, and the aggregate."""
    running = raked[max(min(length, valid), 1) - 1]
    exclusive = running
    for segment in range(1, (count + length - 1) // length):
        if segment == own_segment:
            exclusive = running
        if segment * length < valid:
            running = combine(op, running, raked[min((segment + 1) * length, valid) - 1])
    return exclusive, running


def as_operand(v: Any, op: Operator) -> Any:
    """A user's value as a public collective combines it: typed, and a count if booleans are being added."""
    if type_of(v) == np.bool_ and any(op is alias for alias in ADDITIONS):
        return np.int32(v)
    return convert(v, type_of(v))


def initial_value(op: Operator, dtype: DTypeLike, init: object) -> Any:
    """What a public exclusive scan starts from: `init`, or else the operator's identity."""
    if init is not None:
        return convert(init, dtype)
    # Only a named operator is passed to `static`: one that was defined inside the kernel doesn't exist on the host.
    scalars = static(_identity_scalars, op, dtype) if any(op is alias for alias in OPERATOR_ALIASES) else ()
    if not scalars:
        compile_error("this exclusive scan needs init, since its operator has no known identity")
    return from_scalars(dtype, scalars)


def _identity_scalars(op: Operator, dtype: DTypeLike) -> tuple[Number, ...]:
    element = value_type(dtype)
    known = identity(op, element)
    return () if known is None else tuple(host_leaves(known, element))
