"""Dense linear algebra on one thread's small matrices of floats. Everything here is kernel code.

Each routine works in `local` arrays. Up to size 4 its loops are unrolled, so those live in registers. No step is
skipped merely because an entry is zero, since its derivative need not be: that keeps the gradients of this code right.
Jacobi's method is not differentiated: `spectral_derivatives` supplies the derivatives of its results.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.builtins.bits import opaque
from shoal.dsl.builtins.derivatives import constant, surrogate
from shoal.dsl.builtins.metaprogramming import scalars_of, target, type_of
from shoal.dsl.builtins.python import unroll
from shoal.dsl.builtins.spectral_derivatives import with_eigh_derivative, with_svd_derivative
from shoal.dsl.builtins.storage import local
from shoal.dsl.vectors import mat, vec

# Kernel values, whose shapes and element types are known only when the kernel is compiled.
Matrix: TypeAlias = Any
Vector: TypeAlias = Any
LocalArray: TypeAlias = Any
Rotation: TypeAlias = tuple[float, float]  # a cosine and a sine

_MAX_UNROLLED = 4
_MAX_SWEEPS = 30  # Jacobi's method converges quadratically, in about ten sweeps at size 16


def _loop(size: int, start: int, stop: int) -> range:
    """Off a GPU, compile time is quadratic in a long array's accesses, so the driver mustn't unroll either."""
    if size <= _MAX_UNROLLED:
        return unroll(start, stop)
    return range(start, stop if target().kind == "gpu" else opaque(stop))


def _element_type(a: Matrix) -> Any:
    return type_of(scalars_of(a)[0])


def _to_local(a: Matrix) -> LocalArray:
    work = local(_element_type(a), a.shape)
    for r in _loop(max(a.shape), 0, a.shape[0]):
        for c, entry in enumerate(a[r]):
            work[r, c] = entry
    return work


def _to_matrix(work: LocalArray, rows: int, columns: int) -> Matrix:
    a = mat(rows, columns, work.dtype)()
    for r in _loop(max(work.shape), 0, rows):
        a[r] = tuple(work[r, c] for c in unroll(columns))
    return a


def _diagonal(work: LocalArray, size: int) -> Vector:
    return vec(size, work.dtype)(*[work[k, k] for k in unroll(size)])


def _identity(dtype: Any, size: int) -> LocalArray:
    work = local(dtype, (size, size))
    for k in _loop(size, 0, size):
        work[k, k] = 1
    return work


def _swap_rows(work: LocalArray, p: int, q: int) -> None:
    for k in _loop(max(work.shape), 0, work.shape[1]):
        work[p, k], work[q, k] = work[q, k], work[p, k]


def _add_row(work: LocalArray, row: int, source: int, factor: float) -> None:
    for k in _loop(max(work.shape), 0, work.shape[1]):
        work[row, k] += factor * work[source, k]


def _negate_row(work: LocalArray, row: int) -> None:
    for k in _loop(max(work.shape), 0, work.shape[1]):
        work[row, k] = -work[row, k]


def _rotate(work: LocalArray, p: int, q: int, k: int, rotation: Rotation) -> None:
    """Rotates rows `p` and `q` in column `k`."""
    (cosine, sine), x, y = rotation, work[p, k], work[q, k]
    work[p, k], work[q, k] = cosine * x - sine * y, sine * x + cosine * y


def _equilibrated(a: Matrix) -> tuple[Matrix, float]:
    """`a` scaled by a power of two, so that its squares neither overflow nor vanish, and the factor that undoes it."""
    dtype, largest = _element_type(a), np.max(abs(a))
    scale, inverse = dtype(1), dtype(1)
    for exponent in (512, 256, 128, 64, 32, 16):
        if exponent < np.finfo(dtype).maxexp:
            is_large, is_small = largest > 2.0**exponent, largest < 2.0**-exponent
            factor = dtype(2.0**-exponent if is_large else 2.0**exponent if is_small else 1.0)
            inverse *= dtype(2.0**exponent if is_large else 2.0**-exponent if is_small else 1.0)
            scale, largest = scale * factor, largest * factor
    return a * scale, inverse


def _is_negligible(square: float) -> bool:
    """Whether a sum of squares from an equilibrated matrix is so small that underflow has cost it digits."""
    limits = np.finfo(type_of(square))
    return bool(square < limits.tiny / limits.eps)


def determinant(a: Matrix) -> Any:
    """Laplace's expansion up to size 4, and elimination beyond."""
    size = a.shape[0]
    if size == 2:
        return a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]
    if size == 3:
        return a[0] @ np.cross(a[1], a[2])
    if size == 4:
        terms = (0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 1, 2), (1, 2, 0, 3), (1, 3, 2, 0), (2, 3, 0, 1)
        return sum(_minor(a, 0, i, j) * _minor(a, 2, k, m) for i, j, k, m in terms)
    return _product_of_pivots(_to_local(a), size)


