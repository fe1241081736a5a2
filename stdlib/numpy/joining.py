"""Array manipulation: joining and splitting arrays, and adding and removing elements."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from shoal.stdlib.algorithms.indexing.gather_api import concatenate as library_concatenate
from shoal.stdlib.core.hints import ArrayLike, DTypeLike
from shoal.stdlib.numpy.creation import arange, empty, ones, range_of
from shoal.stdlib.numpy.functions import Out, asarray, flat_or_along, implements, into, plain, slice_along
from shoal.stdlib.numpy.manipulation import expand_dims, moveaxis, with_rank
from shoal.stdlib.numpy.ndarray import ndarray, wrap
from shoal.stdlib.numpy.promotion import PYTHON_NUMBERS, as_dtype, device_of, result_type


@implements("concatenate", "concat")
def concatenate(
    arrays: Iterable[ArrayLike],
    /,
    axis: int | None = 0,
    out: Out = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Any = "same_kind",
) -> ndarray:
    parts = [plain(part) for part in arrays]
    if not parts:
        raise ValueError("arrays is empty: there must be at least one array to concatenate")
    wanted = as_dtype(dtype) if dtype is not None else result_type(*parts) if out is None else out.dtype
    if dtype is None and out is None:
        casting = "unsafe" if casting == "same_kind" else casting  # to a narrowed default, too
    return into(out, wrap(library_concatenate(parts, axis, dtype=wanted, casting=casting)))


@implements("stack")
def stack(arrays: Iterable[ArrayLike], axis: int = 0, out: Out = None, **conversion: Any) -> ndarray:
    parts = [asarray(part) for part in arrays]
    if len(shapes := dict.fromkeys(part.shape for part in parts)) > 1:
        raise ValueError(f"arrays must all have one shape, not {' and '.join(map(str, shapes))}")
    return concatenate([expand_dims(part, axis) for part in parts], axis, out, **conversion)


@implements("vstack", "row_stack")
def vstack(tup: Iterable[ArrayLike], **conversion: Any) -> ndarray:
    return concatenate([with_rank(part, 2) for part in tup], 0, **conversion)


@implements("hstack")
def hstack(tup: Iterable[ArrayLike], **conversion: Any) -> ndarray:
    parts = [with_rank(part, 1) for part in tup]
    return concatenate(parts, int(bool(parts) and parts[0].ndim > 1), **conversion)


@implements("dstack")
def dstack(tup: Iterable[ArrayLike]) -> ndarray:
    return concatenate([with_rank(part, 3) for part in tup], 2)


@implements("column_stack")
def column_stack(tup: Iterable[ArrayLike]) -> ndarray:
    return concatenate([part if part.ndim > 1 else part.reshape(part.size, 1) for part in map(asarray, tup)], 1)


@implements("block")
def block(arrays: Any) -> ndarray:
    def depth(item: Any) -> int:
        if isinstance(item, tuple):
            raise TypeError("block arranges arrays in lists, not in tuples")
        if not isinstance(item, list):
            return 0
        if len(depths := set(map(depth, item))) != 1:
            raise ValueError("block's lists must not be empty, and must all be nested as deeply")
        return depths.pop() + 1

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else int(np.ndim(item))

    def joined(item: Any, levels: int) -> ndarray:
        if levels:
            return concatenate([joined(part, levels - 1) for part in item], -levels)
        leaf = asarray(item)
        return leaf.reshape((1,) * (total - leaf.ndim) + leaf.shape)

    total = max(depth(arrays), rank(arrays))
    return joined(arrays, depth(arrays)) if depth(arrays) else asarray(arrays, copy=True)


class _Concatenator:
    """`r_` and `c_`. A slice is a range, and Python's numbers are weak.

    A directive, which may come first, is the axis to join on, the least rank, and where an item's own axes go if it
    has fewer: "-1,2,0" joins vectors as columns.
    """

    def __init__(self, *directive: int) -> None:
        self._directive = directive

    def __getitem__(self, key: object) -> ndarray:
        items = key if isinstance(key, tuple) else (key,)
        axis, rank, position = self._directive
        if items and isinstance(items[0], str):
            if not re.fullmatch(r"\s*-?\d+\s*(,\s*-?\d+\s*){0,2}", items[0]):
                raise ValueError(f"a directive is one to three integers with commas between them, not {items[0]!r}")
            numbers, items = [int(number) for number in items[0].split(",")], items[1:]
            axis, rank, position = *numbers, *self._directive[len(numbers) :]
        given = [range_of(x) if isinstance(x, slice) else x if type(x) in PYTHON_NUMBERS else asarray(x) for x in items]
        common = result_type(*given)
        parts = [with_rank(asarray(part, common, device=device_of(given)), 1) for part in given]

        def with_axes(part: ndarray) -> ndarray:
            spare = max(rank - part.ndim, 0)
            before = min(position, spare) if position >= 0 else max(spare + position + 1, 0)
            return part.reshape((1,) * before + part.shape + (1,) * (spare - before))

        return concatenate([with_axes(part) for part in parts], axis)


r_, c_ = _Concatenator(0, 1, -1), _Concatenator(-1, 2, 0)


@implements("unstack")
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[ndarray, ...]:
    return tuple(moveaxis(x, axis, 0))


@implements("array_split")
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    x = asarray(ary)
    axis = normalize_axis_index(axis, x.ndim)
    if np.ndim(indices_or_sections):
        cuts = [0, *np.asarray(indices_or_sections).tolist(), x.shape[axis]]
    elif (count := int(indices_or_sections)) <= 0:
        raise ValueError(f"the number of sections must be positive, not {count}")
    else:
        each, spare = divmod(x.shape[axis], count)
        cuts = [k * each + min(k, spare) for k in range(count + 1)]
    return [slice_along(x, axis, slice(*ends)) for ends in itertools.pairwise(cuts)]


@implements("split")
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"axis {axis} doesn't divide into {indices_or_sections} equal sections: use array_split")
    return parts


@implements("hsplit")
def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    x = asarray(ary)
    return split(x, indices_or_sections, int(x.ndim > 1))


@implements("vsplit")
def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    x = asarray(ary)
    if x.ndim < 2:
        raise ValueError(f"vsplit needs at least two axes, not shape {x.shape}")
    return split(x, indices_or_sections, 0)


@implements("dsplit")
def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[ndarray]:
    return split(ary, indices_or_sections, 2)


@implements("append")
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> ndarray:
    return concatenate((arr, values), axis)


@implements("delete")
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> ndarray:
    x, along = flat_or_along(arr, axis)
    is_kept = ones(x.shape[along], bool)
    is_kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return x[(*[slice(None)] * along, is_kept)]


@implements("insert")
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> ndarray:
    x, along = flat_or_along(arr, axis)
    length, new = x.shape[along], asarray(values, x.dtype)
    places = arange(*obj.indices(length)) if isinstance(obj, slice) else asarray(obj)
    places = asarray(np.flatnonzero(places) if places.dtype == bool else places, int)
    if places.ndim > 1:
        raise ValueError(f"obj must be one index or a sequence of them, not of shape {places.shape}")
    if ((places < -length) | (places > length)).any():
        raise IndexError(f"obj is out of range for axis {along}, of length {length}")
    places = places + (places < 0) * length
    if places.size == 1:
        new = new.reshape((1,) * (x.ndim - new.ndim) + new.shape)
        new = new if places.ndim else moveaxis(new, 0, along)
        cut = operator.index(places.reshape(()))
        new = new._broadcast((*x.shape[:along], new.shape[along], *x.shape[along + 1 :]))
        return concatenate([slice_along(x, along, slice(cut)), new, slice_along(x, along, slice(cut, None))], along)
    places[places.argsort()] += arange(places.size)  # each moves on by those that go before it
    result = empty((*x.shape[:along], length + places.size, *x.shape[along + 1 :]), x.dtype)
    is_old, before = ones(result.shape[along], bool), [slice(None)] * along
    is_old[places] = False
    result[(*before, places)], result[(*before, is_old)] = new, x
    return result
