"""Lazy views for `take` and advanced indexing, along any axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import require
from shoal.dsl.language import unroll
from shoal.dsl.scalars import I32
from shoal.stdlib.core.views import Input, View, element_of


class AxisTake(View):
    """The source, with an axis from `axis` on for each of `indices` replaced by their shape. They are in range."""

    _is_aligned_with_sources = False

    def __init__(self, source: Input, indices: Sequence[Input], axis: int) -> None:
        shape = (*source.shape[:axis], *indices[0].shape, *source.shape[axis + len(indices) :])
        super().__init__((source, *indices), shape, element_of(source))
        self._before = (None,) * axis  # the length of a tuple stays compile-time, however often it changes

    def _at(self, *index: int) -> Any:
        source, indices = self._sources[0], self._sources[1:]
        start = len(self._before)
        stop = start + len(indices[0].shape)
        return source[(*index[:start], *[each[index[start:stop]] for each in indices], *index[stop:])]


class Rolled(View):
    """The source, moved cyclically along each axis by a shift from 0 to less than its length."""

    _is_aligned_with_sources = False

    def __init__(self, source: Input, shifts: Sequence[int]) -> None:
        super().__init__((source,), source.shape, element_of(source))
        self._shifts: Any = tuple(map(np.int32, shifts))

    def _at(self, *index: int) -> Any:
        source, moved = self._sources[0], [index[k] - self._shifts[k] for k in range(len(index))]
        return source[tuple(moved[k] + (source.shape[k] if moved[k] < 0 else 0) for k in range(len(index)))]


class FromEitherEnd(View):
    """Indices that may be negative, counted from the front. One that is out of range is reported, and gives 0."""

    def __init__(self, indices: Input, length: int) -> None:
        super().__init__((indices,), indices.shape, I32)
        self._length = np.int32(length)

    def _at(self, *index: int) -> Any:
        return max(_from_front(self._sources[0][index], self._length), 0)


class FlatIndex(View):
    """Indices for axes of these lengths as one index in C order; or -1, after reporting one that is out of range."""

    def __init__(self, indices: Sequence[Input], lengths: Sequence[int]) -> None:
        super().__init__(tuple(indices), indices[0].shape, I32)
        self._lengths: Any = tuple(map(np.int32, lengths))

    def _at(self, *index: int) -> Any:
        flat = 0
        for k in unroll(len(self._sources)):
            position = _from_front(self._sources[k][index], self._lengths[k])
            flat = flat * self._lengths[k] + position if min(flat, position) >= 0 else -1
        return flat


def _from_front(given: int, length: Any) -> int:
    inside = -length <= given < length
    require(inside, "bounds", f"indices holds {given}, which is out of range for an axis of length {length}")
    return int(given) + (length if given < 0 else 0) if inside else -1
