"""The reduction's policies, and the choice and launch of the kernel for each pass."""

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
from shoal.runtime.device.hooks import is_differentiating, only_hooks
from shoal.runtime.jit.kernels import Launch
from shoal.stdlib.algorithms.reduce import kernels
from shoal.stdlib.algorithms.reduce.kernels import Epilogue
from shoal.stdlib.algorithms.transform.kernels import write_output
from shoal.stdlib.collectives.span_reduce import Reduction
from shoal.stdlib.collectives.tile_load import fitting_threads, max_vector_width, registers_for, vector_width_for
from shoal.stdlib.core.creation import zeros
from shoal.stdlib.core.hints import Axes, OutLike, Shape, T
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.operands import LibraryCall, Output, columns_of, each, flat_output, single_value
from shoal.stdlib.core.operator_traits import ADDITIONS, Operator, commutes, identity
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.core.shapes import checked_axis
from shoal.stdlib.core.views import Constant, Flat, Input, element_of, flattened


@dataclass(frozen=True, eq=False)
class ReducePolicy:
    threads: int
    items: int  # in a thread's batch, which it loads at once
    vector_width: int = 0  # 0 for one wide load
    groups: int = 8192  # a group takes more batches once there would be more groups than this
    max_batches: int = 16  # that a thread adds up one after another, which bounds the rounding error
    max_unsplit: int = 8  # a row of up to this many batches goes to one group, to save a pass
    one_pass_threads: int = 0  # the group size for reducing one long row in one pass, where a device can; or 0
    max_thread_row: int = 32  # rows up to this long get a thread each
    max_subgroup_row: int = 4096  # and up to this long, a subgroup
    solo_items: int = 8  # in the batch of a thread that works alone
    solo_chunk: int = 64  # and in its chunk, whose aggregate takes scratch memory


REDUCE = Policies(
    "reduce",
    gpu=ReducePolicy(threads=256, items=16, one_pass_threads=512),
    plain_gpu=ReducePolicy(threads=256, items=16, max_thread_row=256),
    cpu=ReducePolicy(1, 64, vector_width=16, groups=1, max_batches=32, max_unsplit=32, max_thread_row=16, solo_items=4),
    emulated=ReducePolicy(threads=64, items=8, groups=16, max_subgroup_row=256, solo_items=2),
)
_COALESCED_COLUMNS = 32
_ONE_PASS_BUFFERS = 2  # for the partial results and the count of arrivals


class Rows:
    """An input as a flat `source` of the shape (outer, length, inner), whose middle axis is to be reduced.

    A row is the `length` elements that go into one result, and `shape` is that of the results.
    """

    __slots__ = ("inner", "length", "outer", "shape", "source")

    def __init__(self, source: Input, axis: Axes, keepdims: bool = False) -> None:
        shape = source.shape
        self.outer = self.inner = 1
        if axis is None:
            self.source = flattened(source)
            self.length = self.source.shape[0]
            self.shape: Shape = (1,) * len(shape) if keepdims else ()
            return
        axes = sorted(checked_axis(one, len(shape)) for one in (axis if isinstance(axis, tuple) else (axis,)))
        if len(set(axes)) < len(axes):
            raise ValueError(f"axis {axis} names an axis twice")
        kept = [one for one in range(len(shape)) if one not in axes]
        self.shape = tuple(1 if k in axes else size for k, size in enumerate(shape) if keepdims or k in kept)
        if len(shape) == 2 and len(axes) == 1 and isinstance(source, Array) and _is_transposed(source):
            source, shape, axes, kept = source.T, shape[::-1], kept, axes
        self.length = math.prod(shape[one] for one in axes)
        if axes and axes[-1] - axes[0] < len(axes):
            self.source = flattened(source)
            self.outer, self.inner = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
        else:
            self.source = Flat(source, (*kept, *axes))
            self.outer = math.prod(self.shape)


def _is_transposed(array: Array) -> bool:
    return array._array_type.layout == "strided" and array.T._array_type.layout == "contiguous"


def reduce_rows(
    call: LibraryCall,
    rows: Rows,
    op: Operator,
    out: OutLike | None,
    init: object = None,
    epilogue: Epilogue | None = None,
    *,
    commuting: bool = False,
    if_empty: object = None,
) -> Any:
    """Reduces each row, and gives the call's result. `init` and `if_empty`, for empty rows, are typed host values."""
    element = element_of(rows.source)
    result_type = epilogue.dtype if epilogue else element
    is_single = out is None and not rows.shape
    output = call.allocate((1,), result_type) if is_single else call.output(out, rows.shape, result_type)
    if rows.length and rows.outer and rows.inner:
        problem = Reduction(rows.source, op, element, commuting or commutes(op, element))
        _run_passes(call, problem, rows, flat_output(output), init, epilogue)
    elif rows.outer and rows.inner:
        value = next((v for v in (if_empty, init, identity(op, element)) if v is not None), None)
        if value is None:
            raise ValueError("there is nothing to reduce and op has no known identity: pass init")
        write_output(output, Constant(value, (rows.outer * rows.inner,), result_type), call.device)
    return each(single_value, output) if is_single else call.finish(output)


