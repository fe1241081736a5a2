"""Merge path (Odeh, Green and others): where a stable merge of two sorted runs stands after some outputs.

Callers say which element goes first through `b_precedes(j, i)` or `b_precedes(b, a, j, i)`: whether element `j` of the
second run has to come before element `i` of the first. Whatever it answers, every index stays within its run.
"""

from __future__ import annotations

from collections.abc import Callable

from shoal.dsl.intrinsics import group_threads, local_index, type_of
from shoal.dsl.language import shared, unroll
from shoal.dsl.types import i32
from shoal.stdlib.collectives.tile_policy import TilePolicy, item_range
from shoal.stdlib.core.hints import Readable, T, Writable


def partition_point(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """Binary search: the first index in [low, high) at which `holds` is false, or `high`. It is true for a prefix."""
    while low < high:
        middle = low + ((high - low) >> 1)
        if holds(middle):
            low = middle + 1
        else:
            high = middle
    return low


def merge_path_search(
    a_start: int, a_stop: int, b_start: int, b_stop: int, outputs: int, b_precedes: Callable[[int, int], bool]
) -> tuple[int, int]:
    """Where the merge path crosses a diagonal: the next index in each run, once `outputs` elements are merged."""
    low, high = max(outputs - (b_stop - b_start), 0), min(outputs, a_stop - a_start)
    taken = partition_point(low, high, lambda i: not b_precedes(b_start + (outputs - 1 - i), a_start + i))
    return a_start + taken, b_start + (outputs - taken)


def coarse_merge_path_search(
    a_start: int,
    a_stop: int,
    b_start: int,
    b_stop: int,
    outputs: int,
    step: int,
    b_precedes: Callable[[int, int], bool],
) -> tuple[int, int]:
    """`merge_path_search` in global memory, for diagonals at multiples of `step`.

    It searches the multiples of `step` first, so that all threads read the same few cache lines.
    """

    def holds(i: int) -> bool:
        return not b_precedes(b_start + (outputs - 1 - i), a_start + i)

    low, high = max(outputs - (b_stop - b_start), 0), min(outputs, a_stop - a_start)
    first, last = (low - 1) // step + 1, (high - 1) // step + 1
    coarse = partition_point(first, last, lambda k: holds(k * step))
    taken = partition_point(
        (coarse - 1) * step + 1 if coarse > first else low, coarse * step if coarse < last else high, holds
    )
    return a_start + taken, b_start + (outputs - taken)


def shared_tile(element: T, policy: TilePolicy) -> Writable[T]:
    """Shared memory for a tile. `merge_items` reads past its runs, so a margin is filled with real elements."""
    size = group_threads() * policy.items
    staged: Writable[T] = shared(type_of(element), size + policy.items + 1)
    for first in unroll(size, len(staged), group_threads()):
        if first + local_index() < len(staged):
            staged[first + local_index()] = element
    return staged


def merge_items(
    staged: Readable[T],
    start: int,
    middle: int,
    stop: int,
    outputs: int,
    b_precedes: Callable[[T, T, int, int], bool],
    emit: Callable[[int, T, int], None],
    policy: TilePolicy,
) -> None:
    """Calls `emit(k, element, index)` for a thread's share of the merge of two adjacent runs in `staged`.

    Everything in `staged` is real data, so it is compared without a branch even where a run has ended.
    """
    i, j = merge_path_search(start, middle, middle, stop, outputs, lambda j, i: b_precedes(staged[j], staged[i], j, i))
    a, b = staged[i], staged[j]
    for k in item_range(policy.items, policy):
        takes_b = (j < stop) & ((i >= middle) | b_precedes(b, a, j, i))
        emit(k, b if takes_b else a, j if takes_b else i)
        if takes_b:
            j += 1
            b = staged[j]
        else:
            i += 1
            a = staged[i]


def merge_serially(
    i: int,
    a_stop: int,
    j: int,
    b_stop: int,
    place: int,
    b_precedes: Callable[[int, int], bool],
    emit: Callable[[int, bool, int], None],
) -> None:
    """A sequential merge, which calls `emit(place, is_from_b, index)` for each output."""
    while i < a_stop and j < b_stop:
        takes_b = b_precedes(j, i)
        emit(place, takes_b, j if takes_b else i)
        i, j, place = i + i32(not takes_b), j + i32(takes_b), place + 1
    for k in range(a_stop - i):
        emit(place + k, False, i + k)
    for k in range(b_stop - j):
        emit(place + k, True, j + k)
