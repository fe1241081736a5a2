"""The kernels of a reduction. A pass reduces each chunk of each row to one aggregate, always in the same order."""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.builtins.lanes import id as subgroup_id
from shoal.dsl.intrinsics import assume, group_threads, local_index, type_of, uniform_load
from shoal.dsl.language import atomic, barrier, global_id, group_count, group_id, shared
from shoal.dsl.types import Const, ValueType, i32, u32, u64
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.reduce_scan import lane_in, scan_subgroups, subgroup_reduce
from shoal.stdlib.collectives.span_reduce import Reduction, global_subgroup_id, reduce_span, thread_reduce
from shoal.stdlib.core.element_ops import cast, combine, put
from shoal.stdlib.core.hints import T, Writable, Writables


class Epilogue:
    """Turns a row's aggregate into its result, which is of `dtype`."""

    def __init__(self, dtype: ValueType) -> None:
        self.dtype = dtype

    def result(self, aggregate: Any) -> object:
        return cast(aggregate, self.dtype)


def _write_result(
    problem: Reduction[T], out: Writables, at: int, value: T, init: T | None, epilogue: Epilogue | None
) -> None:
    if init is not None:
        value = combine(problem.op, init, value)
    put(out, at, value if epilogue is None else epilogue.result(value))


def _group_reduce(problem: Reduction[T], first: int, count: int, chunk: int, loads: int, vector_width: int) -> T:
    """The aggregate of `count` elements, by threads, then subgroups, then the group.

    `count` is at most `chunk`, which is a whole number of the group's batches.
    """
    width, threads = lanes.size(), group_threads()
    if problem.commutes:  # stripes are as wide as the group
        partial = thread_reduce(problem, first, count, local_index(), threads, loads, vector_width)
        aggregate: T = subgroup_reduce(partial, problem.op, min(count - subgroup_id() * width, width), width)
        valid_subgroups = (min(count, threads) - 1) // width + 1
    else:  # each subgroup has a span of its own
        span = assume(chunk, low=threads) // (threads // width)
        start = subgroup_id() * span
        aggregate = reduce_span(problem, first + start, max(0, min(span, count - start)), width, loads, vector_width)
        valid_subgroups = (count - 1) // span + 1
    return scan_subgroups(aggregate, problem.op, valid_subgroups)[1]


@kernel
def reduce_by_groups(
    problem: Reduction[T],
    out: Writables,
    init: T | None,
    epilogue: Epilogue | None,
    length: int,
    chunks: int,
    chunk: int,
    loads: Const[int],
    vector_width: Const[int],
) -> None:
    """A group for each `chunk` consecutive elements of a row."""
    row = group_id() // assume(chunks, low=1)
    start = (group_id() - row * chunks) * chunk
    aggregate = _group_reduce(problem, row * length + start, min(chunk, length - start), chunk, loads, vector_width)
    if local_index() == 0:
        _write_result(problem, out, group_id(), aggregate, init, epilogue)


@kernel
def reduce_in_one_pass(
    problem: Reduction[T],
    partials: Reduction[T],
    arrivals: Writable[i32],
    out: Writables,
    init: T | None,
    epilogue: Epilogue | None,
    chunk: int,
    partials_chunk: int,
    loads: Const[int],
    vector_width: Const[int],
    partials_width: Const[int],
) -> None:
    """The "last block" reduction of one row: a group for each chunk, and the last to arrive reduces the partials."""
    start = group_id() * chunk
    aggregate = _group_reduce(problem, start, min(chunk, len(problem.source) - start), chunk, loads, vector_width)
    if _publish_and_arrive(partials, aggregate, arrivals):
        aggregate = _group_reduce(
            partials,
            0,
            group_count(),
            partials_chunk,
            loads * vector_width // partials_width,
            partials_width,
        )
        if local_index() == 0:
            _write_result(problem, out, 0, aggregate, init, epilogue)
            arrivals[0] = 0  # for the next launch


def _publish_and_arrive(partials: Any, aggregate: object, arrivals: Writable[i32]) -> bool:
    """Stores the group's aggregate, and says whether this is the last group to do so. That one sees them all."""
    is_last = shared(i32, 1)
    if local_index() == 0:
        partials.source[group_id()] = aggregate
        is_last[0] = atomic.add(arrivals, 0, 1, order="acq_rel") == group_count() - 1
    barrier()
    return bool(uniform_load(is_last, 0))


@kernel
def sum_in_one_pass(
    problem: Reduction[int],
    counter: Writable[u64],
    out: Writables,
    init: int | None,
    epilogue: Epilogue | None,
    chunk: int,
    loads: Const[int],
    vector_width: Const[int],
) -> None:
    """The same for 32-bit integer sums, with no memory order: `counter` is `sum << 32 | arrivals`."""
    start = group_id() * chunk
    aggregate = _group_reduce(problem, start, min(chunk, len(problem.source) - start), chunk, loads, vector_width)
    if local_index() == 0:
        before = atomic.add(counter, 0, u64(u32(aggregate)) << 32 | 1)
        if i32(before) == group_count() - 1:
            _write_result(problem, out, 0, aggregate + type_of(aggregate)(before >> 32), init, epilogue)
            atomic.store(counter, 0, 0)


@kernel
def reduce_by_subgroups(
    problem: Reduction[T],
    out: Writables,
    init: T | None,
    epilogue: Epilogue | None,
    length: int,
    rows: int,
    loads: Const[int],
    vector_width: Const[int],
) -> None:
    """A subgroup for each row."""
    row = global_subgroup_id()
    if row < rows:
        aggregate = reduce_span(problem, row * length, length, lanes.size(), loads, vector_width)
        if lane_in(lanes.size()) == 0:
            _write_result(problem, out, row, aggregate, init, epilogue)


def chunk_coordinates(inner: int, chunks: int) -> tuple[int, int, int]:
    """This thread's position in a grid of the shape (outer, chunks, inner)."""
    rest = global_id() // assume(inner, low=1)
    outer = rest // assume(chunks, low=1)
    return outer, rest - outer * chunks, global_id() - rest * inner


@kernel
def reduce_by_threads(
    problem: Reduction[T],
    out: Writables,
    init: T | None,
    epilogue: Epilogue | None,
    length: int,
    inner: int,
    chunks: int,
    chunk: int,
    loads: Const[int],
    vector_width: Const[int],
    interleaved: bool,
) -> None:
    """A thread for each chunk of a row whose elements lie `inner` apart. Vectors need whole, contiguous rows.

    Interleaved chunks take every `chunks`th element, which coalesces the loads when `inner` is small.
    """
    outer, index, column = chunk_coordinates(inner, chunks)
    start, count, step = index * chunk, min(chunk, length - index * chunk), inner
    if interleaved:
        start, count, step = index, (length - 1 - index) // chunks + 1, inner * chunks
    aggregate = reduce_span(problem, (outer * length + start) * inner + column, count, 1, loads, vector_width, step)
    _write_result(problem, out, global_id(), aggregate, init, epilogue)