def _run_passes(
    call: LibraryCall, problem: Reduction[T], rows: Rows, out: Output, init: T | None, epilogue: Epilogue | None
) -> None:
    """Each pass reduces chunks to aggregates, which are the next pass's rows, until a row is one chunk."""
    device = call.device
    policy, outer, length, inner = REDUCE.pick(device._target), rows.outer, rows.length, rows.inner
    is_long_row = outer == inner == 1 and length > policy.max_unsplit * policy.threads * policy.items
    if (
        is_long_row
        and policy.one_pass_threads
        and not is_differentiating()
        and (device._target.has("atomic_order") or _is_packable(device, problem))
        and not call.lacks_bindings(_ONE_PASS_BUFFERS + len(columns_of(out)))
    ):
        _run_one_pass(device, policy, problem, out, init, epilogue)
        return
    while True:
        launch, chunks, sizes = _plan_pass(device, policy, problem, outer, length, inner)
        if chunks == 1:
            launch(problem, out, init, epilogue, length, *sizes)
            return
        partials = allocate(device, contiguous(problem.dtype, (outer * chunks * inner,)))
        launch(problem, partials, None, None, length, *sizes)
        problem, length = problem.over(partials), chunks


def _plan_pass(
    device: Device, policy: ReducePolicy, problem: Reduction[T], outer: int, length: int, inner: int
) -> tuple[Launch, int, tuple[int, ...]]:
    """The launch, by threads, subgroups or groups; the number of chunks in a row; and the kernel's last arguments."""
    width, widest = device._target.subgroup_size, max_vector_width(problem.source)
    if inner > 1 or (outer > 1 and length <= policy.max_thread_row):
        chunks = ceil_div(length, policy.solo_chunk)
        interleaved = problem.commutes and inner < _COALESCED_COLUMNS and policy.threads > 1
        vector_width = math.gcd(length, widest, policy.solo_items) if inner == chunks == 1 else 1
        loads = 1 if vector_width > 1 and length < policy.solo_items else policy.solo_items // vector_width
        launch = kernels.reduce_by_threads[outer * chunks * inner]
        return launch, chunks, (inner, chunks, policy.solo_chunk, loads, vector_width, interleaved)
    loads, vector_width = _batch_shape(policy, problem.dtype, problem.commutes, widest)
    if outer > 1 and length % vector_width:  # the later rows aren't aligned for vectors
        loads, vector_width = loads * vector_width, 1
    if outer > 1 and width > 1 and policy.threads % width == 0 and length <= policy.max_subgroup_row:
        groups = ceil_div(outer, policy.threads // width)
        launch = kernels.reduce_by_subgroups.options(group_size=policy.threads).groups[groups]
        return launch, 1, (outer, loads, vector_width)
    threads = fitting_threads(policy.threads, width, problem.dtype, device.limits.max_shared_bytes)
    batch = threads * loads * vector_width
    batches = ceil_div(length, batch)
    if batches > policy.max_unsplit:
        batches = min(ceil_div(batches * outer, policy.groups), policy.max_batches, batches)
    chunks = ceil_div(length, batches * batch)
    launch = kernels.reduce_by_groups.options(group_size=threads).groups[outer * chunks]
    return launch, chunks, (chunks, batches * batch, loads, vector_width)


def _is_packable(device: Device, problem: Reduction[T]) -> bool:
    """Whether `sum_in_one_pass` applies."""
    is_sum = problem.dtype in (I32, U32) and any(problem.op is alias for alias in ADDITIONS)
    return is_sum and device._target.has("atomic_i64")


def _run_one_pass(
    device: Device, policy: ReducePolicy, problem: Reduction[T], out: Output, init: T | None, epilogue: Epilogue | None
) -> None:
    limits, length = device.limits, problem.source.shape[0]
    loads, vector_width = _batch_shape(policy, problem.dtype, problem.commutes, max_vector_width(problem.source))
    max_threads = min(policy.one_pass_threads, limits.max_group_size)
    threads = fitting_threads(max_threads, device._target.subgroup_size, problem.dtype, limits.max_shared_bytes // 2)
    batch = threads * loads * vector_width
    chunk = batch * min(ceil_div(length, batch * policy.groups), policy.max_batches)
    chunks = ceil_div(length, chunk)
    if _is_packable(device, problem):
        launch = kernels.sum_in_one_pass.options(group_size=threads).groups[chunks]
        launch(problem, _arrivals(device, U64), out, init, epilogue, chunk, loads, vector_width)
        return
    partials = problem.over(allocate(device, contiguous(problem.dtype, (chunks,))))
    partials_chunk, partials_width = (
        ceil_div(chunks, batch) * batch,
        math.gcd(vector_width, max_vector_width(partials.source)),
    )
    launch = kernels.reduce_in_one_pass.options(group_size=threads).groups[chunks]
    arrivals = _arrivals(device, I32)
    launch(
        problem,
        partials,
        arrivals,
        out,
        init,
        epilogue,
        chunk,
        partials_chunk,
        loads,
        vector_width,
        partials_width,
    )


@functools.cache
def _arrivals(device: Device, word: Scalar) -> Array:
    """A counter that is zero between launches. They run in order, and on a GPU to their end, so one serves all."""
    with only_hooks():  # it outlives any capture, and so is no part of one
        counter = zeros(1, word, device=device)
    with device._context.lock:
        device._context.wait()  # so that it isn't kept if the fill is lost to an error
    return counter


@functools.cache
def _batch_shape(policy: ReducePolicy, element: ValueType, commuting: bool, widest: int) -> tuple[int, int]:
    """The number of loads in a thread's batch, and their vector width."""
    items = max(2, policy.items // max(1, registers_for(element) // 2))
    # Keeping the order takes shuffles for each stripe, so stripes are then fewer and longer.
    vector_width = policy.vector_width or vector_width_for(1 if commuting else 2, widest)
    vector_width = min(vector_width, 1 << items.bit_length() - 1)
    return items // vector_width, vector_width
