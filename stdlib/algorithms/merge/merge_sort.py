"""The merge sort's host side: sort the tiles, then merge runs of doubling length between two buffers."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from shoal.dsl.scalars import I32
from shoal.stdlib.algorithms.merge.kernels import PARTITION_WORDS, merge_tiles, partition_pass
from shoal.stdlib.algorithms.sort_common.policies import MERGE_SORT, fit_merge
from shoal.stdlib.algorithms.transform.kernels import write_output
from shoal.stdlib.collectives.group_merge_sort import sort_tiles, sort_tiles_serially
from shoal.stdlib.collectives.merge_segments import OffsetSegments, Segments, UniformSegments
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.operands import LibraryCall, Output, arrays_in, reading
from shoal.stdlib.core.ordering import Ordering
from shoal.stdlib.core.views import Input, element_of


def merge_sort(
    call: LibraryCall,
    sources: tuple[Input, Input | None],
    outputs: tuple[Output, Output | None],
    order: Ordering,
    length: int,
    offsets: Input | None,
) -> None:
    """Sorts keys, and values if there are any, in each row of `length`, or else in each segment of `offsets`."""
    device, n, has_values = call.device, sources[0].shape[0], sources[1] is not None
    is_divided = offsets is not None or length < n
    policy = fit_merge(MERGE_SORT.pick(device._target), device, element_of(sources[0]), has_values, is_divided)
    size = policy.threads * policy.items
    segments: Segments | None = None if offsets is None else OffsetSegments(offsets)
    block = length
    if length < n and 2 * length <= size:
        segments, block = UniformSegments(cast(int, np.int32(length))), size // length * length
    tiles_per_block = ceil_div(block, size)
    tiles, passes = ceil_div(n, block) * tiles_per_block, (tiles_per_block - 1).bit_length()

    is_in_place = [_shares_buffer(source, output) for source, output in zip(sources, outputs, strict=True)]
    spares = [
        call.allocate((n,), element_of(source)) if source is not None and (passes or in_place) else None
        for source, in_place in zip(sources, is_in_place, strict=True)
    ]
    front, back = (spares, list(outputs)) if passes % 2 else (list(outputs), spares)
    inputs = list(sources)
    for k, source in enumerate(sources):
        if source is not None and (spare := spares[k]) is not None and is_in_place[k] and passes % 2 == 0:
            write_output(spare, source, device)
            inputs[k] = reading(spare)

    tile_kernel = sort_tiles_serially if policy.threads == 1 else sort_tiles.options(group_size=policy.threads)
    partitions = empty(tiles * PARTITION_WORDS, I32, device=device) if passes else None
    merge = merge_tiles.options(group_size=policy.threads).groups[tiles]

    def merge_arguments() -> tuple[Any, ...]:
        keys, *values = (reading(output) for output in front if output is not None)
        return (keys,), tuple(values) or None, *back, partitions, segments is not None, order, policy

    if passes:
        merge._compile_ahead(*merge_arguments())
    tile_kernel.groups[tiles](*inputs, *front, segments, block, order, policy)
    for level in range(passes):
        (keys,), *_ = args = merge_arguments()
        partition_pass[tiles](keys, partitions, segments, block, size << level, size, order)
        merge(*args)
        front, back = back, front


def _shares_buffer(source: Input | None, output: Output | None) -> bool:
    written = {id(array._storage) for array in arrays_in(output)}
    return any(id(array._storage) in written for array in arrays_in(source))
