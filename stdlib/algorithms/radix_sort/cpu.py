"""The radix sort for CPUs: a few threads, each with a long chunk, and no barriers or atomics.

The table has a row of BINS counts for each chunk, and after them a word for each chunk that says which digits vary.
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.language import group_count, group_id, local, unroll
from shoal.dsl.types import Const, i32
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.radix_digits import (
    BINS,
    COPY,
    bin_flip,
    copy_span,
    digit_count,
    digit_of,
    ranked,
    task_of,
)


def _own_chunk(n: Any, chunk: Any) -> tuple[Any, Any]:
    start = group_id() * chunk
    return start, start + min(chunk, n - start)


def _task(table: Any, turn: Any, digits: int) -> Any:
    varying = 0
    for other in range(group_count()):
        varying |= table[group_count() * BINS + other]
    return task_of(varying, turn, digits)


@kernel(group_size=1)
def survey_chunks(keys: Any, table: Any, chunk: i32, is_float: Const[bool]) -> None:
    start, stop = _own_chunk(len(keys), chunk)
    first, differences = ranked(keys[0], is_float), keys.dtype(0)
    for i in range(start, stop):
        differences |= ranked(keys[i], is_float) ^ first
    varying = sum(i32(digit_of(differences, 8 * digit) != 0) << digit for digit in unroll(digit_count(keys)))
    table[group_count() * BINS + group_id()] = varying


@kernel(group_size=1)
def count_chunks(keys: Any, table: Any, turn: i32, chunk: i32, is_float: Const[bool]) -> None:
    task = _task(table, turn, digit_count(keys))
    if task < 0:
        return
    start, stop = _own_chunk(len(keys), chunk)
    counts = local(i32, BINS)
    for i in range(start, stop):
        counts[digit_of(ranked(keys[i], is_float), 8 * task)] += 1
    for value in range(BINS):
        table[group_id() * BINS + value] = counts[value]


def _first_places(table: Any, flip: Any) -> Any:
    places, totals = local(i32, BINS), local(i32, BINS)
    for other in range(group_count()):
        for value in range(BINS):
            count = table[other * BINS + value]
            totals[value] += count
            places[value] += count if other < group_id() else 0
    before = 0
    for position in range(BINS):
        places[position ^ flip] += before
        before += totals[position ^ flip]
    return places


@kernel(group_size=1)
def scatter_chunks(
    sources: Any, targets: Any, table: Any, turn: i32, chunk: i32, flips: i32, is_float: Const[bool]
) -> None:
    keys = sources[0]
    task = _task(table, turn, digit_count(keys))
    start, stop = _own_chunk(len(keys), chunk)
    if task == COPY:
        copy_span(sources, targets, start, stop - start)
    if task < 0:
        return
    places = _first_places(table, bin_flip(task, digit_count(keys), flips))
    for i in range(start, stop):
        digit = digit_of(ranked(keys[i], is_float), 8 * task)
        place = places[digit]
        places[digit] = place + 1
        for source, target in zip(sources, targets, strict=True):
            target[place] = source[i]
