"""A group's stable merge sort, like CUB's BlockMergeSort: each thread sorts its keys, and then runs are merged.

Values don't move with the keys. Each key's origin in the tile does, and the values are gathered at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from shoal.dsl.intrinsics import group_threads, local_index, static, type_of
from shoal.dsl.language import barrier, group_id, local, shared
from shoal.dsl.types import i32, u32
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.merge_path import merge_items, merge_serially, shared_tile
from shoal.stdlib.collectives.merge_segments import Segments, locate_tile
from shoal.stdlib.collectives.tile_policy import TilePolicy, item_range
from shoal.stdlib.core.element_ops import put
from shoal.stdlib.core.hints import Readable, T, U, Writable
from shoal.stdlib.core.operator_traits import Function, Operator
from shoal.stdlib.core.ordering import Ordering, is_before, key_of, require_ordered
from shoal.stdlib.core.outputs import Output


@dataclass(frozen=True)
class _OneItem:
    items: int = 1
    unrolled: bool = True


_ONE_ITEM = _OneItem()


def _pad_with_greatest(own_keys: Writable[T], count: int, precedes: Callable[[T, T], bool], policy: TilePolicy) -> None:
    """A stable sort leaves this padding at the end."""
    greatest = own_keys[0]
    for k in item_range(policy.items, policy):
        if k >= count:
            own_keys[k] = greatest
        elif precedes(greatest, own_keys[k]):
            greatest = own_keys[k]


def _sort_own_keys(
    own_keys: Writable[T],
    origins: Writable[int] | None,
    same_segment: int | None,
    precedes: Callable[[T, T], bool],
    policy: TilePolicy,
) -> None:
    """Odd-even transposition sort in registers. Bit k of `same_segment` says whether keys k and k + 1 may swap."""
    for phase in item_range(policy.items, policy):
        for pair in item_range(policy.items // 2, policy):
            k = 2 * pair + phase % 2
            if k + 1 < policy.items:
                a, b = own_keys[k], own_keys[k + 1]
                swaps = precedes(b, a) if same_segment is None else (same_segment >> k & 1 != 0) & precedes(b, a)
                own_keys[k], own_keys[k + 1] = (b, a) if swaps else (a, b)
                if origins is not None:
                    origins[k], origins[k + 1] = (origins[k + 1], origins[k]) if swaps else (origins[k], origins[k + 1])


def _merge_threads(
    own_keys: Writable[T],
    origins: Writable[int] | None,
    staged: Writable[T],
    staged_origins: Writable[int] | None,
    count: int,
    bounds: Readable[tuple[int, int]] | None,
    precedes: Callable[[T, T], bool],
    policy: TilePolicy,
) -> None:
    """Merges the threads' sorted items, and leaves the result in `staged` and `staged_origins` too.

    Of two runs, only the segment that straddles their boundary has to be merged. `bounds`, if there are segments, has
    the start and stop of that of each thread's first item.
    """
    t, items = local_index(), policy.items

    def stage() -> None:
        barrier()
        for k in item_range(items, policy):
            staged[t * items + k] = own_keys[k]
            if origins is not None and staged_origins is not None:
                staged_origins[t * items + k] = origins[k]
        barrier()

    def emit(k: int, element: T, index: int) -> None:
        own_keys[k] = element
        if origins is not None and staged_origins is not None:
            origins[k] = staged_origins[min(index, count - 1)]

    for level in range(static(int.bit_length, group_threads() - 1)):
        stage()
        run = 1 << (level & 31)
        first = t & -2 * run
        start, middle, stop = first * items, (first + run) * items, min((first + 2 * run) * items, count)
        if middle < count:
            low, high = (start, stop) if bounds is None else bounds[first + run]

            def b_precedes(b: T, a: T, j: int, i: int) -> bool:
                return precedes(b, a) if bounds is None else (i >= low) & (j < high) & precedes(b, a)  # noqa: B023

            if low < middle and low < (t + 1) * items and t * items < min(high, stop):
                merge_items(staged, start, middle, stop, t * items - start, b_precedes, emit, policy)
    stage()


def group_sort(value: T, key: Function | None = None, less: Operator | None = None, descending: bool = False) -> T:
    """Sorts the group's values stably, and gives thread `t` the one that comes `t`-th."""
    if less is None:
        static(require_ordered, type_of(key_of(value, key)), "group.sort")
    own_keys: Writable[T] = local(type_of(value), 1)
    staged = shared_tile(value, _ONE_ITEM)
    own_keys[0] = value

    def precedes(a: T, b: T) -> bool:
        return is_before(key_of(a, key), key_of(b, key), less, descending)

    _merge_threads(own_keys, None, staged, None, group_threads(), None, precedes, _ONE_ITEM)
    return own_keys[0]


