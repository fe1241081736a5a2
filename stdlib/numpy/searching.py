"""Sorting, searching and counting. Every sort is stable, whatever `kind` says."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, overload

import numpy as np

from shoal.dsl.scalars import kind_of
from shoal.runtime.array.arrays import Array
from shoal.stdlib.algorithms.indexing.where_api import where as library_where
from shoal.stdlib.algorithms.reduce import numpy_api as library
from shoal.stdlib.algorithms.scan.select import flatnonzero as library_flatnonzero
from shoal.stdlib.algorithms.search.binary_search import searchsorted as library_searchsorted
from shoal.stdlib.algorithms.sort import api as sorting
from shoal.stdlib.core.hints import ArrayLike, Axes
from shoal.stdlib.numpy.functions import (
    FUNCTIONS,
    Out,
    as_indices,
    asarray,
    flat_or_along,
    implements,
    into,
    mapped,
    plain,
    promoted,
    promoted_operands,
    reduced,
)
from shoal.stdlib.numpy.joining import stack
from shoal.stdlib.numpy.ndarray import ndarray, wrap
from shoal.stdlib.numpy.promotion import INT32

FieldOrder: TypeAlias = str | Sequence[str] | None


def _sort_keys(x: ndarray, order: FieldOrder) -> Array | tuple[Array, ...]:
    """The array; or of records, the fields that `order` names, and then the rest."""
    names, first = x.dtype.names or (), [order] if isinstance(order, str) else order or []
    if unknown := [name for name in first if name not in names]:
        raise ValueError(f"order names {unknown[0]!r}, which is not a field of {x.dtype}")
    return tuple(x[name]._array for name in dict.fromkeys([*first, *names])) or x._array


@implements("sort")
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: FieldOrder = None,
    *,
    stable: bool | None = True,
    descending: bool = False,
) -> ndarray:
    x = asarray(a)
    if order is None and not x.dtype.names:
        return wrap(sorting.sort(x._array, axis=axis, descending=descending))
    return asarray(FUNCTIONS["take_along_axis"](x, argsort(x, axis, order=order, descending=descending), axis))


@implements("argsort")
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: FieldOrder = None,
    *,
    stable: bool | None = True,
    descending: bool = False,
) -> ndarray:
    x = asarray(a)
    return as_indices(sorting.argsort(_sort_keys(x, order), axis=axis if x.ndim else None, descending=descending))


@implements("sort_complex")
def sort_complex(a: ArrayLike) -> ndarray:
    x = sort(a)
    return asarray(x, x.dtype if x.dtype.kind == "c" else np.complex64 if x.dtype.char in "bhBH" else complex)


@implements("lexsort")
def lexsort(keys: Any, axis: int = -1) -> ndarray:
    columns = [plain(key) for key in (keys if isinstance(keys, tuple | list) else asarray(keys))]
    if not columns:
        raise TypeError("lexsort needs at least one key")
    return as_indices(sorting.argsort(tuple(reversed(columns)), axis=axis))


def _require_kth(a: ArrayLike, kth: Any, axis: int | None) -> None:
    x, along = flat_or_along(a, axis)
    ranks, length = np.asarray(kth), x.shape[along]
    if ranks.dtype.kind not in "iu":
        raise TypeError(f"kth must hold integers, not {ranks.dtype}")
    if x.size and ((ranks < -length) | (ranks >= length)).any():
        raise ValueError(f"kth is {ranks}, which is out of range for an axis of length {length}")


@implements("partition")
def partition(
    a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: FieldOrder = None
) -> ndarray:
    """As `numpy.partition`. It sorts, which partitions about every element."""
    _require_kth(a, kth, axis)
    return sort(a, axis, order=order)


@implements("argpartition")
def argpartition(
    a: ArrayLike, kth: Any, axis: int | None = -1, kind: str = "introselect", order: FieldOrder = None
) -> ndarray:
    _require_kth(a, kth, axis)
    return argsort(a, axis, order=order)


@implements("argmin")
def argmin(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> ndarray:
    return into(out, as_indices(reduced(library.argmin, a, axis, keepdims)))


@implements("argmax")
def argmax(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> ndarray:
    return into(out, as_indices(reduced(library.argmax, a, axis, keepdims)))


def _without_nan(a: ArrayLike, axis: int | None, replacement: float) -> ndarray:
    x = asarray(a)
    if kind_of(x.dtype) != "f" or not x.size:
        return x
    if (x != x).all(axis).any():
        raise ValueError("a slice is all NaN, so it has no smallest or greatest element")
    return where(x != x, replacement, x)


@implements("nanargmin")
def nanargmin(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> ndarray:
    return argmin(_without_nan(a, axis, np.inf), axis, out, keepdims=keepdims)


@implements("nanargmax")
def nanargmax(a: ArrayLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> ndarray:
    return argmax(_without_nan(a, axis, -np.inf), axis, out, keepdims=keepdims)


@overload
def where(condition: ArrayLike, /) -> tuple[ndarray, ...]: ...
@overload
def where(condition: ArrayLike, x: object, y: object, /) -> ndarray: ...
@implements("where")
def where(condition: ArrayLike, x: object = None, y: object = None, /) -> ndarray | tuple[ndarray, ...]:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("where takes both x and y, or neither of them")
    return mapped(np.where, asarray(condition, bool), *promoted_operands(x, y))


@implements("nonzero")
def nonzero(a: ArrayLike) -> tuple[ndarray, ...]:
    return tuple(map(as_indices, library_where(plain(a, bool))))


@implements("flatnonzero")
def flatnonzero(a: ArrayLike) -> ndarray:
    return as_indices(library_flatnonzero(plain(a, bool).reshape(-1)))


@implements("argwhere")
def argwhere(a: ArrayLike) -> ndarray:
    x = asarray(a)
    return stack(nonzero(x), -1) if x.ndim else flatnonzero(x)[:, None][:, :0]


@implements("count_nonzero")
def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> ndarray:
    return as_indices(reduced(library.sum, asarray(a, bool), axis, keepdims, dtype=INT32))


@implements("searchsorted")
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None) -> ndarray:
    table, values = asarray(a), asarray(v)
    if "f" in (kind_of(table.dtype), kind_of(values.dtype)) or "b" in (kind_of(table.dtype), kind_of(values.dtype)):
        table, values = promoted(table, values)  # the library compares integers of any two types exactly
    order = None if sorter is None else plain(sorter)
    return as_indices(library_searchsorted(table._array, values._array.reshape(-1), side, order).reshape(values.shape))
