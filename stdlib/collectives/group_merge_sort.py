"""A stable merge sort of the elements that one group holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.intrinsics import group_threads, local_index, static, type_of
from shoal.dsl.language import barrier, group_id, local, shared
from shoal.dsl.types import i32, u32
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.merge_path import merge_items, merge_serially, staging_for
from shoal.stdlib.collectives.merge_segments import locate_tile
from shoal.stdlib.collectives.tile_policy import item_range
from shoal.stdlib.core.element_ops import put
from shoal.stdlib.core.ordering import is_before, key_of, require_ordered


@dataclass(frozen=True)
class _OneItem:
    items: int = 1
    unrolled: bool = True


_ONE_ITEM = _OneItem()


def _pad_with_greatest(held: Any, count: Any, precedes: Any, policy: Any) -> None:
    """A stable sort leaves this padding at the end."""
    greatest = held[0]
    for k in item_range(policy.items, policy):
        if k >= count:
            held[k] = greatest
        elif precedes(greatest, held[k]):
            greatest = held[k]


def _sort_items(held: Any, tags: Any, joined: Any, precedes: Any, policy: Any) -> None:
    """Odd-even transposition. Bit k of `joined`, if there is one, says whether items k and k + 1 may swap."""
    for turn in item_range(policy.items, policy):
        for pair in item_range(policy.items // 2, policy):
            k = 2 * pair + turn % 2
            if k + 1 < policy.items:
                a, b = held[k], held[k + 1]
                swaps = precedes(b, a) if joined is None else (joined >> k & 1 != 0) & precedes(b, a)
                held[k], held[k + 1] = (b, a) if swaps else (a, b)
                if tags is not None:
                    tags[k], tags[k + 1] = (tags[k + 1], tags[k]) if swaps else (tags[k], tags[k + 1])


def _merge_threads(
    held: Any, tags: Any, staged: Any, staged_tags: Any, count: Any, bounds: Any, precedes: Any, policy: Any
) -> None:
    """Merges the threads' sorted items, and leaves the result in `staged` and `staged_tags` too.

    Of two runs, only the segment that straddles their boundary has to be merged. `bounds`, if there are segments, has
    the start and stop of that of each thread's first item.
    """
    t, items = local_index(), policy.items

    def stage() -> None:
        barrier()
        for k in item_range(items, policy):
            staged[t * items + k] = held[k]
            if tags is not None:
                staged_tags[t * items + k] = tags[k]
        barrier()

    def emit(k: Any, element: Any, index: Any) -> None:
        held[k] = element
        if tags is not None:
            tags[k] = staged_tags[min(index, count - 1)]

    for level in range(static(int.bit_length, group_threads() - 1)):
        stage()
        run = 1 << (level & 31)
        first = t & -2 * run
        start, middle, stop = first * items, (first + run) * items, min((first + 2 * run) * items, count)
        if middle < count:
            low, high = (start, stop) if bounds is None else bounds[first + run]

            def overtakes(b: Any, a: Any, j: Any, i: Any) -> Any:
                return precedes(b, a) if bounds is None else (i >= low) & (j < high) & precedes(b, a)  # noqa: B023

            if low < middle and low < (t + 1) * items and t * items < min(high, stop):
                merge_items(staged, start, middle, stop, t * items - start, overtakes, emit, policy)
    stage()


def group_sort(value: Any, key: Any = None, less: Any = None, descending: bool = False) -> Any:
    """Sorts the group's values stably, and gives thread `t` the one that comes `t`-th."""
    if less is None:
        static(require_ordered, type_of(key_of(value, key)), "group.sort")
    held, staged = local(type_of(value), 1), staging_for(value, _ONE_ITEM)
    held[0] = value

    def precedes(a: Any, b: Any) -> Any:
        return is_before(key_of(a, key), key_of(b, key), less, descending)

    _merge_threads(held, None, staged, None, group_threads(), None, precedes, _ONE_ITEM)
    return held[0]


