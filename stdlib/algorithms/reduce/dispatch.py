"""Plans the passes of a reduction."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

from shoal.dsl.scalars import I32, U32, U64, Scalar
from shoal.dsl.types import ValueType
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.layout import contiguous
from shoal.runtime.device.api import Device
from shoal.stdlib.algorithms.elementwise.creation import zeros
from shoal.stdlib.algorithms.reduce.kernels import (
    Finish,
    reduce_by_groups,
    reduce_by_subgroups,
    reduce_by_threads,
    reduce_in_one_pass,
    sum_in_one_pass,
)
from shoal.stdlib.algorithms.transform.kernels import assign
from shoal.stdlib.collectives.span_reduce import Fold
from shoal.stdlib.collectives.tile_load import ceil_div, fitting_threads, max_vector_width, registers_for, run_of_loads
from shoal.stdlib.core.operands import LibraryCall, Output, each, flat_output, single_value
from shoal.stdlib.core.operator_traits import ADDITIONS, Operator, commutes, identity
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.core.shapes import checked_axis
from shoal.stdlib.core.views import Constant, Flat, Input, element_of, flattened


@dataclass(frozen=True, eq=False)
class ReducePolicy:
    threads: int
    items: int  # that a thread loads at once, as one batch
    run: int = 0  # consecutive elements for each thread; 0 for one wide load
    groups: int = 8192  # a group takes more batches once there would be more groups than this
    batches: int = 16  # the most that a thread adds up one after another, which bounds the rounding error
    alone: int = 8  # a line of up to this many batches goes to one group, to save a pass
    one_pass: int = 0  # threads in the groups that finish one long line in one pass, where a device can; or 0
    thread_line: int = 32  # lines up to this long get a thread each
    subgroup_line: int = 4096  # and up to this long, a subgroup
    column_items: int = 8  # a thread's batch, where it works alone
    column_piece: int = 64  # its shortest piece, whose total takes scratch memory


REDUCE = Policies(
    "reduce",
    gpu=ReducePolicy(threads=256, items=16, one_pass=512),
    plain_gpu=ReducePolicy(threads=256, items=16, thread_line=256),
    cpu=ReducePolicy(threads=1, items=64, run=16, groups=1, batches=32, alone=32, thread_line=16, column_items=4),
    emulated=ReducePolicy(threads=64, items=8, groups=16, subgroup_line=256, column_items=2),
)
_COALESCED_COLUMNS = 32


class Lines:
    """A source seen as `outer * inner` lines of `length` elements, which lie `inner` apart in `source`."""

    __slots__ = ("inner", "length", "outer", "shape", "source")

    def __init__(self, source: Input, axis: Any, keepdims: bool = False) -> None:
        shape = source.shape
        self.outer = self.inner = 1
        if axis is None:
            self.source = flattened(source)
            self.length = self.source.shape[0]
            self.shape: tuple[int, ...] = (1,) * len(shape) if keepdims else ()
            return
        axes = sorted(checked_axis(one, len(shape)) for one in (axis if isinstance(axis, tuple) else (axis,)))
        if len(set(axes)) < len(axes):
            raise ValueError(f"axis {axis} names an axis twice")
        kept = [one for one in range(len(shape)) if one not in axes]
        self.shape = tuple(1 if k in axes else size for k, size in enumerate(shape) if keepdims or k in kept)
        if len(shape) == 2 and len(axes) == 1 and _is_transposed(source):
            source, shape, axes, kept = source.T, shape[::-1], kept, axes  # type: ignore[union-attr]
        self.length = math.prod(shape[one] for one in axes)
        if axes and axes[-1] - axes[0] < len(axes):
            self.source = flattened(source)
            self.outer, self.inner = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
        else:
            self.source = Flat(source, (*kept, *axes))
            self.outer = math.prod(self.shape)


def _is_transposed(source: Any) -> bool:
    return (
        hasattr(source, "_array_type")
        and source._array_type.layout == "strided"
        and source.T._array_type.layout == "contiguous"
    )


def reduce_lines(
    call: LibraryCall,
    lines: Lines,
    op: Operator,
    out: Any,
    init: Any = None,
    finish: Finish | None = None,
    *,
    commuting: bool = False,
    if_empty: Any = None,
) -> Any:
    """The caller's result. `init` and `if_empty`, the result for a line of no elements, are typed host values."""
    element = element_of(lines.source)
    result = finish.dtype if finish else element
    is_single = out is None and not lines.shape
    sink = call.allocate((1,), result) if is_single else call.output(out, lines.shape, result)
    if lines.length and lines.outer and lines.inner:
        job = Fold(lines.source, op, element, commuting or commutes(op, element))
        _run_passes(call.device, job, lines, flat_output(sink), init, finish)
    elif lines.outer and lines.inner:
        value = next((v for v in (if_empty, init, identity(op, element)) if v is not None), None)
        if value is None:
            raise ValueError("there is nothing to reduce and op has no known identity: pass init")
        assign(sink, Constant(value, (lines.outer * lines.inner,), result), call.device)
    return each(single_value, sink) if is_single else call.finish(sink)


