"""Decoupled look-back: how a tile learns the total of the tiles before it, without relying on their progress.

The first word of `status` hands out tile numbers, and then each tile has a line of `stride` words. Only relaxed atomics
are used, so a total travels in pieces of half a word, whose other half carries its state. A tile that stays silent for
too long is read again by whoever waits for it. That total isn't published: its bits could differ from the owner's, and
pieces would mix.
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import from_scalars, scalars_of, static, type_of, zero_of
from shoal.dsl.language import atomic, bitcast, ctz, unroll
from shoal.dsl.scalars import unsigned
from shoal.dsl.types import ValueType, bool_, leaves, u64, value_type
from shoal.stdlib.collectives.reduce_scan import lane_in, subgroup_reduce
from shoal.stdlib.collectives.span_reduce import fold_span
from shoal.stdlib.core.element_ops import combine, join

OWN_TOTAL, RUNNING_TOTAL = 1, 2  # the states; pieces that disagree `and` to 0, which is silence


def pieces_in(element: ValueType, word: ValueType) -> int:
    return sum(max(1, 2 * scalar.size // word.size) for scalar, _ in leaves(element))


def _storage(dtype: Any, word: Any) -> tuple[Any, int]:
    """The unsigned type that holds a scalar's bits, and its number of pieces."""
    ((scalar, _),) = leaves(value_type(dtype))
    return unsigned(scalar).dtype.type, pieces_in(scalar, value_type(word))


def _publish(status: Any, line: int, total: Any, state: int) -> None:
    word, half = status.dtype, 32 if status.dtype == u64 else 16
    pieces: tuple[int, ...] = ()
    for scalar in scalars_of(total):
        holder, count = static(_storage, type_of(scalar), word)
        bits = holder(scalar) if type_of(scalar) == bool_ else bitcast(scalar, holder)
        pieces = (*pieces, *[word(bits >> half * k) & (1 << half) - 1 for k in range(count)])
    for k in unroll(len(pieces)):
        atomic.store(status, line + k, pieces[k] | word(state) << half)


def _peek(status: Any, line: int, dtype: Any) -> tuple[int, Any]:
    half = 32 if status.dtype == u64 else 16
    words: tuple[int, ...] = ()
    scalars: tuple[Any, ...] = ()
    for zero in scalars_of(zero_of(dtype)):
        holder, count = static(_storage, type_of(zero), status.dtype)
        own = tuple(atomic.load(status, line + len(words) + k) for k in range(count))
        bits = holder(0)
        for k in unroll(count):
            bits |= holder(own[k] & (1 << half) - 1) << half * k
        scalars = (*scalars, bits != 0 if type_of(zero) == bool_ else bitcast(bits, type_of(zero)))
        words = (*words, *own)
    agreed = words[0]
    for word in words[1:]:
        agreed &= word
    return int(agreed >> half), from_scalars(dtype, scalars)


def exchange_totals(job: Any, status: Any, tile: int, tiles: int, own: Any, tiling: Any) -> Any:
    """Run by one subgroup: tells later tiles about this one, and gives the total of the earlier ones."""
    line = (tile + 1) * tiling.stride
    speaks = lane_in(lanes.size()) == 0 and tile < tiles - 1 and not (tiling.stall > 0 and tile % tiling.stall == 0)
    if speaks:
        _publish(status, line, own, OWN_TOTAL if tile > 0 else RUNNING_TOTAL)
    earlier = _look_back(job, status, tile, tiling)
    if speaks and tile > 0:
        _publish(status, line, combine(job.op, earlier, own), RUNNING_TOTAL)
    return earlier


def _look_back(job: Any, status: Any, tile: int, tiling: Any) -> Any:
    width = lanes.size()
    lane, nearest, polls = lane_in(width), tile - 1, 0
    total = zero_of(job.dtype)

    def backwards(later: Any, earlier: Any) -> Any:
        return job.op(earlier, later)

    while nearest >= 0:
        state, value = _peek(status, (max(nearest - lane, 0) + 1) * tiling.stride, job.dtype)
        # Take the own totals up to the first tile that has a running total, or nothing. Tile 0 never has just its own.
        known = min(int(ctz(lanes.ballot(state != OWN_TOTAL))), width)
        is_done = lanes.any((lane == known) & (state == RUNNING_TOTAL))
        known += int(is_done)
        if known == 0 and polls < tiling.polls:
            polls += 1
        else:
            if known > 0:
                value = subgroup_reduce(value, job.op if job.commutes else backwards, known, width)
            else:
                value = _read_again(job, nearest * tiling.size, tiling)
            total = value if nearest == tile - 1 else combine(job.op, value, total)
            nearest, polls = -1 if is_done else nearest - max(known, 1), 0
    return total


def _read_again(job: Any, first: int, tiling: Any) -> Any:
    """A whole tile's total. This is rare, so it is lean rather than quick: its registers come on top of the tile's."""
    width = lanes.size()
    if width == 1:
        return fold_span(job, first, tiling.size, 1, 1, tiling.run)
    total, done = zero_of(job.dtype), 0
    while done < tiling.size:
        (value,) = job.values(first + done + lanes.lane(), 1)
        total = join(job.op, done > 0, total, subgroup_reduce(value, job.op, width, width))
        done = lanes.broadcast(done + width)  # which keeps compilers from unrolling the loop
    return total
