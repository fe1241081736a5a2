"""Merging in device memory: a search plans a job for each tile of the output, and then a group does each job."""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import local_index
from shoal.dsl.language import barrier, global_id, group_count, group_id, load, local, shared, store
from shoal.dsl.types import Const, i32
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.merge_path import merge_items, merge_serially, split_far, staging_for
from shoal.stdlib.collectives.merge_segments import locate_runs, locate_tile
from shoal.stdlib.collectives.tile_policy import item_range
from shoal.stdlib.core.element_ops import put

# A job's first four words are where its two runs continue, and the start and length of its output.
JOB_WORDS = 8
_A_STOP = 4  # where the first run ends, if this tile takes the last of it; otherwise -1, and the next job tells
_LOW, _HIGH = 5, 6  # the segment that straddles the runs' boundary: nothing outside it moves
_STATE = 7
_SETTLED, _STALE, _CHANGING = range(3)  # a tile that two passes in a row leave alone is the same in both buffers


@kernel
def plan_pass(keys: Any, jobs: Any, segments: Any, block: i32, run: i32, size: Const[int], order: Any) -> None:
    """Plans the merges of neighbouring sorted runs of `run` elements."""
    job = global_id() * JOB_WORDS
    start, block_start, block_stop = locate_tile(global_id(), len(keys), block, size)
    first, middle, stop = locate_runs(start, block_start, block_stop, run)
    low, high, state = first, stop, _CHANGING
    if segments is not None:
        _, low, high = segments.find(min(middle, stop - 1))
        if not (low < middle < stop and low - start < size and start < high):
            state = _STALE if run == size or jobs[job + _STATE] == _CHANGING else _SETTLED

    def overtakes(j: Any, i: Any) -> Any:
        return i >= low and j < high and order.precedes(keys[j], keys[i])

    a, b = split_far(first, middle, middle, stop, start - first, size, overtakes)
    store(jobs, job, (a, b, start, min(size, stop - start)))
    store(jobs, job + _A_STOP, (-1 if stop - start > size else middle, low, high, state))


@kernel
def plan_merge(a: Any, b: Any, jobs: Any, size: Const[int], order: Any) -> None:
    job, start = global_id() * JOB_WORDS, global_id() * size
    left = len(a) + len(b) - start
    i, j = split_far(0, len(a), 0, len(b), start, size, lambda j, i: order.precedes(b[j], a[i]))
    store(jobs, job, (i, j, start, min(size, left)))
    jobs[job + _A_STOP] = -1 if left > size else len(a)


def read_job(jobs: Any, tile: Any, tiles: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Where a tile's two runs continue, the start and length of its output, and how much of that is from the first."""
    job = tile * JOB_WORDS
    a, b, start, count = load(jobs, job, 4)
    a_stop, following = jobs[job + _A_STOP], jobs[min(tile + 1, tiles - 1) * JOB_WORDS]
    # An inconsistent order can make the jobs go backwards.
    from_a = max(min((following if a_stop < 0 else a_stop) - a, count), 0)
    return a, b, start, count, from_a


def _pick(pair: Any, is_b: Any, index: Any) -> Any:
    """An element of one of two sequences, or of the only one if both runs are parts of it."""
    if len(pair) == 1:
        return pair[0][index]
    return pair[1][index] if is_b else pair[0][index]


@kernel
def merge_tiles(
    keys: Any,
    values: Any,
    keys_out: Any,
    values_out: Any,
    jobs: Any,
    is_segmented: Const[bool],
    order: Any,
    policy: Any,
) -> None:
    """`keys` is a tuple of one or two sequences, and `values` another, or None."""
    job = group_id() * JOB_WORDS
    a, b, start, count, from_a = read_job(jobs, group_id(), group_count())
    if is_segmented:
        if jobs[job + _STATE] == _SETTLED:
            return
        low, high = jobs[job + _LOW], jobs[job + _HIGH]

    def overtakes(y: Any, x: Any, j: Any, i: Any) -> Any:
        return (i >= low) & (j < high) & order.precedes(y, x) if is_segmented else order.precedes(y, x)

    if policy.threads == 1:

        def move(place: Any, is_b: Any, index: Any) -> None:
            put(keys_out, place, _pick(keys, is_b, index))
            if values is not None:
                put(values_out, place, _pick(values, is_b, index))

        def overtakes_at(j: Any, i: Any) -> Any:
            return overtakes(keys[-1][j], keys[0][i], j, i)

        merge_serially(a, a + from_a, b, b + (count - from_a), start, overtakes_at, move)
        return

    threads, items, t = policy.threads, policy.items, local_index()
    held = local(keys[0].dtype, items)
    origins = None if values is None else shared(i32, threads * items)

    def fetch(pair: Any, index: Any) -> Any:
        return _pick(pair, index >= from_a, index + (b - from_a if index >= from_a else a))

    def emit(k: Any, element: Any, index: Any) -> None:
        held[k] = element
        if origins is not None:
            origins[t * items + k] = index

    def overtakes_in_tile(y: Any, x: Any, j: Any, i: Any) -> Any:
        return overtakes(y, x, b + (j - from_a), a + i)

    for k in item_range(items, policy):
        held[k] = fetch(keys, min(k * threads + t, count - 1))
    staged = staging_for(held[0], policy)
    for k in item_range(items, policy):
        staged[k * threads + t] = held[k]
    barrier()
    merge_items(staged, 0, from_a, count, min(t * items, count), overtakes_in_tile, emit, policy)
    barrier()
    for k in item_range(items, policy):
        staged[t * items + k] = held[k]
    barrier()
    moved = None if values is None else local(values[0].dtype, items)
    for k in item_range(items, policy):
        held[k] = staged[k * threads + t]
        if origins is not None and moved is not None:
            moved[k] = fetch(values, origins[min(k * threads + t, count - 1)])
    for k in item_range(items, policy):
        if k * threads < count - t:
            place = start + t + k * threads
            put(keys_out, place, held[k])
            if moved is not None:
                put(values_out, place, moved[k])
