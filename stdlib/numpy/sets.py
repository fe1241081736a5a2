"""Set routines, which rest on a sort and a binary search."""

from __future__ import annotations

from typing import Any, NamedTuple

from shoal.stdlib.algorithms.search.unique_api import unique as library_unique
from shoal.stdlib.core.hints import ArrayLike
from shoal.stdlib.numpy.creation import full
from shoal.stdlib.numpy.functions import as_indices, asarray, implements, plain, promoted
from shoal.stdlib.numpy.joining import concatenate
from shoal.stdlib.numpy.ndarray import ndarray, wrap
from shoal.stdlib.numpy.searching import flatnonzero, searchsorted, sort


class UniqueAllResult(NamedTuple):
    values: ndarray
    indices: ndarray
    inverse_indices: ndarray
    counts: ndarray


class UniqueCountsResult(NamedTuple):
    values: ndarray
    counts: ndarray


class UniqueInverseResult(NamedTuple):
    values: ndarray
    inverse_indices: ndarray


@implements("unique")
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    x = plain(ar)
    flags = return_index, return_inverse, return_counts
    found = library_unique(x if x.ndim else x.reshape(1), *flags, axis, equal_nan=equal_nan)
    if not any(flags):
        return wrap(found)
    results = [wrap(found[0]), *map(as_indices, found[1:])]
    if return_inverse and not x.ndim:
        results[1 + return_index] = results[1 + return_index].reshape(())
    return tuple(results)


@implements("unique_all")
def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


@implements("unique_counts")
def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@implements("unique_inverse")
def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@implements("unique_values")
def unique_values(x: ArrayLike, /) -> ndarray:
    return asarray(unique(x, equal_nan=False))


def _look_up(values: ndarray, table: ndarray) -> tuple[ndarray, ndarray]:
    """Whether each value is in the sorted table, which isn't empty; and if so, where."""
    places = searchsorted(table, values).clip(max=len(table) - 1)
    return table.take(places) == values, places


@implements("isin")
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> ndarray:
    values, table = asarray(element), asarray(test_elements)
    if not table.size:
        return full(values.shape, bool(invert))
    if values.dtype.kind not in "iu" or table.dtype.kind not in "iu":
        values, table = promoted(values, table)
    is_found, _ = _look_up(values, sort(table, None))
    return ~is_found if invert else is_found


@implements("in1d")
def in1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, invert: bool = False) -> ndarray:
    """`isin` with one axis, under the name that NumPy had until 2.4."""
    return isin(ar1, ar2, invert=invert).reshape(-1)


@implements("intersect1d")
def intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (left, left_first), (right, right_first) = (
        unique(x, return_index=True) for x in promoted(asarray(ar1), asarray(ar2))
    )
    is_common, places = _look_up(left, right) if right.size else (full(left.shape, False), left_first)
    kept = flatnonzero(is_common)
    return (left[kept], left_first[kept], right_first[places[kept]]) if return_indices else left[kept]


@implements("union1d")
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> ndarray:
    return asarray(unique(concatenate(promoted(ar1, ar2), None)))


@implements("setdiff1d")
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> ndarray:
    values = asarray(ar1).reshape(-1) if assume_unique else asarray(unique(ar1))
    return values[isin(values, ar2, invert=True)]


@implements("setxor1d")
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> ndarray:
    values, counts = unique_counts(concatenate((unique(ar1), unique(ar2))))
    return values[counts == 1]
