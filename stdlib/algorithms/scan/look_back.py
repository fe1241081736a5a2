"""Decoupled look-back (Merrill and Garland): how a tile learns its exclusive prefix from the earlier tiles' statuses.

A tile publishes its aggregate as soon as it has it, and later its inclusive prefix. There are two departures from the
paper, as portable GPUs promise neither memory order nor forward progress:

- Only relaxed atomics are used, so a value is split over several words, each half value and half state.
- A tile that stays not ready for too long is reduced again by whoever waits for it ("decoupled fallback": Smith, Levien
  and Owens, 2025). That aggregate isn't published: its bits could differ from the owner's, and the words would mix.

The first word of `tile_status` hands out tile numbers. Tile k's status starts at word `(k + 1) * status_stride`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.builtins.lanes import id as subgroup_id
from shoal.dsl.intrinsics import from_scalars, scalars_of, static, type_of, zero_of
from shoal.dsl.language import atomic, barrier, bitcast, ctz, shared, unroll
from shoal.dsl.scalars import unsigned
from shoal.dsl.types import ValueType, bool_, leaves, u64, value_type
from shoal.stdlib.collectives.reduce_scan import lane_in, subgroup_reduce
from shoal.stdlib.collectives.span_reduce import Reduction, reduce_span
from shoal.stdlib.core.element_ops import combine, join
from shoal.stdlib.core.hints import DTypeLike, Number, Readable, T, Writable

# A status's state is the `and` of its words' states. So it is 0, not ready, both at first and while it is half updated.
AGGREGATE, INCLUSIVE_PREFIX = 1, 2


@dataclass(frozen=True, eq=False)
class Tiling:
    """A `ScanPolicy` applied to one problem's types. Kernels read it at compile time."""

    threads: int
    loads: int
    vector_width: int
    size: int  # items in a tile
    status_stride: int  # in words
    max_polls: int
    window: int  # the statuses that a thread reads at once, where there are no subgroups
    staging_bytes: int
    packed_items: int  # if positive, a compaction gathers a tile's results in shared memory, this many in a round
    has_private_vectors: bool  # a thread has whole vectors of the output, or else the ragged end
    reload_vector_width: int  # for a span that is read again: narrower, as that path's registers count for every tile


def decoupled_look_back(
    problem: Reduction[T], tile_status: Writable[int], tile: int, tiles: int, aggregate: T, tiling: Tiling
) -> Readable[T]:
    """The tile's exclusive prefix, in a shared array of one element. The first subgroup finds it, and the rest wait."""
    result: Writable[T] = shared(problem.dtype, 1)
    if subgroup_id() == 0:
        is_publisher = lane_in(lanes.size()) == 0 and tile < tiles - 1
        if is_publisher:
            _publish_status(tile_status, tile, tiling, aggregate, AGGREGATE if tile > 0 else INCLUSIVE_PREFIX)
        exclusive_prefix = _look_back(problem, tile_status, tile, tiling)
        if is_publisher and tile > 0:
            _publish_status(
                tile_status, tile, tiling, combine(problem.op, exclusive_prefix, aggregate), INCLUSIVE_PREFIX
            )
        if lane_in(lanes.size()) == 0:
            result[0] = exclusive_prefix
    barrier()
    return result


def _look_back(problem: Reduction[T], tile_status: Writable[int], tile: int, tiling: Tiling) -> T:
    """Slides a window of one predecessor for each lane back from `tile`, until it meets an inclusive prefix."""
    width = lanes.size()
    lane, predecessor, polls = lane_in(width), tile - 1, 0
    prefix: T = zero_of(problem.dtype)

    def reversed_op(later: T, earlier: T) -> T:  # higher lanes look at earlier tiles
        return problem.op(earlier, later)

    while predecessor >= 0:
        if width == 1:
            usable, is_done, value = _read_window(problem, tile_status, predecessor, tiling)
        else:
            state, value = _read_status(tile_status, max(predecessor - lane, 0), tiling, problem.dtype)
            # The aggregates can be used up to the first tile in another state. Tile 0 is never in the AGGREGATE state.
            usable = min(int(ctz(lanes.ballot(state != AGGREGATE))), width)
            is_done = lanes.any((lane == usable) & (state == INCLUSIVE_PREFIX))
            usable += int(is_done)
        if usable == 0 and polls < tiling.max_polls:
            polls += 1
        else:
            if usable > 0:
                value = subgroup_reduce(value, problem.op if problem.commutes else reversed_op, usable, width)
            else:
                value = _fallback_reduce(problem, predecessor * tiling.size, tiling)
            prefix = value if predecessor == tile - 1 else combine(problem.op, value, prefix)
            predecessor, polls = -1 if is_done else predecessor - max(usable, 1), 0
    return prefix


