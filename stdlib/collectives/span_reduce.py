"""Reduces a span, a range of consecutive elements, with the `width` threads of a subgroup or group, or with one.

The span is read in batches, each of which has `loads` stripes in flight (see `tile_load`), and then a ragged tail.
"""

from __future__ import annotations

from typing import Generic

from shoal.dsl.builtins import lanes
from shoal.dsl.builtins.lanes import id as subgroup_id
from shoal.dsl.intrinsics import assume, group_threads, zero_of
from shoal.dsl.language import group_id, unroll
from shoal.dsl.types import ValueType
from shoal.stdlib.collectives.reduce_scan import lane_in, subgroup_reduce
from shoal.stdlib.collectives.tile_load import load_vector, striped
from shoal.stdlib.core.element_ops import combine, join, tree_reduce
from shoal.stdlib.core.hints import BinaryOp, T
from shoal.stdlib.core.views import Input

_TAIL_LOADS = 4  # in flight while the tail is read


class Reduction(Generic[T]):
    """A problem descriptor: values of `dtype`, read from `source`, to be combined by `op`."""

    def __init__(self, source: Input, op: BinaryOp[T], dtype: ValueType, commutes: bool) -> None:
        self.source, self.op, self.dtype, self.commutes = source, op, dtype, commutes

    def values(self, first: int, vector_width: int) -> tuple[T, ...]:
        return load_vector(self.source, first, vector_width)

    def over(self, aggregates: Input) -> Reduction[T]:
        """On the host: the reduction of this one's partial aggregates."""
        return Reduction(aggregates, self.op, self.dtype, self.commutes)


def global_subgroup_id() -> int:
    return int(group_id() * (group_threads() // lanes.size()) + subgroup_id())


def reduce_span(
    problem: Reduction[T], first: int, count: int, width: int, loads: int, vector_width: int, step: int = 1
) -> T:
    """The aggregate of `count` elements, in every lane. `first` is a multiple of `vector_width`.

    For a thread that works alone, the elements may lie `step` apart.
    """
    op = problem.op
    if problem.commutes:
        partial = thread_reduce(problem, first, count, lane_in(width), width, loads, vector_width, step)
        return subgroup_reduce(partial, op, min(count, width), width)  # type: ignore[no-any-return]
    # To keep the order, the lanes combine each stripe before any of them goes on to the next.
    lane, batch = lane_in(width), width * loads * vector_width
    aggregate: T = zero_of(problem.dtype)
    batches = assume(count, low=0) // batch
    for b in range(batches):
        vectors = _load_batch(problem, first + b * batch * step, lane, width, loads, vector_width, step)
        stripes = [subgroup_reduce(tree_reduce(op, vector), op, width, width) for vector in vectors]
        aggregate = join(op, b > 0, aggregate, tree_reduce(op, tuple(stripes)))
    for done in range(batches * batch, count, width):
        (value,) = problem.values(first + min(done + lane, count - 1) * step, 1)
        aggregate = join(op, done > 0, aggregate, subgroup_reduce(value, op, min(count - done, width), width))
    return aggregate


def thread_reduce(
    problem: Reduction[T], first: int, count: int, lane: int, width: int, loads: int, vector_width: int, step: int = 1
) -> T:
    """The aggregate of the elements that one thread loads, if `op` commutes. Threads from `count` on load none."""
    batch, op = width * loads * vector_width, problem.op
    # One accumulator for each element of a vector, so that a CPU can keep them in one SIMD register.
    accumulators: tuple[T, ...] = (zero_of(problem.dtype),) * vector_width
    batches = assume(count, low=0) // batch
    for b in range(batches):
        vectors = _load_batch(problem, first + b * batch * step, lane, width, loads, vector_width, step)
        partials = tuple(tree_reduce(op, tuple(vector[k] for vector in vectors)) for k in range(vector_width))
        if b > 0:
            partials = tuple(combine(op, accumulators[k], partials[k]) for k in range(vector_width))
        accumulators = partials
    aggregate = accumulators[0]
    if batches > 0:
        aggregate = tree_reduce(op, accumulators)
    tail = 1 if width == 1 or loads == 1 else _TAIL_LOADS
    for done in range(batches * batch, count, width * tail):
        loaded = [problem.values(first + min(done + k * width + lane, count - 1) * step, 1)[0] for k in range(tail)]
        for k in unroll(tail):
            if k * width + lane < count - done:
                aggregate = join(op, k > 0 or done > 0, aggregate, loaded[k])
    return aggregate


def _load_batch(
    problem: Reduction[T], first: int, lane: int, width: int, loads: int, vector_width: int, step: int
) -> tuple[tuple[T, ...], ...]:
    if width == 1:
        return tuple(problem.values(first + k * vector_width * step, vector_width) for k in range(loads))
    return tuple(problem.values(at, vector_width) for at in striped(first, lane, width, loads, vector_width))
