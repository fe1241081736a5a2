"""Segmented reduction, load-balanced by a tree of block aggregates, like a range query on a segment tree.

Whole blocks that lie inside one segment are reduced first, then whole blocks of their aggregates, and so on. However
long a segment is, it then has less than two blocks to read at each level.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import assume, require, zero_of
from shoal.dsl.language import ctz
from shoal.dsl.types import Const, u32
from shoal.runtime.array.arrays import allocate
from shoal.runtime.array.layout import contiguous
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.reduce_scan import lane_in
from shoal.stdlib.collectives.span_reduce import Reduction, global_subgroup_id, reduce_span
from shoal.stdlib.collectives.tile_load import registers_for
from shoal.stdlib.core.element_ops import combine, join, put
from shoal.stdlib.core.hints import (
    Readable,
    T,
    Writable,
    Writables,
)
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.operands import Output
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.core.views import Input

_Part: TypeAlias = tuple[bool, T]  # whether there are any elements, and if so their aggregate


@dataclass(frozen=True, eq=False)
class SegmentPolicy:
    threads: int
    block: int  # the tree's branching factor
    loads: int  # in flight for each thread
    max_lane_segment: int = 32  # a segment up to this long is left to one lane
    subgroup_elements: int = 1024  # on average


SEGMENTS = Policies(
    "segmented_reduce",
    gpu=SegmentPolicy(threads=128, block=2048, loads=8),
    plain_gpu=SegmentPolicy(threads=128, block=128, loads=8),
    cpu=SegmentPolicy(threads=16, block=256, loads=8),
    emulated=SegmentPolicy(threads=64, block=128, loads=2, max_lane_segment=8),
)


def reduce_segments(
    device: Device, problem: Reduction[T], offsets: Input, out: Output, init: T | None, if_empty: T | None
) -> None:
    policy, n, segments = SEGMENTS.pick(device._target), problem.source.shape[0], offsets.shape[0] - 1
    width = device._target.subgroup_size if policy.threads % device._target.subgroup_size == 0 else 1
    subgroups, loads = policy.threads // width, max(1, policy.loads // max(1, registers_for(problem.dtype) // 2))
    sizes = [n // policy.block**level for level in range(1, 32) if n >= policy.block**level]
    aggregates = problem.over(allocate(device, contiguous(problem.dtype, (sum(sizes),))))
    lower, read_at, write_at = problem, 0, 0
    for level, size in enumerate(sizes, 1):
        launch = reduce_blocks.options(group_size=policy.threads).groups[ceil_div(size, subgroups)]
        launch(lower, read_at, aggregates.source, write_at, size, offsets, policy.block**level, policy.block, loads)
        lower, read_at, write_at = aggregates, write_at, write_at + size
    per_subgroup = max(1, min(width, policy.subgroup_elements * segments // max(n, 1)))
    launch = reduce_by_segments.options(group_size=policy.threads).groups[ceil_div(segments, per_subgroup * subgroups)]
    launch(problem, aggregates, offsets, out, init, if_empty, per_subgroup, policy, loads)


@kernel
def reduce_blocks(
    problem: Reduction[T],
    read_at: int,
    aggregates: Writable[T],
    write_at: int,
    blocks: int,
    offsets: Readable[int],
    covered: int,
    block: Const[int],
    loads: Const[int],
) -> None:
    """A subgroup for each block of one level. A block stands for `covered` elements of the input."""
    index, width = global_subgroup_id(), lanes.size()
    if index < blocks:
        aggregate = zero_of(problem.dtype)
        if lanes.all(_is_one_segment(offsets, index * covered, index * covered + covered)):
            aggregate = reduce_span(problem, read_at + index * block, block, width, loads, 1)
        if lane_in(width) == 0:
            aggregates[write_at + index] = aggregate


def _is_one_segment(offsets: Readable[int], start: int, stop: int) -> bool:
    low, high = 0, len(offsets)
    while low < high:  # finds the first offset beyond `start`
        middle = low + (high - low) // 2
        if offsets[middle] <= start:
            low = middle + 1
        else:
            high = middle
    return 0 < low < len(offsets) and bool(offsets[low] >= stop)


@kernel
def reduce_by_segments(
    problem: Reduction[T],
    aggregates: Reduction[T],
    offsets: Readable[int],
    out: Writables,
    init: T | None,
    if_empty: T | None,
    per_subgroup: int,
    policy: SegmentPolicy,
    loads: Const[int],
) -> None:
    """A subgroup for each `per_subgroup` segments. A lane takes a short one, and all of them join in for a long one."""
    width, n = lanes.size(), len(problem.source)
    lane = lane_in(width)
    segment = global_subgroup_id() * per_subgroup + lane
    is_mine = lane < per_subgroup and 0 <= segment < len(offsets) - 1
    start, stop = 0, 0
    if is_mine:
        low, high = offsets[segment], offsets[segment + 1]
        is_valid = 0 <= low <= high <= n
        require(is_valid, "value", f"offsets must rise from 0 or more to {n} or less, but go from {low} to {high}")
        if is_valid:
            start, stop = int(low), int(high)
    if width == 1:
        aggregate = _reduce_range(problem, aggregates, start, stop, policy.block, 1, loads)
    else:
        is_long = stop - start > policy.max_lane_segment
        aggregate = reduce_span(problem, start, 0 if is_long else stop - start, 1, min(loads, 4), 1)
        pending = lanes.ballot(is_long)
        while pending != 0:
            owner = int(ctz(pending))
            first, last = lanes.broadcast((start, stop), owner)
            found = _reduce_range(problem, aggregates, first, last, policy.block, width, loads)
            if lane == owner:
                aggregate = found
            pending &= pending - u32(1)
    if is_mine:
        if start == stop:
            if if_empty is None:
                require(False, "value", f"segment {segment} is empty and op has no known identity: pass init")
            else:
                aggregate = if_empty
        elif init is not None:
            aggregate = combine(problem.op, init, aggregate)
        put(out, segment, aggregate)


def _reduce_range(
    problem: Reduction[T], aggregates: Reduction[T], start: int, stop: int, block: int, width: int, loads: int
) -> T:
    """Climbs the tree, gathering what the range has outside whole blocks at each level."""
    nothing = (False, zero_of(problem.dtype))
    left, right, start, stop = _reduce_ends(problem, 0, start, stop, nothing, nothing, block, width, loads)
    level_at, level_size = 0, len(problem.source) // block
    while start < stop:
        left, right, start, stop = _reduce_ends(aggregates, level_at, start, stop, left, right, block, width, 1)
        level_at, level_size = level_at + level_size, level_size // block
    return join(problem.op, left[0], left[1], right[1]) if right[0] else left[1]


def _reduce_ends(
    problem: Reduction[T],
    at: int,
    start: int,
    stop: int,
    left: _Part[T],
    right: _Part[T],
    block: int,
    width: int,
    loads: int,
) -> tuple[_Part[T], _Part[T], int, int]:
    """Adds what lies outside whole blocks to `left` and `right`, and gives the range of the whole blocks."""
    first_block, end_block = (start - 1) // block + 1, assume(stop, low=0) // block
    has_blocks = first_block < end_block
    for side in range(2 if has_blocks else 1):
        first = start if side == 0 else end_block * block
        count = (first_block * block if side == 0 and has_blocks else stop) - first
        if count > 0:
            aggregate = reduce_span(problem, at + first, count, width, loads, 1)
            if side == 0:
                left = (True, join(problem.op, left[0], left[1], aggregate))
            else:
                right = (True, combine(problem.op, aggregate, right[1]) if right[0] else aggregate)
    return left, right, first_block, end_block