def _read_window(problem: Reduction[T], tile_status: Writable[int], last: int, tiling: Tiling) -> tuple[int, bool, T]:
    """How many tiles back from `last` a lone thread can use, whether that reaches a prefix, and their value."""
    statuses = [_read_status(tile_status, max(last - k, 0), tiling, problem.dtype) for k in range(tiling.window)]
    state, value = statuses[0]
    usable, is_done = int(state != 0), state == INCLUSIVE_PREFIX
    for k in unroll(1, tiling.window):
        state, earlier = statuses[k]
        if usable == k and not is_done and state != 0:
            usable, is_done, value = k + 1, state == INCLUSIVE_PREFIX, combine(problem.op, earlier, value)
    return usable, is_done, value


def _fallback_reduce(problem: Reduction[T], first: int, tiling: Tiling) -> T:
    """A stalled tile's aggregate. It is rare, so it is lean rather than quick: its registers add to the tile's."""
    width = lanes.size()
    if width == 1:
        return reduce_span(problem, first, tiling.size, 1, 1, tiling.vector_width)
    aggregate: T = zero_of(problem.dtype)
    done = 0
    while done < tiling.size:
        (value,) = problem.values(first + done + lanes.lane(), 1)
        aggregate = join(problem.op, done > 0, aggregate, subgroup_reduce(value, problem.op, width, width))
        done = lanes.broadcast(done + width)  # hides the trip count, or drivers unroll the loop and take more registers
    return aggregate


def status_words(element: ValueType, word: ValueType) -> int:
    """The number of words in a status, each of which holds half a word of the value."""
    return sum(max(1, 2 * scalar.size // word.size) for scalar, _ in leaves(element))


def _encoding(dtype: DTypeLike, word: DTypeLike) -> tuple[Any, int]:
    """The unsigned type that holds a scalar's bits, and the number of status words that it takes."""
    ((scalar, _),) = leaves(value_type(dtype))
    return unsigned(scalar).dtype.type, status_words(scalar, value_type(word))


def _publish_status(tile_status: Writable[int], tile: int, tiling: Tiling, value: object, state: int) -> None:
    at = (tile + 1) * tiling.status_stride
    word, half = tile_status.dtype, 32 if tile_status.dtype == u64 else 16
    halves: tuple[int, ...] = ()
    for scalar in scalars_of(value):
        bits_type, count = static(_encoding, type_of(scalar), word)
        bits = bits_type(scalar) if type_of(scalar) == bool_ else bitcast(scalar, bits_type)
        halves = (*halves, *[word(bits >> half * k) & (1 << half) - 1 for k in range(count)])
    for k in unroll(len(halves)):
        atomic.store(tile_status, at + k, halves[k] | word(state) << half)


def _read_status(tile_status: Writable[int], tile: int, tiling: Tiling, dtype: ValueType) -> tuple[int, Any]:
    """The state and the value that `_publish_status` stored."""
    at, half = (tile + 1) * tiling.status_stride, 32 if tile_status.dtype == u64 else 16
    words: tuple[int, ...] = ()
    scalars: tuple[Number, ...] = ()
    for zero in scalars_of(zero_of(dtype)):
        bits_type, count = static(_encoding, type_of(zero), tile_status.dtype)
        own = tuple(atomic.load(tile_status, at + len(words) + k) for k in range(count))
        bits = bits_type(0)
        for k in unroll(count):
            bits |= bits_type(own[k] & (1 << half) - 1) << half * k
        scalars = (*scalars, bits != 0 if type_of(zero) == bool_ else bitcast(bits, type_of(zero)))
        words = (*words, *own)
    agreed = words[0]
    for word in words[1:]:
        agreed &= word
    return int(agreed >> half), from_scalars(dtype, scalars)