def _minor(a: Matrix, row: int, i: int, j: int) -> Any:
    return a[row, i] * a[row + 1, j] - a[row, j] * a[row + 1, i]


def _product_of_pivots(work: LocalArray, size: int) -> Any:
    """Complete pivoting leaves a singular matrix's zero pivots to the last, where its derivative is still right."""
    product = work.dtype(1)
    for k in _loop(size, 0, size):
        row, column = k, k
        for r in _loop(size, k, size):
            for c in _loop(size, k, size):
                if abs(work[r, c]) > abs(work[row, column]) or np.isnan(work[r, c]):
                    row, column = r, c
        _swap_rows(work, k, row)
        _swap_rows(work.T, k, column)
        pivot = work[k, k]
        product *= pivot if (row == k) == (column == k) else -pivot
        if pivot != 0:
            for r in _loop(size, k + 1, size):
                _add_row(work, r, k, -work[r, k] / pivot)
    return product


def solve(a: Matrix, b: Matrix | Vector) -> Matrix | Vector:
    """Gaussian elimination with partial pivoting, and back substitution."""
    size, is_vector = a.shape[0], len(b.shape) == 1
    work, x = _to_local(a), local(_element_type(a), (size, 1)) if is_vector else _to_local(b)
    if is_vector:
        for k in unroll(size):
            x[k, 0] = b[k]
    for k in _loop(size, 0, size - 1):
        for r in _loop(size, k + 1, size):
            if abs(work[r, k]) > abs(work[k, k]):
                _swap_rows(work, k, r)
                _swap_rows(x, k, r)
        for r in _loop(size, k + 1, size):
            factor = -work[r, k] / work[k, k]
            _add_row(work, r, k, factor)
            _add_row(x, r, k, factor)
    for done in _loop(size, 0, size):
        k = size - 1 - done
        for c in _loop(size, 0, x.shape[1]):
            x[k, c] /= work[k, k]
        for r in _loop(size, 0, k):
            _add_row(x, r, k, -work[r, k])
    return type_of(b)(*[x[r, 0] for r in unroll(size)]) if is_vector else _to_matrix(x, *b.shape)


def cholesky(a: Matrix) -> Matrix:
    """The lower factor, row by row (Cholesky-Banachiewicz). It reads only the lower triangle."""
    size = a.shape[0]
    given, lower = _to_local(a), local(_element_type(a), a.shape)
    for r in _loop(size, 0, size):
        for c in _loop(size, 0, r + 1):
            rest = given[r, c]
            for k in _loop(size, 0, c):
                rest -= lower[r, k] * lower[c, k]
            lower[r, c] = np.sqrt(rest) if r == c else rest / lower[c, c]
    return _to_matrix(lower, size, size)


def _reflect(work: LocalArray, normal: LocalArray, factor: float, size: int) -> None:
    for c in _loop(size, 0, work.shape[1]):
        along = work.dtype(0)
        for r in _loop(size, 0, len(normal)):
            along += normal[r] * work[r, c]
        for r in _loop(size, 0, len(normal)):
            work[r, c] -= factor * along * normal[r]


def _triangularize(work: LocalArray) -> LocalArray:
    """Turns `work` into R by Householder reflections, with LAPACK's signs. Gives the transpose of Q."""
    rows, columns = work.shape
    size, left, normal = max(rows, columns), _identity(work.dtype, rows), local(work.dtype, rows)
    for k in _loop(size, 0, min(rows - 1, columns)):
        for r in _loop(size, 0, rows):
            normal[r] = work[r, k] if r > k else 0
        head, tail = work[k, k], sum(normal[r] * normal[r] for r in unroll(rows))
        if not _is_negligible(head * head + tail):
            length = np.sqrt(head * head + tail)
            signed = -length if head < 0 else length
            normal[k] = head + signed
            _reflect(work, normal, 1 / (signed * normal[k]), size)
            _reflect(left, normal, 1 / (signed * normal[k]), size)
            if tail == 0:  # LAPACK leaves such a column as it is
                _negate_row(work, k)
                _negate_row(left, k)
        for r in _loop(size, k + 1, rows):
            work[r, k] = 0
    return left


