"""Merging in global memory: a merge-path search partitions the output into tiles, and then a group merges each."""

from __future__ import annotations

from shoal.dsl.intrinsics import local_index
from shoal.dsl.language import barrier, global_id, group_count, group_id, load, local, shared, store
from shoal.dsl.types import Const, i32
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.sort_common.policies import MergePolicy
from shoal.stdlib.collectives.merge_path import coarse_merge_path_search, merge_items, merge_serially, shared_tile
from shoal.stdlib.collectives.merge_segments import Segments, locate_runs, locate_tile
from shoal.stdlib.collectives.tile_policy import item_range
from shoal.stdlib.core.element_ops import put
from shoal.stdlib.core.hints import Readable, T, U, Writable
from shoal.stdlib.core.ordering import Ordering
from shoal.stdlib.core.outputs import Output

# A partition is one tile's merge. Its first four words: where its two runs continue, and its output's start and length.
PARTITION_WORDS = 8
_A_STOP = 4  # where the first run ends, if this tile takes the last of it; otherwise -1, and the next partition tells
_LOW, _HIGH = 5, 6  # the segment that straddles the runs' boundary: nothing outside it moves
_STATE = 7
_SETTLED, _STALE, _CHANGING = range(3)  # a tile that two passes in a row leave alone is the same in both buffers


@kernel
def partition_pass(
    keys: Readable[T],
    partitions: Writable[int],
    segments: Segments | None,
    block: i32,
    run: i32,
    size: Const[int],
    order: Ordering,
) -> None:
    """Partitions one pass of the merge sort, which merges neighbouring sorted runs of `run` elements."""
    partition = global_id() * PARTITION_WORDS
    start, block_start, block_stop = locate_tile(global_id(), len(keys), block, size)
    first, middle, stop = locate_runs(start, block_start, block_stop, run)
    low, high, state = first, stop, _CHANGING
    if segments is not None:
        _, low, high = segments.find(min(middle, stop - 1))
        if not (low < middle < stop and low - start < size and start < high):
            state = _STALE if run == size or partitions[partition + _STATE] == _CHANGING else _SETTLED

    def b_precedes(j: int, i: int) -> bool:
        return i >= low and j < high and order.precedes(keys[j], keys[i])

    a, b = coarse_merge_path_search(first, middle, middle, stop, start - first, size, b_precedes)
    store(partitions, partition, (a, b, start, min(size, stop - start)))
    store(partitions, partition + _A_STOP, (-1 if stop - start > size else middle, low, high, state))


@kernel
def partition_merge(
    a: Readable[T], b: Readable[T], partitions: Writable[int], size: Const[int], order: Ordering
) -> None:
    """Partitions the merge of `a` and `b` into tiles of `size` outputs."""
    partition, start = global_id() * PARTITION_WORDS, global_id() * size
    left = len(a) + len(b) - start
    i, j = coarse_merge_path_search(0, len(a), 0, len(b), start, size, lambda j, i: order.precedes(b[j], a[i]))
    store(partitions, partition, (i, j, start, min(size, left)))
    partitions[partition + _A_STOP] = -1 if left > size else len(a)


def read_partition(partitions: Writable[int], tile: int, tiles: int) -> tuple[int, int, int, int, int]:
    """Where a tile's two runs continue, the start and length of its output, and how much of that is from the first."""
    partition = tile * PARTITION_WORDS
    a, b, start, count = load(partitions, partition, 4)
    a_stop, following = partitions[partition + _A_STOP], partitions[min(tile + 1, tiles - 1) * PARTITION_WORDS]
    # An inconsistent order can make the partitions go backwards.
    from_a = max(min((following if a_stop < 0 else a_stop) - a, count), 0)
    return a, b, start, count, from_a


def _pick(pair: tuple[Readable[T], ...], is_b: bool, index: int) -> T:
    """An element of one of two sequences, or of the only one if both runs are parts of it."""
    if len(pair) == 1:
        return pair[0][index]
    return pair[1][index] if is_b else pair[0][index]


@kernel
def merge_tiles(
    keys: tuple[Readable[T], ...],
    values: tuple[Readable[U], ...] | None,
    keys_out: Output,
    values_out: Output | None,
    partitions: Writable[int],
    is_segmented: Const[bool],
    order: Ordering,
    policy: MergePolicy,
) -> None:
    """Each group merges one partition. `keys` and `values` are two sequences each, or one that holds both runs."""
    partition = group_id() * PARTITION_WORDS
    a, b, start, count, from_a = read_partition(partitions, group_id(), group_count())
    if is_segmented:
        if partitions[partition + _STATE] == _SETTLED:
            return
        low, high = partitions[partition + _LOW], partitions[partition + _HIGH]

    def b_precedes(y: T, x: T, j: int, i: int) -> bool:
        return (i >= low) & (j < high) & order.precedes(y, x) if is_segmented else order.precedes(y, x)

    if policy.threads == 1:

        def move(place: int, is_b: bool, index: int) -> None:
            put(keys_out, place, _pick(keys, is_b, index))
            if values is not None and values_out is not None:
                put(values_out, place, _pick(values, is_b, index))

        def b_precedes_at(j: int, i: int) -> bool:
            return b_precedes(keys[-1][j], keys[0][i], j, i)

        merge_serially(a, a + from_a, b, b + (count - from_a), start, b_precedes_at, move)
        return

    threads, items, t = policy.threads, policy.items, local_index()
    own_keys = local(keys[0].dtype, items)
    origins = None if values is None else shared(i32, threads * items)

    def fetch(pair: tuple[Readable[object], ...], index: int) -> object:
        return _pick(pair, index >= from_a, index + (b - from_a if index >= from_a else a))

    def emit(k: int, element: T, index: int) -> None:
        own_keys[k] = element
        if origins is not None:
            origins[t * items + k] = index

    def b_precedes_in_tile(y: T, x: T, j: int, i: int) -> bool:
        return b_precedes(y, x, b + (j - from_a), a + i)

    for k in item_range(items, policy):
        own_keys[k] = fetch(keys, min(k * threads + t, count - 1))
    staged = shared_tile(own_keys[0], policy)
    for k in item_range(items, policy):
        staged[k * threads + t] = own_keys[k]
    barrier()
    merge_items(staged, 0, from_a, count, min(t * items, count), b_precedes_in_tile, emit, policy)
    barrier()
    for k in item_range(items, policy):
        staged[t * items + k] = own_keys[k]
    barrier()
    own_values = None if values is None else local(values[0].dtype, items)
    for k in item_range(items, policy):
        own_keys[k] = staged[k * threads + t]
        if values is not None and origins is not None and own_values is not None:
            own_values[k] = fetch(values, origins[min(k * threads + t, count - 1)])
    for k in item_range(items, policy):
        if k * threads < count - t:
            place = start + t + k * threads
            put(keys_out, place, own_keys[k])
            if values_out is not None and own_values is not None:
                put(values_out, place, own_values[k])
