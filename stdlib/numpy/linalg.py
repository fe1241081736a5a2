"""`numpy.linalg`'s equations, inverses and products. Its `decompositions` and `norms` have files of their own."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from shoal.dsl.scalars import float_info
from shoal.stdlib.algorithms.linalg import lu
from shoal.stdlib.core.element_ops import squared_abs
from shoal.stdlib.core.hints import ArrayLike, DTypeLike
from shoal.stdlib.numpy import matrices, products
from shoal.stdlib.numpy.creation import empty
from shoal.stdlib.numpy.decompositions import as_matrices, identities, stacked, svd, svdvals, unstacked
from shoal.stdlib.numpy.functions import Out, asarray, implements, inexact, into, mapped, promoted
from shoal.stdlib.numpy.manipulation import broadcast_to, matrix_transpose, moveaxis
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.norms import Order, norm
from shoal.stdlib.numpy.promotion import INT32, index_type

_NOT_GIVEN: Any = object()


def _solved(a: ndarray, b: ndarray, is_checked: bool = True) -> ndarray:
    """`solve` for matrices of one type, whose batches broadcast."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    b = broadcast_to(b, batch + b.shape[-2:])
    if not b.size:
        return b.copy()
    if a.ndim == 2 and batch:  # one factorisation serves all
        side_by_side = moveaxis(b, -2, 0)
        solutions = _solved(a, side_by_side.reshape(len(a), -1), is_checked)
        return moveaxis(solutions.reshape(side_by_side.shape), 0, -2).copy()
    return unstacked(lu.solve(stacked(broadcast_to(a, batch + a.shape[-2:])), stacked(b), is_checked), b)


@implements("linalg.solve")
def solve(a: ArrayLike, b: ArrayLike) -> ndarray:
    x, y = promoted(as_matrices(a, must_be_square=True), inexact(b))
    columns = y[:, None] if y.ndim == 1 else y
    if columns.shape[-2:-1] != x.shape[-1:]:
        raise ValueError(f"solve: b of shape {y.shape} doesn't match a of shape {x.shape}")
    return _solved(x, columns)[..., 0] if y.ndim == 1 else _solved(x, columns)


@implements("linalg.inv")
def inv(a: ArrayLike) -> ndarray:
    x = as_matrices(a, must_be_square=True)
    return _solved(x, identities(x, x.shape[-2:]))


@implements("linalg.tensorsolve")
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> ndarray:
    x, y = asarray(a), asarray(b)
    x = x if axes is None else moveaxis(x, axes, range(-len(axes), 0))
    n = math.prod(x.shape[y.ndim :])
    if x.size != n * n:
        raise LinAlgError(f"tensorsolve needs as many equations as unknowns, but a has shape {x.shape} and b {y.shape}")
    return solve(x.reshape(n, n), y.reshape(y.size)).reshape(x.shape[y.ndim :])


@implements("linalg.tensorinv")
def tensorinv(a: ArrayLike, ind: int = 2) -> ndarray:
    x = asarray(a)
    if ind < 1:
        raise ValueError(f"ind must be positive, not {ind}")
    return inv(x.reshape(math.prod(x.shape[:ind]), math.prod(x.shape[ind:]))).reshape(x.shape[ind:] + x.shape[:ind])


def _relative_tolerance(x: ndarray) -> float:
    """The share of the largest singular value that rounding errors can explain."""
    return max(x.shape[-2:]) * float(float_info(x.dtype).eps)


def _cutoff(s: ndarray, share: ArrayLike) -> ndarray:
    """That share of each matrix's largest singular value."""
    return s[..., :1] * (share if isinstance(share, float) else asarray(share, s.dtype)[..., None])


def _reciprocal_above(value: float, cutoff: float) -> float:
    return 1 / value if value > cutoff else 0


@implements("linalg.pinv")
def pinv(a: ArrayLike, rcond: ArrayLike | None = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN) -> ndarray:
    x = as_matrices(a)
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ValueError("rtol and rcond can't both be set")
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN and float_info(x.dtype).bits == 64 else None if rtol is _NOT_GIVEN else rtol
    u, s, vh = svd(x, full_matrices=False)
    inverted = mapped(_reciprocal_above, s, _cutoff(s, _relative_tolerance(x) if rcond is None else rcond))
    return products.matmul(vh.mT.conj() * inverted[..., None, :], u.mT.conj())


