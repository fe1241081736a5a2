"""How a Onesweep tile learns how many keys of each bin the tiles before it hold.

A tile has one status word for each bin. The top bit is the pass's stamp, which alternates, so the words are zeroed
only once. The other bits are a running total through that tile if below TOTAL_LIMIT, and otherwise TOTAL_LIMIT plus the
tile's own count. Nothing relies on other tiles making progress: one that stays silent is counted again.
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import local_index
from shoal.dsl.language import atomic, ctz, unroll
from shoal.stdlib import subgroup
from shoal.stdlib.collectives.radix_digits import BINS

TOTAL_LIMIT = 2**31 - 2**16


def stamp_of(turn: Any) -> Any:
    return (turn + 1) << 31


def publish_count(board: Any, status: Any, tile: Any, count: Any, stamp: Any) -> None:
    """`status` is the index of this bin's word in the first tile."""
    atomic.store(board, status + tile * BINS, (count if tile == 0 else TOTAL_LIMIT + count) ^ stamp)


def publish_total(board: Any, status: Any, tile: Any, total: Any, stamp: Any) -> None:
    # The padding of the last tile can make the total wrap.
    if 0 <= total < TOTAL_LIMIT:
        atomic.store(board, status + tile * BINS, total ^ stamp)


def _poll(board: Any, status: Any, total: Any, unread: Any, stamp: Any, policy: Any) -> tuple[Any, Any]:
    """Adds up the first `unread` tiles from the last backwards, until there are none left or one stays silent."""
    patience = policy.polls
    while unread > 0 and patience > 0:
        tiles = [max(unread - 1 - k, 0) for k in unroll(policy.window)]
        words = [atomic.load(board, status + tile * BINS) ^ stamp for tile in tiles]
        is_reading, before = True, unread
        for word, tile in zip(words, tiles, strict=True):
            is_reading = is_reading & (word >= 0)
            if policy.stall_every:
                is_reading = is_reading & ((tile + local_index() // 3) % policy.stall_every != 0)
            if is_reading:
                is_reading = word >= TOTAL_LIMIT
                total += word - TOTAL_LIMIT if is_reading else word
                unread = unread - 1 if is_reading else 0
        if unread == before:
            patience -= 1
    return total, unread


def _recount(digit_at: Any, tile: Any, counters: Any, value: Any, policy: Any) -> Any:
    """How many keys of a whole tile have the digit `value`. The subgroup counts them in its own counters."""
    size, width, first = policy.threads * policy.items, subgroup.size(), subgroup.id() * BINS
    for i in range(subgroup.lane(), BINS, width):
        counters[first + i] = 0
    subgroup.barrier()
    # Fewer iterations suit a software driver's budget for loops. On a GPU, this rare path must cost no registers.
    loads = 2 if not policy.unrolled and size % (2 * width) == 0 else 1
    for i in range(subgroup.lane(), size, loads * width):
        for digit in [digit_at(tile * size + i + k * width) for k in unroll(loads)]:
            atomic.add(counters, first + digit, 1)
    subgroup.barrier()
    count = counters[first + value]
    subgroup.barrier()
    return count


def keys_before(
    board: Any, statuses: Any, tile: Any, value: Any, stamp: Any, digit_at: Any, counters: Any, policy: Any
) -> Any:
    """How many keys in earlier tiles have the digit `value`. Every round accounts for at least one more tile."""
    total, unread = 0, tile
    while True:
        total, unread = _poll(board, statuses + value, total, unread, stamp, policy)
        waiting = subgroup.ballot(unread > 0)
        if waiting == 0:
            break
        silent = subgroup.shuffle(unread, ctz(waiting)) - 1
        count = _recount(digit_at, silent, counters, value, policy)
        if unread - 1 == silent:
            total += count
            unread -= 1
    return total