def _run_passes(device: Device, job: Fold, lines: Lines, out: Output, init: Any, finish: Finish | None) -> None:
    policy, width = REDUCE.pick(device._target), device._target.subgroup_size
    outer, length, inner = lines.outer, lines.length, lines.inner
    is_long_line = outer == inner == 1 and length > policy.alone * policy.threads * policy.items
    if is_long_line and policy.one_pass and (device._target.has("atomic_order") or _has_tally(device, job)):
        _run_one_pass(device, policy, job, out, init, finish)
        return
    while True:
        if inner > 1 or (outer > 1 and length <= policy.thread_line):
            piece = policy.column_piece
            pieces = ceil_div(length, piece)
            interleaved = job.commutes and inner < _COALESCED_COLUMNS and policy.threads > 1
            launch = reduce_by_threads[outer * pieces * inner]
            run = math.gcd(length, max_vector_width(job.source), policy.column_items) if inner == pieces == 1 else 1
            rows = 1 if run > 1 and length < policy.column_items else policy.column_items // run
            rest: tuple[Any, ...] = (inner, pieces, piece, rows, run, interleaved)
        else:
            rows, run = _batch(
                policy, job.dtype, job.commutes, max_vector_width(job.source), length if outer > 1 else 0
            )
            if outer > 1 and width > 1 and policy.threads % width == 0 and length <= policy.subgroup_line:
                pieces, rest = 1, (outer, rows, run)
                groups = ceil_div(outer, policy.threads // width)
                launch = reduce_by_subgroups.options(group_size=policy.threads).groups[groups]
            else:
                threads = fitting_threads(policy.threads, width, job.dtype, device.limits.max_shared_bytes)
                piece = _piece(policy, threads * rows * run, outer, length)
                pieces = ceil_div(length, piece)
                rest = (pieces, piece, rows, run)
                launch = reduce_by_groups.options(group_size=threads).groups[outer * pieces]
        if pieces == 1:
            launch(job, out, init, finish, length, *rest)
            return
        totals = allocate(device, contiguous(job.dtype, (outer * pieces * inner,)))
        launch(job, totals, None, None, length, *rest)
        job, length = Fold(totals, job.op, job.dtype, job.commutes), pieces


def _has_tally(device: Device, job: Fold) -> bool:
    return job.dtype in (I32, U32) and any(job.op is twin for twin in ADDITIONS) and device._target.has("atomic_i64")


def _run_one_pass(
    device: Device, policy: ReducePolicy, job: Fold, out: Output, init: Any, finish: Finish | None
) -> None:
    limits, length = device.limits, job.source.shape[0]
    rows, run = _batch(policy, job.dtype, job.commutes, max_vector_width(job.source), 0)
    most = min(policy.one_pass, limits.max_group_size)
    threads = fitting_threads(most, device._target.subgroup_size, job.dtype, limits.max_shared_bytes // 2)
    batch = threads * rows * run
    piece = batch * min(ceil_div(length, batch * policy.groups), policy.batches)
    pieces = ceil_div(length, piece)
    if _has_tally(device, job):
        launch = sum_in_one_pass.options(group_size=threads).groups[pieces]
        launch(job, _arrivals(device, U64), out, init, finish, piece, rows, run)
        return
    totals = Fold(allocate(device, contiguous(job.dtype, (pieces,))), job.op, job.dtype, job.commutes)
    sizes = piece, ceil_div(pieces, batch) * batch, rows, run, math.gcd(run, max_vector_width(totals.source))
    launch = reduce_in_one_pass.options(group_size=threads).groups[pieces]
    launch(job, totals, _arrivals(device, I32), out, init, finish, *sizes)


@functools.cache
def _arrivals(device: Device, word: Scalar) -> Array:
    """A counter that is zero between launches. They run in order, and on a GPU to their end, so one serves all."""
    counter = zeros(1, word, device=device)
    with device._context.lock:
        device._context.wait()  # so that it isn't kept if the fill is lost to an error
    return counter


def _batch(policy: ReducePolicy, element: ValueType, commuting: bool, widest: int, stride: int) -> tuple[int, int]:
    """The rows and the run of a thread's batch, where lines start `stride` apart."""
    rows, run = _aligned_batch(policy, element, commuting, widest)
    return (rows * run, 1) if stride % run else (rows, run)


@functools.cache
def _aligned_batch(policy: ReducePolicy, element: ValueType, commuting: bool, widest: int) -> tuple[int, int]:
    items = max(2, policy.items // max(1, registers_for(element) // 2))
    # Keeping order takes shuffles for each row, so rows are then fewer and longer.
    run = policy.run or run_of_loads(1 if commuting else 2, widest)
    run = min(run, 1 << items.bit_length() - 1)
    return items // run, run


def _piece(policy: ReducePolicy, batch: int, outer: int, length: int) -> int:
    """How much of a line one group takes."""
    batches = ceil_div(length, batch)
    if batches > policy.alone:
        batches = min(ceil_div(batches * outer, policy.groups), policy.batches, batches)
    return batches * batch
