"""Indexing routines: taking and putting elements, choosing among arrays, and generating indices."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import as_shape
from shoal.runtime.device.error_ownership import any_on_device
from shoal.stdlib.algorithms.indexing.advanced_indexing import picked
from shoal.stdlib.core.hints import ArrayLike, ShapeLike
from shoal.stdlib.numpy.creation import along_axis, arange
from shoal.stdlib.numpy.functions import FUNCTIONS, Out, asarray, flat_or_along, implements, into, promoted, scalar
from shoal.stdlib.numpy.joining import stack
from shoal.stdlib.numpy.manipulation import broadcast_arrays, resize
from shoal.stdlib.numpy.ndarray import ndarray, store, wrap, writable
from shoal.stdlib.numpy.promotion import INT32, PYTHON_NUMBERS, index_type, result_type
from shoal.stdlib.numpy.searching import flatnonzero, where


def _integers(indices: Any) -> Any:
    """The indices as an array of integers. Host indices stay on the host, where they can be checked at once."""
    given = (
        indices if isinstance(indices, Array) else asarray(indices) if any_on_device([indices]) else np.asarray(indices)
    )
    if given.dtype.kind not in "biu" and given.size:
        raise TypeError(f"indices must hold integers, not {given.dtype}")
    return given if given.dtype.kind in "iu" else given.astype(INT32)


def _by_mode(indices: Any, length: int, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "raise" or not length:
        return indices
    wide = asarray(indices, np.int64)
    return wide % length if mode == "wrap" else wide.clip(0, length - 1)


@implements("take")
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: Out = None, mode: str = "raise") -> ndarray:
    x, along = flat_or_along(a, axis)
    key = (*[slice(None)] * along, _by_mode(_integers(indices), x.shape[along], mode))
    return into(out, scalar(picked(x._array, key)))


def _along_axis_key(shape: Sequence[int], indices: ArrayLike, axis: int) -> tuple[ndarray, ...]:
    given = asarray(indices)
    if given.dtype.kind not in "iu":
        raise IndexError(f"indices must hold integers, not {given.dtype}")
    if given.ndim != len(shape):
        raise ValueError(f"indices has shape {given.shape}, and needs as many axes as the array's, {shape}")
    return tuple(given if k == axis else along_axis(arange(n, dtype=INT32), k, len(shape)) for k, n in enumerate(shape))


@implements("take_along_axis")
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> ndarray:
    x, along = flat_or_along(arr, axis)
    return x[_along_axis_key(x.shape, indices, along)]


@implements("put_along_axis")
def put_along_axis(arr: Array, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    x = wrap(writable(arr))
    if axis is None:
        x.flat[asarray(indices)] = values
    else:
        x[_along_axis_key(x.shape, indices, flat_or_along(x, axis)[1])] = values


@implements("put")
def put(a: Array, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    if (values := asarray(v, a.dtype)).size:
        wrap(writable(a)).flat[_by_mode(_integers(ind), a.size, mode).reshape(-1)] = values


@implements("putmask")
def putmask(a: Array, /, mask: ArrayLike, values: ArrayLike) -> None:
    new = asarray(values, a.dtype)
    copyto(a, new.reshape(()) if new.size == 1 else resize(new, a.shape), where=asarray(mask, bool).reshape(a.shape))


@implements("place")
def place(arr: Array, mask: ArrayLike, vals: ArrayLike) -> None:
    put(arr, flatnonzero(asarray(mask).reshape(arr.shape)), vals)


@implements("copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: ArrayLike = True) -> None:
    values = asarray(src, result_type(dst, src) if type(src) in PYTHON_NUMBERS else None)
    if where is not True and np.can_cast(values.dtype, dst.dtype, casting):
        values = FUNCTIONS["where"](where, asarray(values, dst.dtype), asarray(dst, dst.dtype))
    store(dst, values, "src", casting)


@implements("compress")
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Out = None) -> ndarray:
    mask = asarray(condition)
    if mask.ndim != 1:
        raise ValueError(f"condition must have one axis, not shape {mask.shape}")
    return take(a, flatnonzero(mask), axis, out)


@implements("extract")
def extract(condition: ArrayLike, arr: ArrayLike) -> ndarray:
    return take(arr, flatnonzero(condition))


@implements("choose")
def choose(a: ArrayLike, choices: Any, out: Out = None, mode: str = "raise") -> ndarray:
    which, *options = broadcast_arrays(_by_mode(asarray(_integers(a)), len(choices), mode), *promoted(*choices))
    if mode == "raise" and ((which < 0) | (which >= len(options))).any():
        raise ValueError(f"a holds an index that is out of range for {len(options)} choices")
    return into(out, take_along_axis(stack(options), which[None], 0)[0])


@implements("select")
def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> ndarray:
    if not len(condlist) or len(condlist) != len(choicelist):
        raise ValueError(f"select needs a choice for each condition, not {len(choicelist)} for {len(condlist)}")
    *choices, result = promoted(*choicelist, default)
    for condition, choice in reversed(list(zip(map(asarray, condlist), choices, strict=True))):
        if condition.dtype != bool:
            raise TypeError(f"each of condlist must be a mask, not {condition.dtype}")
        result = where(condition, choice, result)
    return result


@implements("ndenumerate")
def ndenumerate(arr: ArrayLike) -> Iterator[tuple[tuple[int, ...], ndarray]]:
    x = asarray(arr)
    return zip(np.ndindex(x.shape), x.flat, strict=True)


@implements("ix_")
def ix_(*args: ArrayLike) -> tuple[ndarray, ...]:
    arrays = [asarray(arg) for arg in args]
    if any(x.ndim != 1 for x in arrays):
        raise ValueError("each argument of ix_ must have one axis")
    lists = [flatnonzero(x) if x.dtype == bool or not x.size else x for x in arrays]
    return tuple(along_axis(x, axis, len(lists)) for axis, x in enumerate(lists))


def _element_strides(shape: Sequence[int], order: str) -> list[int]:
    return [math.prod(shape[:k] if order == "F" else shape[k + 1 :]) for k in range(len(shape))]


@implements("unravel_index")
def unravel_index(indices: ArrayLike, shape: ShapeLike, order: str = "C") -> tuple[ndarray, ...]:
    flat, sizes = asarray(_integers(indices), index_type()), as_shape(shape)
    if ((flat < 0) | (flat >= math.prod(sizes))).any():
        raise ValueError(f"indices holds an index that is out of range for shape {sizes}")
    return tuple(flat // step % size for size, step in zip(sizes, _element_strides(sizes, order), strict=True))


@implements("ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: ShapeLike, mode: Any = "raise", order: str = "C") -> ndarray:
    sizes = as_shape(dims)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    flat = asarray(0, index_type())
    for given, size, step, rule in zip(multi_index, sizes, _element_strides(sizes, order), modes, strict=True):
        index = asarray(_by_mode(_integers(given), size, rule), index_type())
        if rule == "raise" and ((index < 0) | (index >= size)).any():
            raise ValueError(f"multi_index holds an index that is out of range for an axis of length {size}")
        flat = flat + index * step
    return flat
