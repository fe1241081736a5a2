"""The radix sort for CPUs: a few threads, each with a long chunk, and no barriers or atomics.

The table has a row of BINS counts for each chunk, and after them a word for each chunk that says which digits vary.
"""

from __future__ import annotations

from shoal.dsl.language import group_count, group_id, local, unroll
from shoal.dsl.types import Const, i32
from shoal.runtime.jit.kernels import kernel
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
from shoal.stdlib.core.hints import Readable, Writable


def _own_chunk(n: int, chunk: int) -> tuple[int, int]:
    start = group_id() * chunk
    return start, start + min(chunk, n - start)


def _digit_index(table: Writable[int], pass_index: int, digits: int) -> int:
    varying = 0
    for other in range(group_count()):
        varying |= table[group_count() * BINS + other]
    return digit_index_of_pass(varying, pass_index, digits)


@kernel(group_size=1)
def find_varying_digits(keys: Readable[int], table: Writable[int], chunk: i32, is_float: Const[bool]) -> None:
    """Notes which digits of this chunk's keys differ from those of the very first key."""
    start, stop = _own_chunk(len(keys), chunk)
    first, differences = twiddled(keys[0], is_float), keys.dtype(0)
    for i in range(start, stop):
        differences |= twiddled(keys[i], is_float) ^ first
    varying = sum(i32(digit_of(differences, 8 * d) != 0) << d for d in unroll(digit_count(keys)))
    table[group_count() * BINS + group_id()] = varying


@kernel(group_size=1)
def count_chunks(keys: Readable[int], table: Writable[int], pass_index: i32, chunk: i32, is_float: Const[bool]) -> None:
    digit_index = _digit_index(table, pass_index, digit_count(keys))
    if digit_index < 0:
        return
    start, stop = _own_chunk(len(keys), chunk)
    counts = local(i32, BINS)
    for i in range(start, stop):
        counts[digit_of(twiddled(keys[i], is_float), 8 * digit_index)] += 1
    for digit in range(BINS):
        table[group_id() * BINS + digit] = counts[digit]


def _bin_offsets(table: Writable[int], bin_mask: int) -> Writable[int]:
    """Where in the output this chunk's first key of each bin goes."""
    offsets: Writable[int] = local(i32, BINS)
    totals = local(i32, BINS)
    for other in range(group_count()):
        for digit in range(BINS):
            count = table[other * BINS + digit]
            totals[digit] += count
            offsets[digit] += count if other < group_id() else 0
    before = 0
    for position in range(BINS):
        offsets[position ^ bin_mask] += before
        before += totals[position ^ bin_mask]
    return offsets


@kernel(group_size=1)
def scatter_chunks(
    sources: Columns,
    targets: Columns,
    table: Writable[int],
    pass_index: i32,
    chunk: i32,
    bin_masks: i32,
    is_float: Const[bool],
) -> None:
    keys = sources[0]
    digit_index = _digit_index(table, pass_index, digit_count(keys))
    start, stop = _own_chunk(len(keys), chunk)
    if digit_index == COPY:
        copy_span(sources, targets, start, stop - start)
    if digit_index < 0:
        return
    offsets = _bin_offsets(table, bin_mask_of(digit_index, digit_count(keys), bin_masks))
    for i in range(start, stop):
        digit = digit_of(twiddled(keys[i], is_float), 8 * digit_index)
        place = offsets[digit]
        offsets[digit] = place + 1
        for source, target in zip(sources, targets, strict=True):
            target[place] = source[i]
