"""Folds a span of consecutive elements with one thread, one subgroup or one group."""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import assume, group_threads, zero_of
from shoal.dsl.language import group_id, unroll
from shoal.dsl.types import ValueType
from shoal.stdlib.collectives.reduce_scan import lane_in, subgroup_reduce
from shoal.stdlib.collectives.tile_load import load_vector, striped
from shoal.stdlib.core.element_ops import combine, join, tree_reduce
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.views import Input

TAIL_ROWS = 4  # loads in flight while a span's ragged end is read


class Fold:
    """What a kernel combines: values of `dtype`, by `op`."""

    def __init__(self, source: Input, op: Operator, dtype: ValueType, commutes: bool) -> None:
        self.source, self.op, self.dtype, self.commutes = source, op, dtype, commutes

    def values(self, first: int, run: int) -> tuple[Any, ...]:
        return load_vector(self.source, first, run)


def subgroup_number() -> int:
    """Counted through all groups."""
    return int(group_id() * (group_threads() // lanes.size()) + lanes.id())


def fold_span(job: Any, first: int, count: int, width: int, rows: int, run: int, step: int = 1) -> Any:
    """The total, in each of `width` lanes, of `count` elements. `first` is a multiple of `run`.

    Those of a thread that works alone may lie `step` apart.
    """
    if job.commutes:
        share = fold_share(job, first, count, lane_in(width), width, rows, run, step)
        return subgroup_reduce(share, job.op, min(count, width), width)
    lane, batch, op = lane_in(width), width * rows * run, job.op
    total = zero_of(job.dtype)
    batches = assume(count, low=0) // batch
    for b in range(batches):
        runs = _read_batch(job, first + b * batch * step, lane, width, rows, run, step)
        row_totals = [subgroup_reduce(tree_reduce(op, values), op, width, width) for values in runs]
        total = join(op, b > 0, total, tree_reduce(op, tuple(row_totals)))
    for done in range(batches * batch, count, width):
        (value,) = job.values(first + min(done + lane, count - 1) * step, 1)
        total = join(op, done > 0, total, subgroup_reduce(value, op, min(count - done, width), width))
    return total


def fold_share(job: Any, first: int, count: int, lane: int, width: int, rows: int, run: int, step: int = 1) -> Any:
    """For an operator that commutes: the total of one lane's share. Lanes from `count` on have none."""
    batch, op = width * rows * run, job.op
    columns = (zero_of(job.dtype),) * run  # apart to the end, so that a CPU can keep them in one vector
    batches = assume(count, low=0) // batch
    for b in range(batches):
        runs = _read_batch(job, first + b * batch * step, lane, width, rows, run, step)
        totals = tuple(tree_reduce(op, tuple(values[k] for values in runs)) for k in range(run))
        if b > 0:
            totals = tuple(combine(op, columns[k], totals[k]) for k in range(run))
        columns = totals
    total = columns[0]
    if batches > 0:
        total = tree_reduce(op, columns)
    tail = 1 if width == 1 or rows == 1 else TAIL_ROWS
    for done in range(batches * batch, count, width * tail):
        loaded = [job.values(first + min(done + r * width + lane, count - 1) * step, 1)[0] for r in range(tail)]
        for r in unroll(tail):
            if r * width + lane < count - done:
                total = join(op, r > 0 or done > 0, total, loaded[r])
    return total


def _read_batch(job: Any, first: int, lane: int, width: int, rows: int, run: int, step: int) -> tuple[Any, ...]:
    if width == 1:
        return tuple(job.values(first + r * run * step, run) for r in range(rows))
    return tuple(job.values(place, run) for place in striped(first, lane, width, rows, run))