def _find_own_segments(
    segments: Segments, start: int, count: int, bounds: Writable[tuple[int, int]], items: int
) -> int:
    """Notes the `bounds` of this thread's first segment. Bit k of the result: items k and k + 1 share a segment."""
    first = local_index() * items
    same_segment = (u32(1) << max(min(count - first, items) - 1, 0)) - 1
    if first < count:
        cursor = segments.find(start + first)
        bounds[local_index()] = (cursor[1] - start, cursor[2] - start)
        for k in range(1, min(count - first, items)):
            if start + first + k >= cursor[2]:
                same_segment &= ~(u32(1) << k - 1)
                cursor = segments.following(cursor)
    return same_segment


@kernel
def sort_tiles(
    keys: Readable[T],
    values: Readable[U] | None,
    keys_out: Output,
    values_out: Output | None,
    segments: Segments | None,
    block: i32,
    order: Ordering,
    policy: TilePolicy,
) -> None:
    """The first step of a merge sort: each group sorts one tile. The outputs can't be the inputs."""
    threads, items, t = group_threads(), policy.items, local_index()
    size = threads * items
    start, _, block_stop = locate_tile(group_id(), len(keys), block, size)
    count = min(block_stop - start, size)
    own_keys = local(keys.dtype, items)
    origins = None if values is None else local(i32, items)
    staged_origins = None if values is None else shared(i32, size)
    bounds = None if segments is None else shared((i32, i32), threads)

    for k in item_range(items, policy):
        own_keys[k] = keys[start + min(k * threads + t, count - 1)]
    staged = shared_tile(own_keys[0], policy)
    for k in item_range(items, policy):
        staged[k * threads + t] = own_keys[k]
    same_segment = (
        None if segments is None or bounds is None else _find_own_segments(segments, start, count, bounds, items)
    )
    barrier()
    for k in item_range(items, policy):
        own_keys[k] = staged[t * items + k]
        if origins is not None:
            origins[k] = min(t * items + k, count - 1)
    if segments is None and count < size:
        _pad_with_greatest(own_keys, count - t * items, order.precedes, policy)
    _sort_own_keys(own_keys, origins, same_segment, order.precedes, policy)
    _merge_threads(own_keys, origins, staged, staged_origins, count, bounds, order.precedes, policy)
    for k in item_range(items, policy):
        i = k * threads + t
        if i < count:
            put(keys_out, start + i, staged[i])
            if values is not None and values_out is not None and staged_origins is not None:
                put(values_out, start + i, values[start + staged_origins[i]])


@kernel(group_size=1)
def sort_tiles_serially(
    keys: Readable[T],
    values: Readable[U] | None,
    keys_out: Output,
    values_out: Output | None,
    segments: Segments | None,
    block: i32,
    order: Ordering,
    policy: TilePolicy,
) -> None:
    """`sort_tiles` for a CPU: one thread merges each segment back and forth between two halves of its memory."""
    size = policy.items
    start, _, block_stop = locate_tile(group_id(), len(keys), block, size)
    stop = start + min(block_stop - start, size)
    staged = shared(keys.dtype, 2 * size)
    origins = None if values is None else shared(i32, 2 * size)

    def merge_runs(source: int, target: int, count: int, run: int) -> None:
        def emit(place: int, is_b: bool, index: int) -> None:
            staged[place] = staged[index]
            if origins is not None:
                origins[place] = origins[index]

        for first in range(0, count, 2 * run):
            a, b, end = source + first, source + min(first + run, count), source + min(first + 2 * run, count)
            merge_serially(a, b, b, end, target + first, lambda j, i: order.precedes(staged[j], staged[i]), emit)

    cursor = (0, start, stop) if segments is None else segments.find(start)
    while True:
        count = min(cursor[2], stop) - start
        for i in range(count):
            staged[i] = keys[start + i]
            if origins is not None:
                origins[i] = i
        half, run = 0, 1
        while run < count:
            merge_runs(half, size - half, count, run)
            half, run = size - half, 2 * run
        for i in range(count):
            put(keys_out, start + i, staged[half + i])
            if values is not None and values_out is not None and origins is not None:
                put(values_out, start + i, values[start + origins[half + i]])
        start += count
        if start >= stop:
            break
        if segments is not None:
            cursor = segments.following(cursor)
