"""The classic radix pass (Merrill and Grimshaw): upsweep, scan, downsweep. It needs no subgroups, and 16 KiB.

Each group has a span of several tiles. A tile is ranked as tags, each with a key's digit and its position in the tile,
by two rounds of four bits. The elements themselves then move straight from one buffer to the other.
"""

from __future__ import annotations

from shoal.dsl.intrinsics import local_index
from shoal.dsl.language import atomic, barrier, group_count, group_id, local, shared, unroll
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
_SCATTER_LOADS = 5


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


def _sort_tags(words: Writable[int], shift: int, policy: RadixPolicy) -> None:
    """Sorts the tags in `words` by four bits. A thread has at most 15, so its 16 counts fit in two registers."""
    t, items = local_index(), policy.items
    tags = local(u32, items)
    low, high = u32(0), u32(0)
    for k in item_range(items, policy):
        tag = words[t * items + k]
        digit = tag >> shift & 15
        field = 4 * (digit & 7)
        tags[k] = tag | ((low if digit < 8 else high) >> field & 15) << 24
        low += u32(digit < 8) << field
        high += u32(digit >= 8) << field
    barrier()
    column = t + t // 8
    for row in unroll(8):
        words[row * (_TABLE // 8) + column] = low >> 4 * row & 15 | (high >> 4 * row & 15) << 16
    barrier()
    lower_half = _scan_table(words) & 0xFFFF
    ranks = local(i32, items)
    for k in item_range(items, policy):
        digit = tags[k] >> shift & 15
        pair = words[i32(digit & 7) * (_TABLE // 8) + column]
        ranks[k] = i32((pair & 0xFFFF if digit < 8 else lower_half + (pair >> 16)) + (tags[k] >> 24))
    barrier()
    for k in item_range(items, policy):
        words[ranks[k]] = tags[k] & 0xFFFFFF
    barrier()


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

    def digit_at(i: int) -> int:
        return i32(words[i] >> 16)

    for done in range(0, span_count, size):
        start, count = span_start + done, min(size, span_count - done)
        for k in item_range(policy.items, policy):
            i = k * BINS + t
            digit = digit_of(twiddled(keys[start + min(i, count - 1)], is_float), 8 * digit_index)
            words[i] = u32((digit if i < count else 255) << 16 | i)
        barrier()
        for shift in range(16, 24, 4):
            _sort_tags(words, shift & 31, policy)
        # The first tag of a bin makes its place relative to the tile, and the last moves it on past the tile.
        # Only an array's last tile is padded, so the padding may count as keys here.
        for k in item_range(policy.items, policy):
            i = k * BINS + t
            if i > 0 and digit_at(i - 1) != digit_at(i):
                offsets[digit_at(i)] -= i
        barrier()
        for first in range(t, count, _SCATTER_LOADS * BINS):
            own = [min(first + k * BINS, count - 1) for k in range(_SCATTER_LOADS)]
            for source, target in zip(sources, targets, strict=True):
                loaded = [source[start + i32(words[i] & 0xFFFF)] for i in own]
                for k in unroll(_SCATTER_LOADS):
                    if first + k * BINS < count:
                        target[offsets[digit_at(own[k])] + own[k]] = loaded[k]
        barrier()
        for k in item_range(policy.items, policy):
            i = k * BINS + t
            if i == size - 1 or digit_at(i + 1) != digit_at(i):
                offsets[digit_at(i)] += i + 1
        barrier()
