"""The two-pass scan: one kernel reduces long spans, and the next scans them. No group waits for another."""

from __future__ import annotations

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import zero_of
from shoal.dsl.types import Const
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.scan.problems import ScanProblem
from shoal.stdlib.algorithms.scan.span_scan import Prefix, scan_span, seeded
from shoal.stdlib.collectives.reduce_scan import lane_in
from shoal.stdlib.collectives.span_reduce import Reduction, global_subgroup_id, reduce_span
from shoal.stdlib.core.element_ops import combine, join
from shoal.stdlib.core.hints import T, U, Writable


@kernel
def reduce_spans(
    problem: Reduction[T],
    aggregates: Writable[T],
    span: int,
    block: Const[int],
    loads: Const[int],
    vector_width: Const[int],
) -> None:
    """A subgroup for each span but the last. Unless `block` is 0, that many items are reduced at a time."""
    index, width = global_subgroup_id(), lanes.size()
    if index < len(aggregates):
        first = index * span
        aggregate = reduce_span(problem, first, min(block, span) if block else span, width, loads, vector_width)
        if block:
            for done in range(block, span, block):
                partial = reduce_span(problem, first + done, min(block, span - done), width, loads, vector_width)
                aggregate = combine(problem.op, aggregate, partial)
        if lane_in(width) == 0:
            aggregates[index] = aggregate


@kernel
def scan_spans(
    problem: ScanProblem[U, T],
    aggregates: Reduction[T],
    span: int,
    block: Const[int],
    loads: Const[int],
    vector_width: Const[int],
) -> None:
    """A subgroup for each span. There are few enough for each to reduce the earlier spans' aggregates itself."""
    index, width = global_subgroup_id(), lanes.size()
    if index <= len(aggregates.source):
        first = index * span
        remaining = len(problem.source) - first
        prefix = seeded(problem, (index > 0, reduce_span(aggregates, 0, index, width, 1, 1)))
        if block:
            inclusive = _scan_in_blocks(problem, first, min(span, remaining), prefix, block, loads, vector_width)
        else:
            inclusive = scan_span(problem, first, min(span, remaining), prefix, vector_width)
        if problem.needs_aggregate and remaining <= span and lane_in(width) == 0:
            problem.finish(inclusive)


def _scan_in_blocks(
    problem: ScanProblem[U, T], first: int, count: int, prefix: Prefix[T], block: int, loads: int, vector_width: int
) -> T:
    """As `scan_span`, but the blocks' aggregates are summed apart from the prefix, so that roundings don't pile up."""
    inclusive: T = zero_of(problem.dtype)
    earlier_blocks = inclusive
    for done in range(0, count, block):
        size = min(block, count - done)
        # This comes first, since a scan in place overwrites the items.
        aggregate = reduce_span(problem, first + done, size, lanes.size(), loads, vector_width)
        exclusive = join(problem.op, prefix[0], prefix[1], earlier_blocks) if done > 0 else prefix[1]
        inclusive = scan_span(problem, first + done, size, (prefix[0] or done > 0, exclusive), vector_width)
        earlier_blocks = join(problem.op, done > 0, earlier_blocks, aggregate)
    return inclusive
