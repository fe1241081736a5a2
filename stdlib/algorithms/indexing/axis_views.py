"""Lazy views for `take` along any axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.intrinsics import require
from shoal.dsl.scalars import I32
from shoal.stdlib.core.views import Input, View, element_of


class AxisTake(View):
    """The source, with `axis` replaced by the axes of `indices`, which are `i32` and in range."""

    _is_aligned_with_sources = False

    def __init__(self, source: Input, indices: Input, axis: int) -> None:
        shape = (*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :])
        super().__init__((source, indices), shape, element_of(source))
        self._before = (None,) * axis  # the length of a tuple stays compile-time, however often it changes

    def _at(self, *index: int) -> Any:
        source, indices = self._sources
        start = len(self._before)
        stop = start + len(indices.shape)
        return source[(*index[:start], indices[index[start:stop]], *index[stop:])]


class FromEitherEnd(View):
    """Indices that may be negative, counted from the front. One that is out of range is reported, and gives 0."""

    def __init__(self, indices: Input, length: int) -> None:
        super().__init__((indices,), indices.shape, I32)
        self._length = np.int32(length)

    def _at(self, *index: int) -> Any:
        given, length = self._sources[0][index], self._length
        inside = -length <= given < length
        require(inside, "bounds", f"indices holds {given}, which is out of range for an axis of length {length}")
        return int(given) + (length if given < 0 else 0) if inside else 0
