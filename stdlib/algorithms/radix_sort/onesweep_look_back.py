"""Onesweep's decoupled look-back: how a tile learns how many keys of each bin the tiles before it hold.

`tile_status` has a row of BINS words for the passes' ticket counters, and then a row for each tile, with a word for
each bin. A word's top bit is the epoch, which alternates from pass to pass, so the words are zeroed only once. The
other bits are the inclusive prefix if below PREFIX_LIMIT, and otherwise PREFIX_LIMIT plus the tile's own count, its
aggregate.

Nothing relies on other groups making progress: a tile that stays unready is counted again (decoupled fallback).
"""

from __future__ import annotations

from collections.abc import Callable

from shoal.dsl.language import atomic, ctz, unroll
from shoal.stdlib import subgroup
from shoal.stdlib.algorithms.sort_common.policies import RadixPolicy
from shoal.stdlib.collectives.radix_digits import BINS
from shoal.stdlib.core.hints import Writable

PREFIX_LIMIT = 2**31 - 2**16


def epoch_of(pass_index: int) -> int:
    return (pass_index + 1) << 31


def publish_aggregate(tile_status: Writable[int], status: int, tile: int, count: int, epoch: int) -> None:
    """`status` is the index of this bin's word in the first tile."""
    atomic.store(tile_status, status + tile * BINS, (count if tile == 0 else PREFIX_LIMIT + count) ^ epoch)


def publish_prefix(tile_status: Writable[int], status: int, tile: int, prefix: int, epoch: int) -> None:
    # The padding of the last tile can make the prefix wrap.
    if 0 <= prefix < PREFIX_LIMIT:
        atomic.store(tile_status, status + tile * BINS, prefix ^ epoch)


def read_status(tile_status: Writable[int], status: int, tile: int, epoch: int) -> int:
    """A tile's word for a bin, which is negative if the tile hasn't published it in this pass."""
    return int(atomic.load(tile_status, status + tile * BINS)) ^ epoch


def _poll(
    tile_status: Writable[int], status: int, prefix: int, unread: int, epoch: int, policy: RadixPolicy
) -> tuple[int, int]:
    """Adds the first `unread` tiles to `prefix`, last first, until there are none left or one stays unready."""
    polls_left = policy.polls
    while unread > 0 and polls_left > 0:
        tiles = [max(unread - 1 - k, 0) for k in unroll(policy.window)]
        words = [read_status(tile_status, status, tile, epoch) for tile in tiles]
        is_reading, before = True, unread
        for word in words:
            is_reading = is_reading & (word >= 0)
            if is_reading:
                is_reading = word >= PREFIX_LIMIT
                prefix += word - PREFIX_LIMIT if is_reading else word
                unread = unread - 1 if is_reading else 0
        if unread == before:
            polls_left -= 1
    return prefix, unread


def _recount(
    digit_at: Callable[[int], int], tile: int, counters: Writable[int], digit: int, policy: RadixPolicy
) -> int:
    """The fallback: how many keys of a whole tile have `digit`. The subgroup counts them in its own counters."""
    size, width, first = policy.threads * policy.items, subgroup.size(), subgroup.id() * BINS
    for i in range(subgroup.lane(), BINS, width):
        counters[first + i] = 0
    subgroup.barrier()
    # Fewer iterations suit a software driver's budget for loops. On a GPU, this rare path must cost no registers.
    loads = 2 if not policy.unrolled and size % (2 * width) == 0 else 1
    for i in range(subgroup.lane(), size, loads * width):
        for found in [digit_at(tile * size + i + k * width) for k in unroll(loads)]:
            atomic.add(counters, first + found, 1)
    subgroup.barrier()
    count = counters[first + digit]
    subgroup.barrier()
    return count


def look_back(
    tile_status: Writable[int],
    tile: int,
    digit: int,
    epoch: int,
    digit_at: Callable[[int], int],
    counters: Writable[int],
    policy: RadixPolicy,
) -> int:
    """The exclusive prefix: the keys with `digit` in earlier tiles. Every round accounts for at least one more tile."""
    prefix, unread = 0, tile
    while True:
        prefix, unread = _poll(tile_status, BINS + digit, prefix, unread, epoch, policy)
        waiting = subgroup.ballot(unread > 0)
        if waiting == 0:
            break
        stalled = subgroup.shuffle(unread, ctz(waiting)) - 1
        count = _recount(digit_at, stalled, counters, digit, policy)
        if unread - 1 == stalled:
            prefix += count
            unread -= 1
    return prefix
