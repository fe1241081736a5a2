"""Merge path (Odeh, Green and others): where a stable merge of two sorted runs stands after some outputs.

Callers say which element goes first through `overtakes(j, i)` or `overtakes(b, a, j, i)`: whether element `j` of the
second run has to come before element `i` of the first. Whatever it answers, every index stays within its run.
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import group_threads, local_index, type_of
from shoal.dsl.language import shared, unroll
from shoal.dsl.types import i32
from shoal.stdlib.collectives.tile_policy import item_range


def first_failing(low: Any, high: Any, holds: Any) -> Any:
    """The first index in [low, high) at which `holds` is false, or `high`. It has to be true for a prefix."""
    while low < high:
        middle = low + ((high - low) >> 1)
        if holds(middle):
            low = middle + 1
        else:
            high = middle
    return low


def split(a_start: Any, a_stop: Any, b_start: Any, b_stop: Any, outputs: Any, overtakes: Any) -> tuple[Any, Any]:
    """The next index in each run, once the merge has made `outputs` outputs."""
    low, high = max(outputs - (b_stop - b_start), 0), min(outputs, a_stop - a_start)
    taken = first_failing(low, high, lambda i: not overtakes(b_start + (outputs - 1 - i), a_start + i))
    return a_start + taken, b_start + (outputs - taken)


def split_far(
    a_start: Any, a_stop: Any, b_start: Any, b_stop: Any, outputs: Any, step: int, overtakes: Any
) -> tuple[Any, Any]:
    """`split`, for outputs at multiples of `step`. Searching those first makes all threads read the same few lines."""

    def holds(i: Any) -> Any:
        return not overtakes(b_start + (outputs - 1 - i), a_start + i)

    low, high = max(outputs - (b_stop - b_start), 0), min(outputs, a_stop - a_start)
    first, last = (low - 1) // step + 1, (high - 1) // step + 1
    coarse = first_failing(first, last, lambda k: holds(k * step))
    taken = first_failing(
        (coarse - 1) * step + 1 if coarse > first else low, coarse * step if coarse < last else high, holds
    )
    return a_start + taken, b_start + (outputs - taken)


def staging_for(element: Any, policy: Any) -> Any:
    """Shared memory for a tile. `merge_items` reads past its runs, so a margin is filled with real elements."""
    size = group_threads() * policy.items
    staged = shared(type_of(element), size + policy.items + 1)
    for first in unroll(size, len(staged), group_threads()):
        if first + local_index() < len(staged):
            staged[first + local_index()] = element
    return staged


def merge_items(
    staged: Any, start: Any, middle: Any, stop: Any, outputs: Any, overtakes: Any, emit: Any, policy: Any
) -> None:
    """Calls `emit(k, element, index)` for a thread's share of the merge of two adjacent runs in `staged`.

    Everything in `staged` is real data, so it is compared without a branch even where a run has ended.
    """
    i, j = split(start, middle, middle, stop, outputs, lambda j, i: overtakes(staged[j], staged[i], j, i))
    a, b = staged[i], staged[j]
    for k in item_range(policy.items, policy):
        takes_b = (j < stop) & ((i >= middle) | overtakes(b, a, j, i))
        emit(k, b if takes_b else a, j if takes_b else i)
        if takes_b:
            j += 1
            b = staged[j]
        else:
            i += 1
            a = staged[i]


def merge_serially(i: Any, a_stop: Any, j: Any, b_stop: Any, place: Any, overtakes: Any, emit: Any) -> None:
    """Calls `emit(place, is_from_b, index)` for each output."""
    while i < a_stop and j < b_stop:
        takes_b = overtakes(j, i)
        emit(place, takes_b, j if takes_b else i)
        i, j, place = i + i32(not takes_b), j + i32(takes_b), place + 1
    for k in range(a_stop - i):
        emit(place + k, False, i + k)
    for k in range(b_stop - j):
        emit(place + k, True, j + k)
