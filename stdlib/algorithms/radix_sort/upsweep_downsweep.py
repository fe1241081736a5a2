"""The classic radix pass (Merrill and Grimshaw): upsweep, scan, downsweep. It needs no subgroups, and 16 KiB.

Each group has a span of several tiles. A tile is sorted in shared memory, as words, by two rounds of four bits. A word
is a key, if that fits and nothing goes with it. Otherwise it is a *tag*: a key's digit, and its position in the tile.
"""

from __future__ import annotations

from collections.abc import Callable

from shoal.dsl.intrinsics import local_index
from shoal.dsl.language import atomic, barrier, ctz, group_count, group_id, local, opaque, shared, unroll
from shoal.dsl.types import Const, i32, u32
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib import group
from shoal.stdlib.algorithms.radix_sort.digit_histogram import COUNTS, VARYING
from shoal.stdlib.algorithms.sort_common.policies import RadixPolicy
from shoal.stdlib.collectives.radix_digits import (
    BINS,
    COPY,
    Columns,
    bin_mask_of,
    copy_span,
    digit_count,
    digit_index_of_pass,
    digit_of,
    twiddled,
)
from shoal.stdlib.collectives.tile_policy import item_range
from shoal.stdlib.core.hints import Readable, Writable

# The ranking's table has a row for each of 8 pairs of 4-bit digits, with a word of two 16-bit counts for each thread.
# It is padded so that a thread can sum 8 consecutive words without bank conflicts.
_TABLE = 9 * BINS
_THREAD_SUMS = _TABLE
_RAKING_SUMS = _THREAD_SUMS + BINS + 16
_RANKING_WORDS = _RAKING_SUMS + 16

_UPSWEEP_LOADS = 6  # in flight in each thread
_PADDING = 0xFFFFFFFF  # sorts last, as a key or as a tag. Only an array's last tile has any, so it may count as keys.


def _own_span(n: int, span: int) -> tuple[int, int]:
    start = group_id() * span
    return start, min(span, n - start)


@kernel(group_size=BINS)
def upsweep(
    keys: Readable[int],
    histogram: Readable[int],
    table: Writable[int],
    pass_index: i32,
    span: i32,
    is_float: Const[bool],
) -> None:
    """Counts the digits of each span. `table` gets a row for each bin, with a count for each group."""
    digit_index = digit_index_of_pass(histogram[VARYING], pass_index, digit_count(keys))
    if digit_index < 0:
        return
    t, bins = local_index(), shared(i32, 4 * BINS)
    start, count = _own_span(len(keys), span)
    for copy in unroll(4):
        bins[copy * BINS + t] = 0
    barrier()
    for first in range(t, count, _UPSWEEP_LOADS * BINS):
        loaded = [keys[start + min(first + k * BINS, count - 1)] for k in range(_UPSWEEP_LOADS)]
        for k, key in enumerate(loaded):
            if first + k * BINS < count:
                atomic.add(bins, 4 * digit_of(twiddled(key, is_float), 8 * digit_index) + t % 4, 1)
    barrier()
    table[t * group_count() + group_id()] = sum(bins[4 * t + copy] for copy in unroll(4))


@kernel(group_size=BINS)
def scan_counts(
    histogram: Readable[int], table: Writable[int], pass_index: i32, bin_masks: i32, digits: Const[int]
) -> None:
    """One group for each bin turns its row of counts into offsets in the output."""
    digit_index = digit_index_of_pass(histogram[VARYING], pass_index, digits)
    if digit_index < 0:
        return
    spans = len(table) // BINS
    per_thread = (spans + BINS - 1) // BINS
    first = group_id() * spans + min(local_index() * per_thread, spans)
    stop = group_id() * spans + min(local_index() * per_thread + per_thread, spans)
    total = 0
    for i in range(first, stop):
        total += table[i]
    bin_mask, digit = bin_mask_of(digit_index, digits, bin_masks), local_index()
    bin_start = group.reduce(
        histogram[COUNTS + digit_index * BINS + digit] if digit ^ bin_mask < group_id() ^ bin_mask else 0
    )
    place = bin_start + group.exclusive_scan(total)
    for i in range(first, stop):
        count = table[i]
        table[i] = place
        place += count


