"""`repeat`, by load-balanced search: each thread makes one element of the result, however uneven the counts are."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from shoal.dsl.intrinsics import assume, require
from shoal.dsl.language import global_id
from shoal.dsl.scalars import BOOL, I32, U32
from shoal.dsl.types import u32, u64
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.indexing.axis_views import AxisTake
from shoal.stdlib.algorithms.transform.copies import as_result
from shoal.stdlib.collectives.merge_path import partition_point
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.hints import ArrayLike, OutLike, Readable, Writable
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.operands import LibraryCall, columns_of
from shoal.stdlib.core.outputs import Output
from shoal.stdlib.core.shapes import checked_axis, checked_length, require_integers
from shoal.stdlib.core.views import Constant, Input, Map, Take, View, converted, element_of, flattened

_TOO_MANY = 1 << 31  # where sums of counts stop
_PARTITION_SIZE = 256  # results in each partition, whose bounds narrow each thread's search


class _EvenOrigins(View):
    def __init__(self, length: int, times: int) -> None:
        super().__init__((), (checked_length(length * times, "the result's length"),), I32)
        self._times: Any = np.int32(times)

    def _at(self, *index: int) -> int:
        return assume(index[0], low=0) // assume(self._times, low=1)


class _SearchedOrigins(View):
    _is_aligned_with_sources = False

    def __init__(self, ends: Array, partitions: Array, total: int) -> None:
        super().__init__((ends, partitions), (total,), I32)

    def _at(self, *index: int) -> int:
        ends, partitions = self._sources
        partition = index[0] // _PARTITION_SIZE
        return _upper_bound(ends, u32(index[0]), partitions[partition], partitions[partition + 1])


def _upper_bound(ends: Readable[int], position: u32, low: int, high: int) -> int:
    return partition_point(low, high, lambda i: ends[i] <= position)


@kernel
def _partition(ends: Readable[int], partitions: Writable[int], total: u32) -> None:
    i, last = global_id(), len(ends) - 1
    if i == 0:
        require(ends[last] == total, "value", f"repeats adds up to {ends[last]}, but out has room for {total}")
    partitions[i] = _upper_bound(ends, u32(i) * _PARTITION_SIZE, 0, last)


def _checked_count(count: int) -> u32:
    require(count >= 0, "value", f"repeats holds {count}, but no count may be negative")
    return u32(min(u64(max(count, 0)), _TOO_MANY))


def _add_counts(a: u32, b: u32) -> u32:
    return a + min(b, _TOO_MANY - a)


@cached_call
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None, *, out: OutLike | None = None) -> Any:
    """As `np.repeat`. With an array of counts it waits for their sum, unless `out` tells it."""
    if isinstance(repeats, list | tuple | np.ndarray) and np.size(repeats) == 1:
        repeats = np.ravel(repeats)[0]
    is_even = bool(np.isscalar(repeats))
    call = LibraryCall({"a": a} if is_even else {"a": a, "repeats": repeats}, out)
    source = flattened(call.inputs[0]) if axis is None or not call.inputs[0].shape else call.inputs[0]
    along = checked_axis(axis or 0, len(source.shape))
    length = source.shape[along]
    if is_even:
        times = checked_length(int(repeats) if isinstance(repeats, np.bool_) else repeats, "repeats")
        origins: Input = _EvenOrigins(length, times)
    else:
        room = getattr(columns_of(cast("Output", out))[0], "shape", ())[along : along + 1]
        origins = _origins(call, _counts(call.inputs[1], length), room[0] if room else None)
    return as_result(call, AxisTake(source, [origins], along), out)


def _counts(repeats: Input, length: int) -> Input:
    counts = require_integers(converted(repeats, I32) if element_of(repeats) is BOOL else repeats, "repeats")
    if len(counts.shape) > 1 or counts.size not in (1, length):
        raise ValueError(f"repeats has shape {counts.shape}, but must be one count or {length} of them")
    counts = flattened(counts)
    return counts if counts.size == length else Take(counts, Constant(np.int32(0), (length,), I32))


def _origins(call: LibraryCall, counts: Input, room: int | None) -> Input:
    from shoal.stdlib.algorithms.scan.api import inclusive_scan

    if not counts.size:
        return _EvenOrigins(0, 0)
    ends = empty(counts.shape, U32, device=call.device)
    inclusive_scan(Map(counts, _checked_count, U32), _add_counts, out=ends)
    total = int(ends[-1]) if room is None else room
    if total == _TOO_MANY:
        raise ValueError("repeats adds up to more than 2**31 - 1")
    partitions = empty((ceil_div(total, _PARTITION_SIZE) + 1,), I32, device=call.device)
    _partition[partitions.size](ends, partitions, total)
    return _SearchedOrigins(ends, partitions, total)
