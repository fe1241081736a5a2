"""Sorts and selections: the permutation is a constant, and applying it is a gather, whose kernel has a derivative."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.scalars import I32
from shoal.runtime.autodiff.tape import Tape
from shoal.stdlib.algorithms.indexing.gather_api import gather
from shoal.stdlib.algorithms.sort.api import argsort
from shoal.stdlib.algorithms.sort_common.checks import pair_of
from shoal.stdlib.algorithms.transform.copies import as_result
from shoal.stdlib.autodiff.rules.common import Function, constant, delivered, may_be_active
from shoal.stdlib.core.element_ops import apply
from shoal.stdlib.core.hints import ArrayLike, OutLike
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.shapes import checked_axis
from shoal.stdlib.core.views import Input, Positions, View, Zip, element_of, flattened


class _TakeAlong(View):
    """As `np.take_along_axis`, for indices that are in range."""

    _is_aligned_with_sources = False

    def __init__(self, source: Input, indices: Input, axis: int) -> None:
        super().__init__((source, indices), indices.shape, element_of(source))
        self._before = (None,) * axis  # the length of a tuple stays compile-time, however often it changes

    def _at(self, *index: int) -> Any:
        source, indices = self._sources
        return source[(*index[: len(self._before)], indices[index], *index[len(self._before) + 1 :])]


def _take_along(x: ArrayLike, indices: ArrayLike, axis: int | None, out: OutLike | None) -> Any:
    call = LibraryCall({"x": x, "indices": indices}, out)
    source = flattened(call.inputs[0]) if axis is None else call.inputs[0]
    return as_result(call, _TakeAlong(source, call.inputs[1], checked_axis(axis or 0, len(source.shape))), out)


def sort(
    tape: Tape, function: Function, x: ArrayLike, *, axis: int | None = -1, out: OutLike | None = None, **order: Any
) -> Any:
    if not may_be_active(tape, x, out):
        return constant(tape, function, x, axis=axis, out=out, **order)
    return _take_along(x, argsort(x, axis=axis, **order), axis, out)


def sort_by_key(
    tape: Tape, function: Function, keys: ArrayLike, values: ArrayLike, *, out: OutLike | None = None, **order: Any
) -> Any:
    if not may_be_active(tape, keys, values, out):
        return constant(tape, function, keys, values, out=out, **order)
    key_source, value_source = LibraryCall({"keys": keys, "values": values}).inputs
    if key_source.shape[:1] != value_source.shape[:1] or len(key_source.shape) != 1:
        return function(keys, values, out=out, **order)  # which raises
    indices = argsort(key_source, **order)
    results = gather(key_source, indices), gather(value_source, indices)
    return tuple(map(delivered, results, pair_of(out, "(keys, values)")))


def top_k(
    tape: Tape, function: Function, x: ArrayLike, k: int, *, axis: int | None = -1, out: Any = None, **order: Any
) -> Any:
    if not may_be_active(tape, x, out):
        return constant(tape, function, x, k, axis=axis, out=out, **order)
    indices, given = constant(tape, function, x, k, axis=axis, **order)[1], pair_of(out, "(values, indices)")
    return _take_along(x, indices, axis, given[0]), delivered(indices, given[1])


def segmented_sort(
    tape: Tape,
    function: Function,
    x: ArrayLike,
    offsets: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
) -> Any:
    if not may_be_active(tape, x, out):
        return constant(tape, function, x, offsets, key=key, less=less, descending=descending, out=out)
    (source,) = LibraryCall({"x": x}).inputs
    numbered = Zip((source, Positions((), source.shape, I32)))

    def key_of(element: object, position: np.int32) -> object:
        return element if key is None else apply(key, element)

    indices = constant(tape, function, numbered, offsets, key=key_of, less=less, descending=descending)[1]
    return gather(source, indices, out=out)
