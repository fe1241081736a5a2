"""The kernels of a reduction. Each pass leaves one total for each piece of each line, in a fixed order."""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import assume, group_threads, local_index, type_of, uniform_load
from shoal.dsl.language import atomic, barrier, global_id, group_count, group_id, shared
from shoal.dsl.types import Const, i32, u32, u64
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.reduce_scan import lane_in, scan_subgroups, subgroup_reduce
from shoal.stdlib.collectives.span_reduce import fold_share, fold_span, subgroup_number
from shoal.stdlib.core.element_ops import cast, combine, put


class Finish:
    """Turns a total into a result."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype

    def result(self, total: Any) -> Any:
        return cast(total, self.dtype)


def deliver(job: Any, out: Any, index: int, total: Any, init: Any, finish: Finish | None) -> None:
    if init is not None:
        total = combine(job.op, init, total)
    put(out, index, total if finish is None else finish.result(total))


def _group_total(job: Any, first: int, count: int, piece: int, rows: int, run: int) -> Any:
    """The total of `count` elements, at most `piece`, which is a whole number of the group's batches."""
    width, threads = lanes.size(), group_threads()
    if job.commutes:
        share = fold_share(job, first, count, local_index(), threads, rows, run)
        total = subgroup_reduce(share, job.op, min(count - lanes.id() * width, width), width)
        live = (min(count, threads) - 1) // width + 1
    else:
        span = assume(piece, low=threads) // (threads // width)
        mine = lanes.id() * span
        total = fold_span(job, first + mine, max(0, min(span, count - mine)), width, rows, run)
        live = (count - 1) // span + 1
    return scan_subgroups(total, job.op, live)[1]


@kernel
def reduce_by_groups(
    job: Any, out: Any, init: Any, finish: Any, length: int, pieces: int, piece: int, rows: Const[int], run: Const[int]
) -> None:
    """A group for each `piece` consecutive elements of a line."""
    line = group_id() // assume(pieces, low=1)
    start = (group_id() - line * pieces) * piece
    total = _group_total(job, line * length + start, min(piece, length - start), piece, rows, run)
    if local_index() == 0:
        deliver(job, out, group_id(), total, init, finish)


@kernel
def reduce_in_one_pass(
    job: Any,
    totals: Any,
    arrivals: Any,
    out: Any,
    init: Any,
    finish: Any,
    piece: int,
    last_piece: int,
    rows: Const[int],
    run: Const[int],
    last_run: Const[int],
) -> None:
    """A group for each piece of one line. The last to arrive folds their totals, and puts `arrivals` back to zero."""
    start, is_last = group_id() * piece, shared(i32, 1)
    total = _group_total(job, start, min(piece, len(job.source) - start), piece, rows, run)
    if local_index() == 0:
        totals.source[group_id()] = total
        is_last[0] = atomic.add(arrivals, 0, 1, order="acq_rel") == group_count() - 1
    barrier()
    if uniform_load(is_last, 0):
        total = _group_total(totals, 0, group_count(), last_piece, rows * run // last_run, last_run)
        if local_index() == 0:
            deliver(job, out, 0, total, init, finish)
            arrivals[0] = 0


@kernel
def sum_in_one_pass(
    job: Any, tally: Any, out: Any, init: Any, finish: Any, piece: int, rows: Const[int], run: Const[int]
) -> None:
    """The same for a sum of 32-bit integers. It shares a word with the count of arrivals, so needs no memory order."""
    start = group_id() * piece
    total = _group_total(job, start, min(piece, len(job.source) - start), piece, rows, run)
    if local_index() == 0:
        before = atomic.add(tally, 0, u64(u32(total)) << 32 | 1)
        if i32(before) == group_count() - 1:
            deliver(job, out, 0, total + type_of(total)(before >> 32), init, finish)
            atomic.store(tally, 0, 0)


@kernel
def reduce_by_subgroups(
    job: Any, out: Any, init: Any, finish: Any, length: int, lines: int, rows: Const[int], run: Const[int]
) -> None:
    """A subgroup for each line."""
    line = subgroup_number()
    if line < lines:
        total = fold_span(job, line * length, length, lanes.size(), rows, run)
        if lane_in(lanes.size()) == 0:
            deliver(job, out, line, total, init, finish)


def column_place(inner: int, pieces: int) -> tuple[int, int, int]:
    """This thread's index before the axis, its piece of the axis, and its index after the axis."""
    rest = global_id() // assume(inner, low=1)
    outer = rest // assume(pieces, low=1)
    return outer, rest - outer * pieces, global_id() - rest * inner


@kernel
def reduce_by_threads(
    job: Any,
    out: Any,
    init: Any,
    finish: Any,
    length: int,
    inner: int,
    pieces: int,
    piece: int,
    rows: Const[int],
    run: Const[int],
    interleaved: bool,
) -> None:
    """A thread for each piece of a line whose elements lie `inner` apart. Interleaved pieces take turns.

    Runs longer than one are for whole lines that lie end to end.
    """
    outer, number, column = column_place(inner, pieces)
    start, count, step = number * piece, min(piece, length - number * piece), inner
    if interleaved:
        start, count, step = number, (length - 1 - number) // pieces + 1, inner * pieces
    total = fold_span(job, (outer * length + start) * inner + column, count, 1, rows, run, step)
    deliver(job, out, global_id(), total, init, finish)
