"""Products of vectors, matrices and tensors. Each contraction is the library's `matmul`, or a sum of fused products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from shoal.runtime.device.deferral import finish_reading
from shoal.stdlib.algorithms.matmul.api import matmul as library_matmul
from shoal.stdlib.core.hints import ArrayLike, DTypeLike
from shoal.stdlib.numpy.creation import empty
from shoal.stdlib.numpy.functions import Out, asarray, implements, into, scalar
from shoal.stdlib.numpy.joining import stack
from shoal.stdlib.numpy.manipulation import moveaxis
from shoal.stdlib.numpy.matrices import diagonal
from shoal.stdlib.numpy.ndarray import ndarray, wrap
from shoal.stdlib.numpy.promotion import result_type


def _common(a: ArrayLike, b: ArrayLike, dtype: DTypeLike | None = None) -> tuple[ndarray, ndarray]:
    x, y = asarray(a), asarray(b)
    wanted = result_type(x, y) if dtype is None else dtype
    return asarray(x, wanted), asarray(y, wanted)


@implements("matmul")
def matmul(x1: ArrayLike, x2: ArrayLike, /, out: Out = None, *, dtype: DTypeLike | None = None) -> ndarray:
    x, y = _common(x1, x2, dtype)
    if x.ndim == y.ndim == 1:
        product = scalar(library_matmul(x._array, y._array, empty((), x.dtype)._array))
    else:
        product = wrap(library_matmul(x._array, y._array))
    finish_reading([x._storage, y._storage])
    return into(out, product)


@implements("dot")
def dot(a: ArrayLike, b: ArrayLike, out: Out = None) -> ndarray:
    x, y = asarray(a), asarray(b)
    if not x.ndim or not y.ndim:
        return into(out, x * y)
    return matmul(x, y, out) if y.ndim <= 2 else into(out, tensordot(x, y, (-1, -2)))


@implements("vdot")
def vdot(a: ArrayLike, b: ArrayLike, /) -> ndarray:
    return matmul(asarray(a).reshape(-1).conj(), asarray(b).reshape(-1))


@implements("inner")
def inner(a: ArrayLike, b: ArrayLike, /) -> ndarray:
    x, y = asarray(a), asarray(b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


@implements("outer")
def outer(a: ArrayLike, b: ArrayLike, out: Out = None) -> ndarray:
    x, y = asarray(a), asarray(b)
    return into(out, x.reshape(x.size, 1) * y.reshape(y.size))


@implements("tensordot")
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> ndarray:
    x, y = asarray(a), asarray(b)
    given = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    x_summed, y_summed = (normalize_axis_tuple(each, z.ndim) for each, z in zip(given, (x, y), strict=True))
    sizes = [x.shape[k] for k in x_summed]
    if sizes != [y.shape[k] for k in y_summed]:
        raise ValueError(f"axes {x_summed} of shape {x.shape} don't match axes {y_summed} of shape {y.shape}")
    x = x.transpose([*(k for k in range(x.ndim) if k not in x_summed), *x_summed])
    y = y.transpose([*y_summed, *(k for k in range(y.ndim) if k not in y_summed)])
    rows, columns, depth = x.shape[: x.ndim - len(sizes)], y.shape[len(sizes) :], math.prod(sizes)
    product = matmul(x.reshape(math.prod(rows), depth), y.reshape(depth, math.prod(columns)))
    return scalar(product.reshape(rows + columns))


@implements("vecdot")
def vecdot(
    x1: ArrayLike, x2: ArrayLike, /, out: Out = None, *, axis: int = -1, dtype: DTypeLike | None = None
) -> ndarray:
    x, y = (moveaxis(each, axis, -1) for each in _common(x1, x2, dtype))
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"the vectors have different lengths, {x.shape[-1]} and {y.shape[-1]}")
    return into(out, (x.conj() * y).sum(-1, x.dtype))


@implements("matvec")
def matvec(x1: ArrayLike, x2: ArrayLike, /, out: Out = None) -> ndarray:
    return into(out, matmul(x1, asarray(x2)[..., None])[..., 0])


@implements("vecmat")
def vecmat(x1: ArrayLike, x2: ArrayLike, /, out: Out = None) -> ndarray:
    return into(out, matmul(asarray(x1).conj()[..., None, :], x2)[..., 0, :])


@implements("kron")
def kron(a: ArrayLike, b: ArrayLike) -> ndarray:
    x, y = asarray(a), asarray(b)
    rank = max(x.ndim, y.ndim)
    blocks, within = ((1,) * (rank - z.ndim) + z.shape for z in (x, y))
    product = x.reshape([n for size in blocks for n in (size, 1)]) * y.reshape(
        [n for size in within for n in (1, size)]
    )
    return product.reshape([m * n for m, n in zip(blocks, within, strict=True)])


@implements("cross")
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> ndarray:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = _common(moveaxis(a, axisa, -1), moveaxis(b, axisb, -1))
    if not {x.shape[-1], y.shape[-1]} <= {2, 3}:
        raise ValueError(f"cross takes vectors of 2 or 3 components, not {x.shape[-1]} and {y.shape[-1]}")
    u: list[Any]
    v: list[Any]
    u, v = ([z[..., k] if k < z.shape[-1] else 0 for k in range(3)] for z in (x, y))
    if x.shape[-1] == y.shape[-1] == 2:
        return asarray(u[0] * v[1] - u[1] * v[0])
    return moveaxis(stack([u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2] for k in range(3)], -1), -1, axisc)


@implements("trace")
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None, out: Out = None
) -> ndarray:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)
