"""Scans rows, in which each lane of a subgroup holds a run of consecutive items.

A carry is a pair: whether anything came before, and its total.
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import assume, zero_of
from shoal.dsl.language import popcount, unroll
from shoal.dsl.types import u32
from shoal.stdlib.collectives.reduce_scan import lane_in
from shoal.stdlib.core.element_ops import combine, join


def extended(job: Any, carry: Any, total: Any) -> Any:
    return True, join(job.op, carry[0], carry[1], total)


def seeded(job: Any, carry: Any) -> Any:
    """The carry, after the job's seed."""
    if job.seed is None:
        return carry
    return True, combine(job.op, job.seed, carry[1]) if carry[0] else job.seed


def row_carries(job: Any, items: Any, marks: Any, carry: Any, live: int, width: int) -> tuple[Any, Any]:
    """The carry into this lane's run, and the one out of a row that has `live` runs."""
    if job.counts and len(items) == 1 and width > 1:
        lane = lanes.lane()
        marked = lanes.ballot(marks[0] & (lane < live))
        below = int(popcount(marked & ((u32(1) << lane) - u32(1))))
        return extended(job, carry, below), extended(job, carry, int(popcount(marked)))
    own = job.total_of(items, marks)
    if width == 1:
        return carry, extended(job, carry, own)
    lane = lanes.lane()
    before, through = job.across_lanes(own, live, width)
    start = carry[1]
    if (lane > 0) & (lane < live):
        start = join(job.op, carry[0], start, before)
    return (carry[0] or lane > 0, start), extended(job, carry, lanes.shuffle(through, live - 1))


def write_run(job: Any, first: int, items: Any, marks: Any, carry: Any, write: Any = None) -> Any:
    """Has the job, or `write`, write one lane's run, and gives the carry out of it."""
    values = job.lifted(items, marks)
    totals: tuple[Any, ...] = (carry[1], job.followed_by(carry[1], values[0], marks[0]) if carry[0] else values[0])
    for k in unroll(1, len(values)):
        totals = (*totals, job.followed_by(totals[-1], values[k], marks[k]))
    (job.write if write is None else write)(assume(first, low=0, multiple_of=len(items)), items, marks, totals)
    return True, totals[-1]


def write_row(
    job: Any, first: int, items: Any, marks: Any, carry: Any, live: int, width: int, write: Any = None
) -> Any:
    """`first` is the place of this lane's run. Gives the carry out of the row."""
    if width == 1:
        return write_run(job, first, items, marks, carry, write)
    start, after = row_carries(job, items, marks, carry, live, width)
    if lanes.lane() < live:
        write_run(job, first, items, marks, start, write)
    return after


def scan_span(job: Any, first: int, count: int, carry: Any, width: int, run: int, staged: int = 0) -> Any:
    """Reads and writes `count` items, a row at a time, and gives the total that is carried out."""
    lane, row = lane_in(width), width * run
    has_total, total = carry
    rows = assume(count, low=0) // row if run > 1 else 0
    if run > 1:
        write = job.row_writer(run, staged)
        for r in range(rows):
            place = first + r * row + lane * run
            items, marks = job.read(place, run)
            total = write_row(job, place, items, marks, (has_total or r > 0, total), width, width, write)[1]
    for done in range(rows * row, count, width):
        place, live = first + done + lane, min(count - done, width)
        items, marks = job.read(place, 1) if width == 1 or lane < live else ((zero_of(job.item),), (False,))
        total = write_row(job, place, items, marks, (has_total or done > 0, total), live, width)[1]
    return total
