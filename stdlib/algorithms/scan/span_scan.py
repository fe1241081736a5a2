"""One subgroup's scan of a span of consecutive items, a stripe at a time: each lane has a vector (see `tile_load`)."""

from __future__ import annotations

from typing import TypeAlias

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import assume, type_of, zero_of
from shoal.dsl.language import popcount, unroll
from shoal.dsl.types import u32
from shoal.stdlib.algorithms.scan.problems import Flagged, ScanProblem, Writer
from shoal.stdlib.collectives.reduce_scan import lane_in
from shoal.stdlib.core.element_ops import combine, join
from shoal.stdlib.core.hints import T, U

Prefix: TypeAlias = tuple[bool, T]  # whether anything came before, and if so its aggregate: `op` may have no identity


def extended(problem: ScanProblem[U, T], prefix: Prefix[T], aggregate: T) -> Prefix[T]:
    return True, join(problem.op, prefix[0], prefix[1], aggregate)


def seeded(problem: ScanProblem[U, T], prefix: Prefix[T]) -> Prefix[T]:
    """The prefix, with the problem's seed in front of it."""
    if problem.seed is None:
        return prefix
    return True, combine(problem.op, problem.seed, prefix[1]) if prefix[0] else problem.seed


def stripe_prefixes(
    problem: ScanProblem[U, T], vector: Flagged[U], prefix: Prefix[T], valid: int, width: int
) -> tuple[Prefix[T], Prefix[T]]:
    """From the prefix of a stripe of `valid` vectors: the prefix of this lane's vector, and that of the next stripe."""
    items, flags = vector
    if problem.counts_flags and len(items) == 1 and width > 1:
        lane = lanes.lane()
        votes = lanes.ballot(flags[0] & (lane < valid))
        rank = type_of(prefix[1])(popcount(votes & ((u32(1) << lane) - u32(1))))
        return extended(problem, prefix, rank), extended(problem, prefix, type_of(prefix[1])(popcount(votes)))
    aggregate = problem.reduce_vector(vector)
    if width == 1:
        return prefix, extended(problem, prefix, aggregate)
    lane = lanes.lane()
    exclusive, inclusive = problem.scan_lanes(aggregate, valid, width)
    own = prefix[1]
    if (lane > 0) & (lane < valid):
        own = join(problem.op, prefix[0], own, exclusive)
    return (prefix[0] or lane > 0, own), extended(problem, prefix, lanes.shuffle(inclusive, valid - 1))


def scan_vector(
    problem: ScanProblem[U, T], first: int, vector: Flagged[U], prefix: Prefix[T], write: Writer[U, T]
) -> Prefix[T]:
    """Scans one lane's vector serially and writes the results. Gives the prefix of what follows it."""
    values, flags = problem.values_of(vector), vector[1]
    prefixes: tuple[T, ...] = (prefix[1], problem.append(prefix[1], values[0], flags[0]) if prefix[0] else values[0])
    for k in unroll(1, len(values)):
        prefixes = (*prefixes, problem.append(prefixes[-1], values[k], flags[k]))
    write(assume(first, low=0, multiple_of=len(values)), vector[0], flags, prefixes)
    return True, prefixes[-1]


def scan_stripe(
    problem: ScanProblem[U, T], first: int, vector: Flagged[U], prefix: Prefix[T], valid: int, write: Writer[U, T]
) -> Prefix[T]:
    """Scans and writes a stripe, where this lane's vector is at `first`. Gives the prefix of the next stripe."""
    if lanes.size() == 1:
        return scan_vector(problem, first, vector, prefix, write)
    own, following = stripe_prefixes(problem, vector, prefix, valid, lanes.size())
    if lanes.lane() < valid:
        scan_vector(problem, first, vector, own, write)
    return following


def scan_span(
    problem: ScanProblem[U, T], first: int, count: int, prefix: Prefix[T], vector_width: int, staging_bytes: int = 0
) -> T:
    """Loads, scans and writes `count` items. Gives the inclusive prefix of the last."""
    width = lanes.size()
    lane, stripe = lane_in(width), width * vector_width
    has_prefix, running = prefix
    stripes = assume(count, low=0) // stripe if vector_width > 1 else 0
    if vector_width > 1:
        write = problem.stripe_writer(vector_width, staging_bytes)
        for k in range(stripes):
            at = first + k * stripe + lane * vector_width
            vector = problem.load(at, vector_width)
            running = scan_stripe(problem, at, vector, (has_prefix or k > 0, running), width, write)[1]
    for done in range(stripes * stripe, count, width):
        at, valid = first + done + lane, min(count - done, width)
        single = problem.load(at, 1) if width == 1 or lane < valid else ((zero_of(problem.item_type),), (False,))
        running = scan_stripe(problem, at, single, (has_prefix or done > 0, running), valid, problem.write)[1]
    return running