@implements("linalg.lstsq")
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    x, y = promoted(as_matrices(a), inexact(b))
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y):
        raise LinAlgError(f"Incompatible dimensions: a has shape {x.shape}, and b has {y.shape}")
    (m, n), columns = x.shape, y[:, None] if y.ndim == 1 else y
    u, s, vh = svd(x, full_matrices=False)
    share = _relative_tolerance(x) if rcond is None else float(rcond if rcond >= 0 else float_info(x.dtype).eps)
    inverted = mapped(_reciprocal_above, s, _cutoff(s, share))
    solution, rank = vh.T.conj() @ (inverted[:, None] * (u.T.conj() @ columns)), (inverted != 0).sum(dtype=INT32)
    is_overdetermined = m > n and int(rank) == n
    residuals = mapped(squared_abs, columns - x @ solution).sum(0) if is_overdetermined else empty(0, s.dtype)
    return solution[:, 0] if y.ndim == 1 else solution, residuals, rank, s


@implements("linalg.matrix_rank")
def matrix_rank(
    A: ArrayLike, tol: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike | None = None
) -> ndarray:
    x = inexact(A)
    if tol is not None and rtol is not None:
        raise ValueError("tol and rtol can't both be set")
    if x.ndim < 2:
        return x.any().astype(index_type())
    s = svdvals(x)
    cutoff = _cutoff(s, _relative_tolerance(x) if rtol is None else rtol) if tol is None else asarray(tol)[..., None]
    return (s > cutoff).sum(-1, index_type())


def _infinite_if_singular(ratio: float, has_nan: bool) -> float:
    return math.inf if math.isnan(ratio) and not has_nan else ratio


@implements("linalg.cond")
def cond(x: ArrayLike, p: Order = None) -> ndarray:
    a = as_matrices(x, must_be_square=p not in (None, 2, -2))
    if 0 in a.shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2, -2):
        s = svdvals(a)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        inverse = _solved(a, identities(a, a.shape[-2:]), is_checked=False)
        ratio = norm(a, p, (-2, -1)) * norm(inverse, p, (-2, -1))
    return mapped(_infinite_if_singular, ratio, (a != a).any((-2, -1)))


@implements("linalg.matrix_power")
def matrix_power(a: ArrayLike, n: int) -> ndarray:
    x, exponent = asarray(a), operator.index(n)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise LinAlgError(f"Last 2 dimensions of the array must be square, but its shape is {x.shape}")
    if exponent < 0:
        return matrix_power(inv(x), -exponent)
    if exponent < 2:
        return (x if exponent else identities(x, x.shape[-2:])).copy()
    result = x
    for bit in f"{exponent:b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


@implements("linalg.multi_dot")
def multi_dot(arrays: Sequence[ArrayLike], *, out: Out = None) -> ndarray:
    """As `numpy.linalg.multi_dot`: a chain of products, in the order that takes the fewest multiplications."""
    chain = [asarray(array) for array in arrays]
    if len(chain) < 2:
        raise ValueError("Expecting at least two arrays")
    if len(chain) == 2:
        return products.dot(chain[0], chain[1], out)
    if any(x.ndim != 2 for x in chain[1:-1]) or not {chain[0].ndim, chain[-1].ndim} <= {1, 2}:
        raise LinAlgError("multi_dot takes matrices, though the first and the last may be vectors")
    sizes = [math.prod(chain[0].shape[:-1]), *(len(x) for x in chain[1:]), math.prod(chain[-1].shape[1:])]

    @functools.cache
    def best_split(start: int, stop: int) -> tuple[int, int]:
        """The least cost of `chain[start:stop]`, and where its last product divides it."""
        costs = (
            (best_split(start, k)[0] + best_split(k, stop)[0] + sizes[start] * sizes[k] * sizes[stop], k)
            for k in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> ndarray:
        middle = best_split(start, stop)[1]
        return chain[start] if middle == start else product(start, middle) @ product(middle, stop)

    return into(out, product(0, len(chain)))


# The array API standard's forms of functions that `numpy` itself has.


@implements("linalg.cross")
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> ndarray:
    x, y = asarray(x1), asarray(x2)
    if x.shape[axis] != 3 or y.shape[axis] != 3:
        raise ValueError(f"linalg.cross takes vectors of 3 components, not {x.shape[axis]} and {y.shape[axis]}")
    return products.cross(x, y, axis=axis)


@implements("linalg.outer")
def outer(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    x, y = asarray(x1), asarray(x2)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError(f"linalg.outer takes arrays of one axis, not of shapes {x.shape} and {y.shape}")
    return products.outer(x, y)


@implements("linalg.diagonal")
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> ndarray:
    return matrices.diagonal(x, offset, -2, -1)


@implements("linalg.trace")
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> ndarray:
    return products.trace(x, offset, -2, -1, dtype)


@implements("linalg.matmul")
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> ndarray:
    return products.matmul(x1, x2)


@implements("linalg.tensordot")
def tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: Any = 2) -> ndarray:
    return products.tensordot(x1, x2, axes)


@implements("linalg.vecdot")
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> ndarray:
    return products.vecdot(x1, x2, axis=axis)


@implements("linalg.matrix_transpose")
def _matrix_transpose(x: ArrayLike, /) -> ndarray:
    return matrix_transpose(x)
