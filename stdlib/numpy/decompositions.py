"""`numpy.linalg`'s decompositions, eigenvalues and determinants, for stacks of matrices of any shape and type."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from shoal.dsl.scalars import BF16, float_info, kind_of
from shoal.runtime.array.arrays import Array
from shoal.stdlib.algorithms.linalg import cholesky as library_cholesky
from shoal.stdlib.algorithms.linalg import jacobi, lu, schur
from shoal.stdlib.algorithms.linalg import qr as householder
from shoal.stdlib.core.hints import ArrayLike, Shape
from shoal.stdlib.numpy.creation import empty, ones, zeros
from shoal.stdlib.numpy.functions import asarray, implements, inexact, scalar
from shoal.stdlib.numpy.manipulation import broadcast_to
from shoal.stdlib.numpy.matrices import eye
from shoal.stdlib.numpy.ndarray import ndarray, wrap


class EigResult(NamedTuple):
    eigenvalues: ndarray
    eigenvectors: ndarray


class EighResult(NamedTuple):
    eigenvalues: ndarray
    eigenvectors: ndarray


class QRResult(NamedTuple):
    Q: ndarray
    R: ndarray


class SlogdetResult(NamedTuple):
    sign: ndarray
    logabsdet: ndarray


class SVDResult(NamedTuple):
    U: ndarray
    S: ndarray
    Vh: ndarray


def as_matrices(a: ArrayLike, must_be_square: bool = False) -> ndarray:
    """A stack of matrices, checked, and as floats or complex numbers."""
    x = inexact(a)
    if x.ndim < 2:
        raise LinAlgError(f"{x.ndim}-dimensional array given. Array must be at least two-dimensional")
    if must_be_square and x.shape[-1] != x.shape[-2]:
        raise LinAlgError(f"Last 2 dimensions of the array must be square, not {x.shape[-2:]}")
    if x.dtype in (np.float16, BF16.dtype):
        raise TypeError(f"array type {x.dtype} is unsupported in linalg: use astype(float32)")
    return x


def stacked(x: ndarray) -> Array:
    """The matrices with one batch axis, as the library takes them."""
    return x._array.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])


def unstacked(result: Array, like: ndarray) -> ndarray:
    """A result of the library's, in C order and with the batch axes of `like`."""
    contiguous = result if result._is_contiguous else result.copy()
    return scalar(contiguous.reshape(like.shape[:-2] + result.shape[1:]))


def identities(like: ndarray, shape: Shape) -> ndarray:
    """An identity of that shape for each matrix, as a read-only view."""
    return broadcast_to(eye(shape[0], shape[1], dtype=like.dtype), like.shape[:-2] + shape)


def _real_type(x: ndarray) -> np.dtype[Any]:
    return float_info(x.dtype).dtype


@implements("linalg.cholesky")
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> ndarray:
    x = as_matrices(a, must_be_square=True)
    if not x.size:
        return x.copy()
    lower = library_cholesky.cholesky(stacked(x.mT if upper else x))
    return unstacked(lower.transpose(0, 2, 1) if upper else lower, x)


@implements("linalg.qr")
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"mode must be 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    x = as_matrices(a)
    batch, (m, n) = x.shape[:-2], x.shape[-2:]
    factors = householder.factor(stacked(x)) if x.size else None
    count = m if mode in ("complete", "raw") else min(m, n)
    r = unstacked(factors.r, x) if factors else zeros((*batch, min(m, n), n), x.dtype)
    if count > n:
        r, top = zeros(x.shape, x.dtype), r
        r[..., :n, :] = top
    if mode == "raw":
        if not factors:
            return r.mT, empty((*batch, min(m, n)), x.dtype)
        r[..., : min(m, n)] += unstacked(factors.vectors, x) - identities(x, (m, min(m, n)))
        return r.mT, unstacked(factors.taus, x)
    if mode == "r":
        return r
    return QRResult(unstacked(factors.q(count), x) if factors else identities(x, (m, count)).copy(), r)


def _hermitian_eigenproblem(a: ArrayLike, triangle: str, has_vectors: bool) -> EighResult:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO argument must be 'L' or 'U', not {triangle!r}")
    x = as_matrices(a, must_be_square=True)
    if not x.size:
        return EighResult(empty(x.shape[:-1], _real_type(x)), x.copy())
    values, vectors = jacobi.eigh(stacked(x if triangle.upper() == "L" else x.mT.conj()), has_vectors)
    return EighResult(unstacked(values, x), unstacked(vectors, x))


@implements("linalg.eigh")
def eigh(a: ArrayLike, UPLO: str = "L") -> EighResult:
    return _hermitian_eigenproblem(a, UPLO, has_vectors=True)


@implements("linalg.eigvalsh")
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> ndarray:
    return _hermitian_eigenproblem(a, UPLO, has_vectors=False).eigenvalues


def _general_eigenproblem(a: ArrayLike, has_vectors: bool) -> list[ndarray]:
    """NumPy gave real results for real matrices with real eigenvalues, until 2.5. This follows the installed one."""
    x = as_matrices(a, must_be_square=True)
    dtype = np.linalg.eigvals(np.ones((1, 1), x.dtype)).dtype
    if not x.size:
        return [empty(x.shape[:-1], dtype), x.astype(dtype)]
    results = [wrap(result) for result in schur.eig(stacked(x), has_vectors) if result is not None]
    is_real = kind_of(dtype) == "f" and not results[0].imag.any()
    return [unstacked(result.real._array if is_real else result._array, x) for result in results]


@implements("linalg.eig")
def eig(a: ArrayLike) -> EigResult:
    return EigResult(*_general_eigenproblem(a, has_vectors=True))


@implements("linalg.eigvals")
def eigvals(a: ArrayLike) -> ndarray:
    return _general_eigenproblem(a, has_vectors=False)[0]


@implements("linalg.svd")
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """As `numpy.linalg.svd`, on the device. `hermitian` changes nothing."""
    x = as_matrices(a)
    (m, n), count = x.shape[-2:], min(x.shape[-2:])
    if not x.size:
        s = empty((*x.shape[:-2], count), _real_type(x))
        shapes = ((m, m), (n, n)) if full_matrices else ((m, count), (count, n))
        return SVDResult(identities(x, shapes[0]).copy(), s, identities(x, shapes[1]).copy()) if compute_uv else s
    values, vectors = jacobi.svd(stacked(x), bool(compute_uv), bool(full_matrices))
    s = unstacked(values, x)
    return SVDResult(unstacked(vectors.u, x), s, unstacked(vectors.vh, x)) if vectors else s


@implements("linalg.svdvals")
def svdvals(x: ArrayLike, /) -> ndarray:
    return asarray(svd(x, compute_uv=False))


@implements("linalg.det")
def det(a: ArrayLike) -> ndarray:
    x = as_matrices(a, must_be_square=True)
    return unstacked(lu.determinants(stacked(x)).value, x) if x.size else scalar(ones(x.shape[:-2], x.dtype))


@implements("linalg.slogdet")
def slogdet(a: ArrayLike) -> SlogdetResult:
    x = as_matrices(a, must_be_square=True)
    if not x.size:
        return SlogdetResult(scalar(ones(x.shape[:-2], x.dtype)), scalar(zeros(x.shape[:-2], _real_type(x))))
    found = lu.determinants(stacked(x))
    return SlogdetResult(unstacked(found.sign, x), unstacked(found.log_abs, x))