def qr(a: Matrix, is_complete: bool) -> tuple[Matrix, Matrix]:
    rows, columns = a.shape
    scaled, unscale = _equilibrated(a)
    work, inner = _to_local(scaled), rows if is_complete else min(rows, columns)
    left = _triangularize(work)
    return _to_matrix(left.T, rows, inner), _to_matrix(work, inner, columns) * unscale


def _is_diagonal(work: LocalArray, size: int) -> bool:
    """Whether what lies off the diagonal is rounding error. A NaN counts as converged."""
    on, off = work.dtype(0), work.dtype(0)
    for r in _loop(size, 0, size):
        on = max(on, abs(work[r, r]))
        for c in _loop(size, 0, size):
            off = max(off, 0 if c == r else abs(work[r, c]))
    return not off > np.finfo(work.dtype).eps * on


def _jacobi_rotation(first: float, off: float, second: float) -> tuple[Rotation, float, float]:
    """The rotation that diagonalises a symmetric 2 x 2 block from both sides, and the diagonal that it leaves."""
    dtype, half_gap = type_of(off), (second - first) * 0.5
    square, noise = half_gap * half_gap + off * off, np.finfo(dtype).eps * (abs(first) + abs(second))
    if square <= noise * noise or _is_negligible(square):  # a repeated value, for which every basis will do
        return (dtype(1), dtype(0)), first, second
    root = np.sqrt(square)
    tangent = off / (half_gap - root if half_gap < 0 else half_gap + root)
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    return (cosine, tangent * cosine), first - tangent * off, second + tangent * off


def _sweep_until_diagonal(work: LocalArray, size: int, sweep: Any) -> None:
    """One more sweep follows convergence, for the sake of values that are far smaller than the largest."""
    if size == 2:
        sweep()
        return
    for _ in _loop(_MAX_SWEEPS, 0, _MAX_SWEEPS):
        is_last = _is_diagonal(work, size)
        sweep()
        if is_last:
            break


def _sort_diagonal(work: LocalArray, size: int, descending: bool, *bases: LocalArray) -> None:
    """An exchange sort, which takes the rows of the bases along."""
    for p in _loop(size, 0, size - 1):
        for q in _loop(size, p + 1, size):
            if work[p, p] < work[q, q] if descending else work[q, q] < work[p, p]:
                work[p, p], work[q, q] = work[q, q], work[p, p]
                for basis in bases:
                    _swap_rows(basis, p, q)


def _from_lower_triangle(a: Matrix) -> Matrix:
    return type_of(a)(*[a[max(r, c), min(r, c)] for r in unroll(a.shape[0]) for c in unroll(a.shape[0])])


def eigh(a: Matrix) -> tuple[Vector, Matrix]:
    symmetric = _from_lower_triangle(a)
    return with_eigh_derivative(symmetric, *_jacobi_eigh(constant(symmetric)))


def eigvalsh(a: Matrix) -> Vector:
    symmetric = _from_lower_triangle(a)
    values, vectors = _jacobi_eigh(constant(symmetric))
    return surrogate(values, np.sum(vectors * (symmetric @ vectors), axis=0))


def _jacobi_eigh(a: Matrix) -> tuple[Vector, Matrix]:
    """The cyclic Jacobi method."""
    size, (scaled, unscale) = a.shape[0], _equilibrated(a)
    work, basis = _to_local(scaled), _identity(_element_type(a), size)

    def sweep() -> None:
        for p in _loop(size, 0, size - 1):
            for q in _loop(size, p + 1, size):
                rotation, first, second = _jacobi_rotation(work[p, p], work[q, p], work[q, q])
                for k in _loop(size, 0, size):
                    _rotate(work, p, q, k, rotation)
                    _rotate(work.T, p, q, k, rotation)
                    _rotate(basis, p, q, k, rotation)
                work[p, p], work[p, q], work[q, p], work[q, q] = first, 0, 0, second

    _sweep_until_diagonal(work, size, sweep)
    _sort_diagonal(work, size, False, basis)
    return _diagonal(work, size) * unscale, _to_matrix(basis.T, size, size)


