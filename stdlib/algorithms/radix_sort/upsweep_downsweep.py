"""A radix pass that needs no subgroups and 16 KiB of shared memory: count each group's span, scan, scatter.

A tile is ranked as tags, each with a key's digit and its place in the tile, by two rounds of four bits. The elements
themselves then move straight from one buffer to the other.
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import local_index
from shoal.dsl.language import atomic, barrier, group_count, group_id, local, shared, unroll
from shoal.dsl.types import Const, i32, u32
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib import group
from shoal.stdlib.collectives.radix_digits import (
    BINS,
    COPY,
    COUNTS,
    VARYING,
    bin_flip,
    copy_span,
    digit_count,
    digit_of,
    ranked,
    steps,
    task_of,
)

# The ranking's table has a row for each of 8 pairs of 4-bit digits, with a word of two 16-bit counts for each thread.
# It is padded so that a thread can sum 8 consecutive words without bank conflicts.
_TABLE = 9 * BINS
_THREAD_SUMS = _TABLE
_RUN_SUMS = _THREAD_SUMS + BINS + 16
_RANKING_WORDS = _RUN_SUMS + 16


def _own_span(n: Any, span: Any) -> tuple[Any, Any]:
    start = group_id() * span
    return start, min(span, n - start)


@kernel(group_size=BINS)
def count_spans(keys: Any, ledger: Any, table: Any, turn: i32, span: i32, is_float: Const[bool]) -> None:
    """`table` gets a row for each bin, with a count for each group."""
    task = task_of(ledger[VARYING], turn, digit_count(keys))
    if task < 0:
        return
    t, bins = local_index(), shared(i32, 4 * BINS)
    start, count = _own_span(len(keys), span)
    for copy in unroll(4):
        bins[copy * BINS + t] = 0
    barrier()
    for i in range(t, count, BINS):
        atomic.add(bins, 4 * digit_of(ranked(keys[start + i], is_float), 8 * task) + t % 4, 1)
    barrier()
    table[t * group_count() + group_id()] = sum(bins[4 * t + copy] for copy in unroll(4))


@kernel(group_size=BINS)
def scan_spans(ledger: Any, table: Any, turn: i32, flips: i32, digits: Const[int]) -> None:
    """One group for each bin turns its counts into places in the output."""
    task = task_of(ledger[VARYING], turn, digits)
    if task < 0:
        return
    spans = len(table) // BINS
    each = (spans + BINS - 1) // BINS
    first = group_id() * spans + min(local_index() * each, spans)
    stop = group_id() * spans + min(local_index() * each + each, spans)
    total = 0
    for i in range(first, stop):
        total += table[i]
    flip, value = bin_flip(task, digits, flips), local_index()
    bin_start = group.reduce(ledger[COUNTS + task * BINS + value] if value ^ flip < group_id() ^ flip else 0)
    place = bin_start + group.exclusive_scan(total)
    for i in range(first, stop):
        count = table[i]
        table[i] = place
        place += count


def _scan_table(words: Any) -> Any:
    """Replaces the table by its exclusive scan, and returns its total."""
    t = local_index()
    counts = [words[9 * t + j] for j in unroll(8)]
    words[_THREAD_SUMS + t + t // 16] = sum(counts)
    barrier()
    if t < 16:
        run = u32(0)
        for j in range(16):
            count = words[_THREAD_SUMS + 17 * t + j]
            words[_THREAD_SUMS + 17 * t + j] = run
            run += count
        words[_RUN_SUMS + t] = run
    barrier()
    before, total = words[_THREAD_SUMS + t + t // 16], u32(0)
    for j in range(16):
        total += words[_RUN_SUMS + j]
        before += words[_RUN_SUMS + j] if j < t // 16 else u32(0)
    for j in unroll(8):
        words[9 * t + j] = before
        before += counts[j]
    barrier()
    return total


def _sort_tags(words: Any, shift: Any, policy: Any) -> None:
    """Sorts the tags in `words` by four bits. A thread has at most 15, so its 16 counts fit in two registers."""
    t, items = local_index(), policy.items
    tags = local(u32, items)
    low, high = u32(0), u32(0)
    for k in steps(items, policy):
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
    slots = local(i32, items)
    for k in steps(items, policy):
        digit = tags[k] >> shift & 15
        pair = words[i32(digit & 7) * (_TABLE // 8) + column]
        slots[k] = i32((pair & 0xFFFF if digit < 8 else lower_half + (pair >> 16)) + (tags[k] >> 24))
    barrier()
    for k in steps(items, policy):
        words[slots[k]] = tags[k] & 0xFFFFFF
    barrier()


@kernel(group_size=BINS)
def scatter_spans(
    sources: Any, targets: Any, ledger: Any, table: Any, turn: i32, span: i32, is_float: Const[bool], policy: Any
) -> None:
    keys, t, size = sources[0], local_index(), BINS * policy.items
    task = task_of(ledger[VARYING], turn, digit_count(keys))
    span_start, span_count = _own_span(len(keys), span)
    if task < 0:
        if task == COPY:
            copy_span(sources, targets, span_start, span_count)
        return
    words, places = shared(u32, max(size, _RANKING_WORDS)), shared(i32, BINS)
    places[t] = table[t * group_count() + group_id()]

    def digit_at(i: Any) -> Any:
        return i32(words[i] >> 16)

    for done in range(0, span_count, size):
        start, count = span_start + done, min(size, span_count - done)
        for k in steps(policy.items, policy):
            i = k * BINS + t
            digit = digit_of(ranked(keys[start + min(i, count - 1)], is_float), 8 * task)
            words[i] = u32((digit if i < count else 255) << 16 | i)
        barrier()
        for shift in range(16, 24, 4):
            _sort_tags(words, shift & 31, policy)
        # The first tag of a bin makes its place relative to the tile, and the last moves it on past the tile.
        for i in range(t, count, BINS):
            if i > 0 and digit_at(i - 1) != digit_at(i):
                places[digit_at(i)] -= i
        barrier()
        for i in range(t, count, BINS):
            place, origin = places[digit_at(i)] + i, start + i32(words[i] & 0xFFFF)
            for source, target in zip(sources, targets, strict=True):
                target[place] = source[origin]
        barrier()
        for i in range(t, count, BINS):
            if i == count - 1 or digit_at(i + 1) != digit_at(i):
                places[digit_at(i)] += i + 1
        barrier()
