"""Merging in device memory: a search finds where each tile of the output begins, and then a group fills each."""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import local_index
from shoal.dsl.language import barrier, global_id, group_count, group_id, local, shared
from shoal.dsl.types import Const, i32
from shoal.runtime.kernels import kernel
from shoal.stdlib.base.elements import capacity, put
from shoal.stdlib.sorting.digits import steps
from shoal.stdlib.sorting.merge_path import merge_items, merge_serially, split
from shoal.stdlib.sorting.segments import locate_runs, locate_tile

# With segments, each tile has these four words. Otherwise it has only the first.
_SPLIT, _LOW, _HIGH, _STATE = range(4)
SEGMENTED_JOB_WORDS = 4
# A tile that two passes in a row leave alone is the same in both buffers.
_SETTLED, _STALE, _CHANGING = range(3)


def _pick(pair: Any, is_b: Any, index: Any) -> Any:
    """An element of one of two sequences. The second is None if they are parts of the first."""
    if pair[1] is None:
        return pair[0][index]
    return pair[1][index] if is_b else pair[0][index]


def _merge_tile(
    keys: Any, values: Any, outs: Any, start: Any, count: Any, heads: Any, a_next: Any, overtakes: Any, policy: Any
) -> None:
    """Fills `count` outputs from the runs that continue at `heads`. The next tile continues the first at `a_next`."""
    a, b = heads
    from_a = max(min(a_next - a, count), 0)  # an inconsistent order can make the splits go backwards
    if policy.threads == 1:

        def move(place: Any, is_b: Any, index: Any) -> None:
            put(outs[0], place, _pick(keys, is_b, index))
            if values is not None:
                put(outs[1], place, _pick(values, is_b, index))

        def overtakes_at(j: Any, i: Any) -> Any:
            return overtakes(_pick(keys, True, j), _pick(keys, False, i), j, i)

        merge_serially(a, a + from_a, b, b + (count - from_a), start, overtakes_at, move)
        return

    threads, items, t = policy.threads, policy.items, local_index()
    held, staged = local(keys[0].dtype, items), shared(keys[0].dtype, threads * items)
    origins = None if values is None else shared(i32, threads * items)

    def fetch(pair: Any, index: Any) -> Any:
        return _pick(pair, index >= from_a, index + (b - from_a if index >= from_a else a))

    def emit(k: Any, element: Any, index: Any) -> None:
        held[k] = element
        if origins is not None:
            origins[t * items + k] = index

    for k in steps(items, policy):
        held[k] = fetch(keys, min(k * threads + t, count - 1))
    for k in steps(items, policy):
        staged[k * threads + t] = held[k]
    barrier()
    outputs = min(t * items, count)
    merge_items(
        staged, 0, from_a, count, outputs, lambda y, x, j, i: overtakes(y, x, b + j - from_a, a + i), emit, policy
    )
    barrier()
    for k in steps(items, policy):
        staged[t * items + k] = held[k]
    barrier()
    if origins is not None:
        moved = local(values[0].dtype, items)
        for k in steps(items, policy):
            moved[k] = fetch(values, origins[min(k * threads + t, count - 1)])
    for k in steps(items, policy):
        if k * threads < count - t:
            put(outs[0], start + t + k * threads, staged[k * threads + t])
            if origins is not None:
                put(outs[1], start + t + k * threads, moved[k])


@kernel
def split_runs(keys: Any, jobs: Any, segments: Any, block: i32, run: i32, size: Const[int], order: Any) -> None:
    """Prepares a pass of a merge sort. Of two runs, only the segment that straddles their boundary is merged."""
    tile = global_id()
    start, block_start, block_stop = locate_tile(tile, len(keys), block, size)
    first, middle, stop = locate_runs(start, block_start, block_stop, run)
    low, high = first, stop
    if segments is not None:
        _, low, high = segments.find(min(middle, stop - 1))
        job = tile * SEGMENTED_JOB_WORDS
        is_changing = low < middle < stop and low - start < size and start < high
        has_changed = run == size or jobs[job + _STATE] == _CHANGING
        jobs[job + _LOW], jobs[job + _HIGH] = low, high
        jobs[job + _STATE] = _CHANGING if is_changing else _STALE if has_changed else _SETTLED

    def overtakes(j: Any, i: Any) -> Any:
        return i >= low and j < high and order.precedes(keys[j], keys[i])

    words = 1 if segments is None else SEGMENTED_JOB_WORDS
    jobs[tile * words + _SPLIT] = split(first, middle, middle, stop, start - first, overtakes)[0]


@kernel
def merge_runs(
    keys: Any,
    values: Any,
    keys_out: Any,
    values_out: Any,
    jobs: Any,
    is_segmented: Const[bool],
    block: i32,
    run: i32,
    order: Any,
    policy: Any,
) -> None:
    size, words = policy.threads * policy.items, SEGMENTED_JOB_WORDS if is_segmented else 1
    job = group_id() * words
    if is_segmented:
        if jobs[job + _STATE] == _SETTLED:
            return
        low, high = jobs[job + _LOW], jobs[job + _HIGH]
    start, block_start, block_stop = locate_tile(group_id(), len(keys), block, size)
    _, middle, stop = locate_runs(start, block_start, block_stop, run)
    a, following = jobs[job + _SPLIT], jobs[min(group_id() + 1, group_count() - 1) * words + _SPLIT]
    count, a_next = (size, following) if stop - start > size else (stop - start, middle)

    def overtakes(y: Any, x: Any, j: Any, i: Any) -> Any:
        return (i >= low) & (j < high) & order.precedes(y, x) if is_segmented else order.precedes(y, x)

    pair = None if values is None else (values, None)
    heads = a, middle + (start - a)
    _merge_tile((keys, None), pair, (keys_out, values_out), start, count, heads, a_next, overtakes, policy)


@kernel
def split_sequences(a: Any, b: Any, splits: Any, size: i32, order: Any) -> None:
    def overtakes(j: Any, i: Any) -> Any:
        return order.precedes(b[j], a[i])

    splits[global_id()] = split(0, len(a), 0, len(b), global_id() * size, overtakes)[0]


@kernel
def merge_sequences(
    keys: Any, values: Any, keys_out: Any, values_out: Any, splits: Any, order: Any, policy: Any
) -> None:
    """`keys` is a pair of sequences, and `values` another or None."""
    size, tile = policy.threads * policy.items, group_id()
    start, a, following = tile * size, splits[tile], splits[min(tile + 1, group_count() - 1)]
    left = capacity(keys_out) - start
    count, a_next = (size, following) if left > size else (left, len(keys[0]))

    def overtakes(y: Any, x: Any, j: Any, i: Any) -> Any:
        return order.precedes(y, x)

    _merge_tile(keys, values, (keys_out, values_out), start, count, (a, start - a), a_next, overtakes, policy)