def _block_svd(a: float, b: float, c: float, d: float) -> tuple[Rotation, Rotation, float, float]:
    """The rotations from the left and the right that diagonalise [[a, b], [c, d]], and the diagonal that they leave.

    The left one first makes the block symmetric, by the smaller of the two angles that do.
    """
    trace, skew = a + d, b - c
    square = trace * trace + skew * skew
    cosine, sine = type_of(a)(1), type_of(a)(0)
    if not _is_negligible(square):
        scale = (-1 if trace < 0 else 1) / np.sqrt(square)
        cosine, sine = trace * scale, skew * scale
    off = (cosine * (b + c) + sine * (a - d)) * 0.5
    (x, y), first, second = _jacobi_rotation(cosine * a - sine * c, off, sine * b + cosine * d)
    return (x * cosine - y * sine, y * cosine + x * sine), (x, y), first, second


def _make_diagonal_positive(work: LocalArray, left: LocalArray, size: int) -> None:
    for k in _loop(size, 0, size):
        if work[k, k] < 0:
            _negate_row(work, k)
            _negate_row(left, k)


def svd(a: Matrix, is_full: bool) -> tuple[Matrix, Vector, Matrix]:
    rows, size = a.shape
    if rows < size:
        u, values, vh = svd(a.T, is_full)
        return vh.T, values, u.T
    u, values, vh = with_svd_derivative(a, *_jacobi_svd(constant(a)))
    return u if is_full else u[:, :size], values, vh


def svdvals(a: Matrix) -> Vector:
    rows, size = a.shape
    if rows < size:
        return svdvals(a.T)
    u, values, vh = _jacobi_svd(constant(a))
    return surrogate(values, np.sum(u[:, :size] * (a @ vh.T), axis=0))


def _jacobi_svd(a: Matrix) -> tuple[Matrix, Vector, Matrix]:
    """The two-sided Jacobi method (Kogbetliantz), after a QR step if `a` has more rows than columns.

    Both bases are products of rotations and reflections, so they are orthogonal whatever the rank.
    """
    rows, size = a.shape
    scaled, unscale = _equilibrated(a)
    work, right = _to_local(scaled), _identity(_element_type(a), size)
    left = _identity(work.dtype, rows) if rows == size else _triangularize(work)

    def sweep() -> None:
        _make_diagonal_positive(work, left, size)
        for p in _loop(size, 0, size - 1):
            for q in _loop(size, p + 1, size):
                from_left, from_right, first, second = _block_svd(work[p, p], work[p, q], work[q, p], work[q, q])
                for k in _loop(rows, 0, rows):
                    _rotate(left, p, q, k, from_left)
                    if k < size:
                        _rotate(work, p, q, k, from_left)
                        _rotate(work.T, p, q, k, from_right)
                        _rotate(right, p, q, k, from_right)
                work[p, p], work[p, q], work[q, p], work[q, q] = first, 0, 0, second

    _sweep_until_diagonal(work, size, sweep)
    _make_diagonal_positive(work, left, size)
    _sort_diagonal(work, size, True, left, right)
    return _to_matrix(left.T, rows, rows), _diagonal(work, size) * unscale, _to_matrix(right, size, size)


def vector_norm(v: Vector, order: float) -> Any:
    if order == 2:
        return np.sqrt(v @ v)
    if order == 1:
        return np.sum(abs(v))
    if order == 0:
        return _element_type(v)(np.sum(v != 0))
    if abs(order) == np.inf:
        return np.max(abs(v)) if order > 0 else np.min(abs(v))
    return np.sum(abs(v) ** order) ** (1 / order)


def matrix_norm(a: Matrix, order: float) -> Any:
    """The norm that the vector norm of order 1, 2 or infinity induces. A negative order takes the least instead."""
    candidates = svdvals(a) if abs(order) == 2 else np.sum(abs(a), axis=0 if abs(order) == 1 else 1)
    return np.max(candidates) if order > 0 else np.min(candidates)
