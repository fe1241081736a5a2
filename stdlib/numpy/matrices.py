"""Building matrices, and their diagonals and triangles."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import strided
from shoal.runtime.device.api import DeviceLike
from shoal.stdlib.core.hints import ArrayLike, DTypeLike
from shoal.stdlib.numpy.creation import arange, ones, zeros
from shoal.stdlib.numpy.functions import asarray, implements, mapped
from shoal.stdlib.numpy.ndarray import ndarray, wrap, writable
from shoal.stdlib.numpy.promotion import INT32, as_dtype, default_int, result_type


@implements("eye")
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: DeviceLike = None,
    like: object = None,
) -> ndarray:
    result = zeros((N, N if M is None else M), dtype, order, device=device)
    diagonal(result, k)[...] = 1
    return result


@implements("identity")
def identity(n: int, dtype: DTypeLike | None = None, *, like: object = None) -> ndarray:
    return eye(n, dtype=dtype)


@implements("diagonal")
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    x, offset = asarray(a), operator.index(offset)
    axes = normalize_axis_tuple((axis1, axis2), x.ndim)
    matrices = x.transpose([*(k for k in range(x.ndim) if k not in axes), *axes])
    corner = matrices[..., max(-offset, 0) :, max(offset, 0) :]._layout
    shape, strides = corner.shape, corner.strides
    layout = strided(corner.element, (*shape[:-2], min(shape[-2:])), (*strides[:-2], sum(strides[-2:])), corner.offset)
    return wrap(x._array._with(layout))


@implements("diag")
def diag(v: ArrayLike, k: int = 0) -> ndarray:
    x = asarray(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, not shape {x.shape}")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


@implements("diagflat")
def diagflat(v: ArrayLike, k: int = 0) -> ndarray:
    x = asarray(v)
    result = zeros((x.size + abs(operator.index(k)),) * 2, x.dtype)
    diagonal(result, k)[...] = x.reshape(-1)
    return result


@implements("fill_diagonal")
def fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> None:
    x = asarray(writable(a))
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError(f"a must be a matrix, or have axes of one length, not shape {x.shape}")
    if wrap and x.ndim == 2:
        x.flat[:: x.shape[1] + 1] = val
        return
    while x.ndim > 1:
        x = diagonal(x)
    x.flat[:] = val


@implements("tri")
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None, *, like: object = None) -> ndarray:
    rows, columns = operator.index(N), operator.index(N if M is None else M)
    shift = min(max(operator.index(k), -rows), columns)
    return asarray(arange(shift, shift + rows, dtype=INT32)[:, None] >= arange(columns, dtype=INT32), as_dtype(dtype))


def _triangle(m: ArrayLike, k: int, is_lower: bool) -> ndarray:
    if not (x := asarray(m)).ndim:
        raise ValueError("a triangle is taken of an array that has at least one axis")
    is_below = tri(x.shape[-2:][0], x.shape[-1], operator.index(k) - (not is_lower), bool)
    return mapped(np.where, is_below if is_lower else ~is_below, x, x.dtype.type(0))


@implements("tril")
def tril(m: ArrayLike, k: int = 0) -> ndarray:
    return _triangle(m, k, True)


@implements("triu")
def triu(m: ArrayLike, k: int = 0) -> ndarray:
    return _triangle(m, k, False)


@implements("diag_indices")
def diag_indices(n: int, ndim: int = 2) -> tuple[ndarray, ...]:
    return (arange(n),) * ndim


@implements("diag_indices_from")
def diag_indices_from(arr: ArrayLike) -> tuple[ndarray, ...]:
    shape = asarray(arr).shape
    if len(shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"arr must have at least two axes, all of one length, not shape {shape}")
    return diag_indices(shape[0], len(shape))


@implements("tril_indices")
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[ndarray, ...]:
    return tuple(tri(n, m, k, bool).nonzero())


@implements("triu_indices")
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[ndarray, ...]:
    return tuple((~tri(n, m, operator.index(k) - 1, bool)).nonzero())


@implements("mask_indices")
def mask_indices(n: int, mask_func: Callable[[ndarray, int], ArrayLike], k: int = 0) -> tuple[ndarray, ...]:
    return tuple(asarray(mask_func(ones((n, n), int), k)).nonzero())


@implements("tril_indices_from")
def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[ndarray, ...]:
    rows, columns = asarray(arr).shape
    return tril_indices(rows, k, columns)


@implements("triu_indices_from")
def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[ndarray, ...]:
    rows, columns = asarray(arr).shape
    return triu_indices(rows, k, columns)


@implements("vander")
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> ndarray:
    points = asarray(x)
    if points.ndim != 1:
        raise ValueError(f"x must have one axis, not shape {points.shape}")
    shape = len(points), len(points) if N is None else operator.index(N)
    factors = asarray(points, result_type(points, default_int()))[:, None]._broadcast(shape).copy()
    factors[:, :1] = 1
    powers = factors.cumprod(1)
    return powers if increasing else powers[:, ::-1]