def _scan_table(words: Writable[int]) -> int:
    """Replaces the ranking's table by its exclusive scan, with 16 raking threads, and returns its total."""
    t = local_index()
    counts = [words[9 * t + j] for j in unroll(8)]
    words[_THREAD_SUMS + t + t // 16] = sum(counts)
    barrier()
    if t < 16:
        raked = u32(0)
        for j, count in enumerate([words[_THREAD_SUMS + 17 * t + j] for j in unroll(16)]):
            words[_THREAD_SUMS + 17 * t + j] = raked
            raked += count
        words[_RAKING_SUMS + t] = raked
    barrier()
    before, total = words[_THREAD_SUMS + t + t // 16], u32(0)
    for j in range(16):
        total += words[_RAKING_SUMS + j]
        before += words[_RAKING_SUMS + j] if j < t // 16 else u32(0)
    for j in unroll(8):
        words[9 * t + j] = before
        before += counts[j]
    barrier()
    return total


def _sort_words(words: Writable[int], digit_in: Callable[[int], int], shift: int, policy: RadixPolicy) -> None:
    """Sorts a tile by four bits of its digits. A thread has at most 15 words, so its 16 counts fit in two registers."""
    t, items = local_index(), policy.items
    held, ranks = local(u32, items), local(u32, items)
    low, high = u32(0), u32(0)
    for k in item_range(items, policy):
        held[k] = words[t * items + k]
        nibble = u32(digit_in(held[k])) >> shift & 15
        field = 4 * (nibble & 7)
        ranks[k] = ((low if nibble < 8 else high) >> field & 15) << 4 | nibble  # among this thread's, so far
        low += u32(nibble < 8) << field
        high += u32(nibble >= 8) << field
    barrier()
    column = t + t // 8
    for row in unroll(8):
        words[row * (_TABLE // 8) + column] = low >> 4 * row & 15 | (high >> 4 * row & 15) << 16
    barrier()
    lower_half = _scan_table(words) & 0xFFFF
    for k in item_range(items, policy):
        pair = words[i32(ranks[k] & 7) * (_TABLE // 8) + column]
        ranks[k] = (pair & 0xFFFF if ranks[k] & 8 == 0 else lower_half + (pair >> 16)) + (ranks[k] >> 4)
    barrier()
    for k in item_range(items, policy):
        words[i32(ranks[k])] = held[k]
    barrier()


def _head_flags(words: Readable[int], digit_in: Callable[[int], int], policy: RadixPolicy) -> int:
    """A bit for each of this thread's consecutive words whose digit differs from that of the word before."""
    first, flags = local_index() * policy.items, 0
    previous = digit_in(words[max(first - 1, 0)])
    for k in item_range(policy.items, policy):
        digit = digit_in(words[first + k])
        flags |= i32(digit != previous) << k
        previous = digit
    return flags


def _for_each_head(flags: int, visit: Callable[[int], None], policy: RadixPolicy) -> None:
    """Calls `visit` with the position of each flagged word. A tile has about one for each thread."""
    while flags != 0:
        visit(local_index() * policy.items + ctz(flags))
        flags &= flags - 1


@kernel(group_size=BINS)
def downsweep(
    sources: Columns,
    targets: Columns,
    histogram: Readable[int],
    table: Writable[int],
    pass_index: i32,
    span: i32,
    is_float: Const[bool],
    policy: RadixPolicy,
) -> None:
    """Ranks each tile of a span, and scatters it to the offsets that `scan_counts` left in `table`."""
    keys, t, size = sources[0], local_index(), BINS * policy.items
    digit_index = digit_index_of_pass(histogram[VARYING], pass_index, digit_count(keys))
    span_start, span_count = _own_span(len(keys), span)
    if digit_index < 0:
        if digit_index == COPY:
            copy_span(sources, targets, span_start, span_count)
        return
    words, offsets = shared(u32, max(size, _RANKING_WORDS)), shared(i32, BINS)
    offsets[t] = table[t * group_count() + group_id()]
    are_tags = len(sources) > 1 or digit_count(keys) > 4
    loaded = local(keys.dtype, policy.items)

    def load_tile(done: int) -> None:
        for k in item_range(policy.items, policy):
            loaded[k] = keys[span_start + min(done + k * BINS + t, span_count - 1)]

    def digit_of_key(key: int) -> int:
        return digit_of(twiddled(keys.dtype(key), is_float), 8 * digit_index)

    def digit_in(word: int) -> int:
        return i32(word >> 24) if are_tags else digit_of_key(word)

    def open_bin(i: int) -> None:
        """Makes the offset of the bin that starts here relative to the tile."""
        offsets[digit_in(words[i])] -= i

    def close_bin(i: int) -> None:
        """Moves the offset of the bin that ends before here on past the tile."""
        offsets[digit_in(words[i - 1])] += i

    load_tile(0)
    for done in range(0, span_count, size):
        count = min(size, span_count - done)
        for k in item_range(policy.items, policy):
            i = k * BINS + t
            word = u32(digit_of_key(loaded[k])) << 24 | u32(i) if are_tags else u32(loaded[k])
            words[i] = word if i < count else u32(_PADDING)
        barrier()
        for shift in range(0, 8, 4):
            _sort_words(words, digit_in, shift & 31, policy)
        load_tile(done + size)  # the next is in flight while this one is scattered
        heads = _head_flags(words, digit_in, policy)
        _for_each_head(heads, open_bin, policy)
        barrier()
        ranked, places = local(u32, policy.items), local(i32, policy.items)
        left = opaque(count - t)  # or drivers keep each item's comparison from above in a register
        for k in item_range(policy.items, policy):
            ranked[k] = words[k * BINS + t]
            places[k] = offsets[digit_in(ranked[k])] + k * BINS + t
            if not are_tags and k * BINS < left:
                targets[0][places[k]] = keys.dtype(ranked[k])
        barrier()
        tile_end = i32(t == BINS - 1) << policy.items  # a head just past the tile, which closes its last bin
        _for_each_head(heads | tile_end, close_bin, policy)
        barrier()
        if are_tags:
            for source, target in zip(sources, targets, strict=True):
                _move_column(source, target, span_start + done, count, ranked, places, words, policy)


def _move_column(
    source: Readable[int],
    target: Writable[int],
    start: int,
    count: int,
    tags: Readable[int],
    places: Readable[int],
    staged: Writable[int],
    policy: RadixPolicy,
) -> None:
    """Moves a tile's elements to their places. If they fit in words they are staged, so that the loads coalesce."""
    t, is_staged = local_index(), digit_count(source) <= 4
    if is_staged:
        for k in item_range(policy.items, policy):
            staged[k * BINS + t] = u32(source[start + min(k * BINS + t, count - 1)])
        barrier()
    for k in item_range(policy.items, policy):
        if k * BINS + t < count:
            position = i32(tags[k] & 0xFFFF)
            target[places[k]] = source.dtype(staged[position]) if is_staged else source[start + position]
    if is_staged:
        barrier()