def _own_segments(segments: Any, start: Any, count: Any, bounds: Any, items: int) -> Any:
    """Which of a thread's neighbouring items are in one segment."""
    first = local_index() * items
    joined = (u32(1) << max(min(count - first, items) - 1, 0)) - 1
    if first < count:
        cursor = segments.find(start + first)
        bounds[local_index()] = (cursor[1] - start, cursor[2] - start)
        for k in range(1, min(count - first, items)):
            if start + first + k >= cursor[2]:
                joined &= ~(u32(1) << k - 1)
                cursor = segments.following(cursor)
    return joined


@kernel
def sort_tiles(
    keys: Any, values: Any, keys_out: Any, values_out: Any, segments: Any, block: i32, order: Any, policy: Any
) -> None:
    """`values` and `segments` may be None. The outputs can't be the inputs."""
    threads, items, t = policy.threads, policy.items, local_index()
    size = threads * items
    start, _, block_stop = locate_tile(group_id(), len(keys), block, size)
    count = min(block_stop - start, size)
    held = local(keys.dtype, items)
    tags = None if values is None else local(i32, items)
    staged_tags = None if values is None else shared(i32, size)
    bounds = None if segments is None else shared((i32, i32), threads)

    for k in item_range(items, policy):
        held[k] = keys[start + min(k * threads + t, count - 1)]
    staged = staging_for(held[0], policy)
    for k in item_range(items, policy):
        staged[k * threads + t] = held[k]
    joined = None if segments is None else _own_segments(segments, start, count, bounds, items)
    barrier()
    for k in item_range(items, policy):
        held[k] = staged[t * items + k]
        if tags is not None:
            tags[k] = min(t * items + k, count - 1)
    if segments is None and count < size:
        _pad_with_greatest(held, count - t * items, order.precedes, policy)
    _sort_items(held, tags, joined, order.precedes, policy)
    _merge_threads(held, tags, staged, staged_tags, count, bounds, order.precedes, policy)
    for k in item_range(items, policy):
        i = k * threads + t
        if i < count:
            put(keys_out, start + i, staged[i])
            if staged_tags is not None:
                put(values_out, start + i, values[start + staged_tags[i]])


@kernel(group_size=1)
def sort_tiles_serially(
    keys: Any, values: Any, keys_out: Any, values_out: Any, segments: Any, block: i32, order: Any, policy: Any
) -> None:
    """`sort_tiles` for a CPU: one thread merges each segment back and forth between two halves of its memory."""
    size = policy.items
    start, _, block_stop = locate_tile(group_id(), len(keys), block, size)
    stop = start + min(block_stop - start, size)
    staged = shared(keys.dtype, 2 * size)
    tags = None if values is None else shared(i32, 2 * size)

    def merge_runs(source: Any, target: Any, count: Any, run: Any) -> None:
        def emit(place: Any, is_b: Any, index: Any) -> None:
            staged[place] = staged[index]
            if tags is not None:
                tags[place] = tags[index]

        for first in range(0, count, 2 * run):
            a, b, end = source + first, source + min(first + run, count), source + min(first + 2 * run, count)
            merge_serially(a, b, b, end, target + first, lambda j, i: order.precedes(staged[j], staged[i]), emit)

    cursor = (0, start, stop) if segments is None else segments.find(start)
    while True:
        count = min(cursor[2], stop) - start
        for i in range(count):
            staged[i] = keys[start + i]
            if tags is not None:
                tags[i] = i
        half, run = 0, 1
        while run < count:
            merge_runs(half, size - half, count, run)
            half, run = size - half, 2 * run
        for i in range(count):
            put(keys_out, start + i, staged[half + i])
            if tags is not None:
                put(values_out, start + i, values[start + tags[half + i]])
        start += count
        if start >= stop:
            break
        if segments is not None:
            cursor = segments.following(cursor)
