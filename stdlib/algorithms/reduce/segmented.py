"""Reduces the segments between offsets, in balance whatever their lengths.

Whole blocks that lie inside one segment are totalled first, then whole blocks of those totals, and so on. A segment
then has less than two blocks to read at each level.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import assume, require, zero_of
from shoal.dsl.language import ctz
from shoal.dsl.types import Const, u32
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.elementwise.creation import empty
from shoal.stdlib.collectives.reduce_scan import lane_in
from shoal.stdlib.collectives.span_reduce import Fold, fold_span, subgroup_number
from shoal.stdlib.collectives.tile_load import ceil_div, registers_for
from shoal.stdlib.core.element_ops import combine, join, put
from shoal.stdlib.core.operands import Output
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.core.views import Input


@dataclass(frozen=True, eq=False)
class SegmentPolicy:
    threads: int
    block: int
    rows: int  # loads in flight for each thread
    short: int = 32  # a segment up to this long is left to one lane
    share: int = 1024  # elements for each subgroup, on average


SEGMENTS = Policies(
    "segmented_reduce",
    gpu=SegmentPolicy(threads=128, block=2048, rows=8),
    plain_gpu=SegmentPolicy(threads=128, block=128, rows=8),
    cpu=SegmentPolicy(threads=16, block=256, rows=8),
    emulated=SegmentPolicy(threads=64, block=128, rows=2, short=8),
)


def reduce_segments(device: Device, job: Fold, offsets: Input, out: Output, init: Any, if_empty: Any) -> None:
    policy, n, segments = SEGMENTS.pick(device._target), job.source.shape[0], offsets.shape[0] - 1
    width = device._target.subgroup_size if policy.threads % device._target.subgroup_size == 0 else 1
    teams, rows = policy.threads // width, max(1, policy.rows // max(1, registers_for(job.dtype) // 2))
    sizes = [n // policy.block**level for level in range(1, 32) if n >= policy.block**level]
    totals = Fold(empty((sum(sizes),), job.dtype, device=device), job.op, job.dtype, job.commutes)
    lower, read_at, write_at = job, 0, 0
    for level, size in enumerate(sizes, 1):
        launch = total_blocks.options(group_size=policy.threads).groups[ceil_div(size, teams)]
        launch(lower, read_at, totals.source, write_at, size, offsets, policy.block**level, policy.block, rows)
        lower, read_at, write_at = totals, write_at, write_at + size
    share = max(1, min(width, policy.share * segments // max(n, 1)))
    launch = total_segments.options(group_size=policy.threads).groups[ceil_div(segments, share * teams)]
    launch(job, totals, offsets, out, init, if_empty, share, policy, rows)


@kernel
def total_blocks(
    job: Any,
    read_at: int,
    totals: Any,
    write_at: int,
    blocks: int,
    offsets: Any,
    reach: int,
    block: Const[int],
    rows: Const[int],
) -> None:
    """A subgroup for each block, which stands for `reach` elements of the input."""
    number, width = subgroup_number(), lanes.size()
    if number < blocks:
        total = zero_of(job.dtype)
        if lanes.all(_is_one_segment(offsets, number * reach, number * reach + reach)):
            total = fold_span(job, read_at + number * block, block, width, rows, 1)
        if lane_in(width) == 0:
            totals[write_at + number] = total


def _is_one_segment(offsets: Any, start: int, stop: int) -> bool:
    low, high = 0, len(offsets)
    while low < high:  # finds the first offset beyond `start`
        middle = low + (high - low) // 2
        if offsets[middle] <= start:
            low = middle + 1
        else:
            high = middle
    return 0 < low < len(offsets) and bool(offsets[low] >= stop)


@kernel
def total_segments(
    job: Any, totals: Any, offsets: Any, out: Any, init: Any, if_empty: Any, share: int, policy: Any, rows: Const[int]
) -> None:
    """A subgroup for each `share` segments. A lane takes a short one, and all of them join in for a long one."""
    width, n = lanes.size(), len(job.source)
    lane = lane_in(width)
    segment = subgroup_number() * share + lane
    is_mine = lane < share and 0 <= segment < len(offsets) - 1
    start, stop = 0, 0
    if is_mine:
        low, high = offsets[segment], offsets[segment + 1]
        is_valid = 0 <= low <= high <= n
        require(is_valid, "value", f"offsets must rise from 0 or more to {n} or less, but go from {low} to {high}")
        if is_valid:
            start, stop = int(low), int(high)
    if width == 1:
        total = _fold_range(job, totals, start, stop, policy.block, 1, rows)
    else:
        is_long = stop - start > policy.short
        total = fold_span(job, start, 0 if is_long else stop - start, 1, min(rows, 4), 1)
        pending = lanes.ballot(is_long)
        while pending != 0:
            owner = int(ctz(pending))
            first, last = lanes.broadcast((start, stop), owner)
            found = _fold_range(job, totals, first, last, policy.block, width, rows)
            if lane == owner:
                total = found
            pending &= pending - u32(1)
    if is_mine:
        if start == stop:
            if if_empty is None:
                require(False, "value", f"segment {segment} is empty and op has no known identity: pass init")
            else:
                total = if_empty
        elif init is not None:
            total = combine(job.op, init, total)
        put(out, segment, total)


def _fold_range(job: Any, totals: Any, start: int, stop: int, block: int, width: int, rows: int) -> Any:
    nothing = (False, zero_of(job.dtype))
    left, right, start, stop = _fold_ends(job, 0, start, stop, nothing, nothing, block, width, rows)
    level_at, level_size = 0, len(job.source) // block
    while start < stop:
        left, right, start, stop = _fold_ends(totals, level_at, start, stop, left, right, block, width, 1)
        level_at, level_size = level_at + level_size, level_size // block
    return join(job.op, left[0], left[1], right[1]) if right[0] else left[1]


def _fold_ends(
    job: Any, at: int, start: int, stop: int, left: Any, right: Any, block: int, width: int, rows: int
) -> tuple[Any, Any, int, int]:
    """Adds what lies outside whole blocks to `left` and `right`, which are (is there any, total). Gives the blocks."""
    first_block, end_block = (start - 1) // block + 1, assume(stop, low=0) // block
    has_blocks = first_block < end_block
    for side in range(2 if has_blocks else 1):
        first = start if side == 0 else end_block * block
        count = (first_block * block if side == 0 and has_blocks else stop) - first
        if count > 0:
            total = fold_span(job, at + first, count, width, rows, 1)
            if side == 0:
                left = (True, join(job.op, left[0], left[1], total))
            else:
                right = (True, combine(job.op, total, right[1]) if right[0] else total)
    return left, right, first_block, end_block
