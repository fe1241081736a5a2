"""The scan's kernels: one pass over tiles, or else reduce-then-scan over long spans."""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import assume, local_index, target, uniform_load, zero_of
from shoal.dsl.language import atomic, barrier, group_count, group_id, local, opaque, shared, unroll
from shoal.dsl.types import Const, i32, u32
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.scan.look_back import exchange_totals
from shoal.stdlib.collectives.reduce_scan import lane_in, scan_subgroups, subgroup_reduce
from shoal.stdlib.collectives.row_scan import extended, row_carries, scan_span, seeded, write_row, write_run
from shoal.stdlib.collectives.span_reduce import fold_span, subgroup_number
from shoal.stdlib.collectives.tile_load import striped
from shoal.stdlib.core.element_ops import combine, join, tree_reduce


@kernel
def scan_tiles(job: Any, status: Any, tiling: Any) -> None:
    """Each subgroup has a span of its tile. It waits in registers; a ragged or crowded one is read twice."""
    width, rows, run = lanes.size(), tiling.rows, tiling.run
    span, tiles = width * rows * run, group_count()
    tile = group_id() if target().has("ordered_groups") else _take_ticket(status, tiles)
    remaining = len(job.source) - tile * tiling.size
    first = assume(tile, low=0) * tiling.size + lanes.id() * span
    count = max(0, min(span, remaining - lanes.id() * span))

    items, marks, starts = local(job.item, rows * run), local(u32, (rows * run + 31) // 32), local(job.dtype, rows)
    if count == span:
        total = _hold(job, first, items, marks, starts, rows, run)
    else:
        total = fold_span(job, first, count, width, 1, run)

    before, tile_total = scan_subgroups(total, job.op, assume(min(remaining, tiling.size) - 1, low=0) // span + 1)
    earlier = shared(job.dtype, 1)
    if lanes.id() == 0:
        found = exchange_totals(job, status, tile, tiles, tile_total, tiling)
        if lane_in(width) == 0:
            earlier[0] = found
    barrier()

    if count > 0:
        has_total, carried = seeded(job, (tile > 0, earlier[0]))
        if lanes.id() > 0:
            carried = join(job.op, has_total, carried, before)
        carry = (has_total or lanes.id() > 0, carried)
        if count == span and not (tiling.staged > 0 and job.is_crowded(total, span)):
            _release(job, first, items, marks, starts, carry, rows, run)
        else:
            scan_span(job, first, count, carry, width, tiling.second_run, tiling.staged)
        if job.closes and count == len(job.source) - first and lane_in(width) == 0:
            job.close(extended(job, carry, total)[1])


def _take_ticket(status: Any, tiles: int) -> int:
    """Numbers tiles in the order in which they start, so that those waited for are at least under way."""
    ticket = shared(i32, 1)
    if local_index() == 0:
        ticket[0] = i32(atomic.add(status, 0, 1)) if tiles > 1 else 0
    barrier()
    return int(uniform_load(ticket, 0))


def _hold(job: Any, first: int, items: Any, marks: Any, starts: Any, rows: int, run: int) -> Any:
    """Loads a whole span and gives its total. Marks are kept as bits. Where order matters, so is each run's start."""
    width = lanes.size()
    held = [job.read(place, run) for place in striped(first, lane_in(width), width, rows, run)]
    for k in unroll(rows * run):
        items[k] = held[k // run][0][k % run]
        marks[k // 32] |= u32(held[k // run][1][k % run]) << k % 32
    if job.commutes or width == 1:
        totals = tuple(job.total_of(row[0], row[1]) for row in held)
        return subgroup_reduce(tree_reduce(job.op, totals), job.op, width, width)
    for w in unroll(len(marks)):
        marks[w] = opaque(marks[w])  # or the driver keeps each mark as a predicate too, and runs out of those
    carry = (False, zero_of(job.dtype))
    for r in unroll(rows):
        start, carry = row_carries(job, held[r][0], _marks_of_row(marks, r, run), carry, width, width)
        starts[r] = start[1]
    return carry[1]


def _marks_of_row(marks: Any, row: int, run: int) -> tuple[bool, ...]:
    return tuple(marks[k // 32] & u32(1 << k % 32) != 0 for k in range(row * run, row * run + run))


def _release(job: Any, first: int, items: Any, marks: Any, starts: Any, carry: Any, rows: int, run: int) -> None:
    width = lanes.size()
    lane = lane_in(width)
    for r, place in enumerate(striped(first, lane, width, rows, run)):
        own_items = tuple(items[k] for k in range(r * run, r * run + run))
        own_marks = _marks_of_row(marks, r, run)
        if job.commutes or width == 1:
            carry = write_row(job, place, own_items, own_marks, carry, width, width)
        else:
            start = carry[1]
            if r > 0 or lane > 0:
                start = join(job.op, carry[0], start, starts[r])
            write_run(job, place, own_items, own_marks, (r > 0 or carry[0] or lane > 0, start))


@kernel
def total_spans(job: Any, totals: Any, span: int, block: Const[int], rows: Const[int], run: Const[int]) -> None:
    """A subgroup for each span but the last."""
    number, width = subgroup_number(), lanes.size()
    if number < len(totals):
        first = number * span
        total = fold_span(job, first, min(block, span) if block else span, width, rows, run)
        if block:
            for done in range(block, span, block):
                total = combine(job.op, total, fold_span(job, first + done, min(block, span - done), width, rows, run))
        if lane_in(width) == 0:
            totals[number] = total


def _scan_in_blocks(job: Any, first: int, count: int, carry: Any, block: int, rows: int, run: int) -> Any:
    """As `scan_span`, but the blocks' totals are summed apart from the carry, so that their roundings don't pile up."""
    width = lanes.size()
    earlier = total = zero_of(job.dtype)
    for done in range(0, count, block):
        size = min(block, count - done)
        own = fold_span(job, first + done, size, width, rows, run)  # before a scan in place overwrites them
        start = join(job.op, carry[0], carry[1], earlier) if done > 0 else carry[1]
        total = scan_span(job, first + done, size, (carry[0] or done > 0, start), width, run)
        earlier = join(job.op, done > 0, earlier, own)
    return total


@kernel
def scan_spans(job: Any, totals: Any, span: int, block: Const[int], rows: Const[int], run: Const[int]) -> None:
    """A subgroup for each span. There are few enough of them for each to go through the earlier totals itself."""
    number, width = subgroup_number(), lanes.size()
    if number <= len(totals.source):
        first = number * span
        remaining = len(job.source) - first
        carry = seeded(job, (number > 0, fold_span(totals, 0, number, width, 1, 1)))
        if block:
            total = _scan_in_blocks(job, first, min(span, remaining), carry, block, rows, run)
        else:
            total = scan_span(job, first, min(span, remaining), carry, width, run)
        if job.closes and remaining <= span and lane_in(width) == 0:
            job.close(total)
