"""The Hermitian eigenproblem and the SVD, by Jacobi rotations in Brent and Luk's round-robin order.

In each round the columns form disjoint pairs, which are all rotated at once. A sweep is the rounds in which every
column meets every other. Sweeps go on until one rotates nothing, so each waits for the device.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shoal.dsl.intrinsics import assume, type_of
from shoal.dsl.language import atomic, global_id
from shoal.dsl.types import Const, i32, real_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.linalg import qr
from shoal.stdlib.algorithms.linalg.workspace import (
    adjoint,
    column_major,
    launch_by_column,
    new_flag,
    partition_sum,
    raise_if,
    scale_of,
    set_identity,
    stack_shape,
)
from shoal.stdlib.collectives.all_reduce import partition_and_rank
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.element_ops import squared_abs
from shoal.stdlib.core.ordering import is_less

_MAX_SWEEPS = 60


def _pair(n: int, turn: int, slot: int) -> tuple[int, int]:
    """The columns that meet in a slot of a round. If `n` is odd, the second of slot 0 is `n`, which is no column."""
    ring = (n - 1) | 1
    first, second = turn + slot, turn - slot
    return first - ring if first >= ring else first, ring if slot == 0 else second + ring if second < 0 else second


def _rotation(alpha: float, beta: float, gamma: complex) -> tuple[complex, float, float]:
    """What diagonalises `[[alpha, gamma], [conj(gamma), beta]]`: its sine, one less its cosine, and `beta`'s gain."""
    size, gap = abs(gamma), beta - alpha
    tangent = math.copysign(2 * size, gap) / (abs(gap) + math.hypot(gap, 2 * size))
    secant = math.sqrt(1 + tangent * tangent)
    return np.sign(gamma) * (tangent / secant), tangent * tangent / (secant * (1 + secant)), tangent * size


def _rotated(x: complex, y: complex, sine: complex, versine: float) -> tuple[complex, complex]:
    """Rutishauser's form, as corrections to `x` and `y`, which doesn't drift when the cosine rounds to 1."""
    return x - (sine.conjugate() * y + versine * x), y + (sine * x - versine * y)


def _sweep_until_converged(work: Array, run_round: Callable[[int, Array], None], name: str) -> None:
    for _ in range(_MAX_SWEEPS):
        has_rotated = new_flag(work)
        for turn in range((work.shape[2] - 1) | 1):
            run_round(turn, has_rotated)
        if not has_rotated[0]:
            return
    raise np.linalg.LinAlgError(f"{name} did not converge")


def _with_identity_below(like: Array, n: int, has_vectors: bool) -> Array:
    """Room for square matrices, and below each, if it is wanted, the product of the rotations so far."""
    work = column_major(like, (len(like), 2 * n if has_vectors else n, n))
    if has_vectors:
        set_identity(work[:, n:])
    return work


def _sorted_columns(work: Array, values: Array, descending: bool) -> tuple[Array, Array]:
    """The values in order, and the columns that go with them."""
    order, ordered = empty(values.shape, i32, device=work.device), empty(values.shape, values.dtype, device=work.device)
    columns = column_major(work, stack_shape(work))
    _rank_by_counting[values.shape](values, ordered, order, descending)
    _gather_columns[len(work), work.shape[2], work.shape[1]](work, order, columns)
    return ordered, columns


@kernel
def _rank_by_counting(values: Array, ordered: Array, order: Array, descending: bool) -> None:
    matrix, own = global_id(0), global_id(1)
    value, rank = values[matrix, own], 0
    for k, other in enumerate(values[matrix]):
        first, second = (value, other) if descending else (other, value)
        rank += is_less(first, second) or (k < own and not is_less(second, first))
    ordered[matrix, rank], order[matrix, rank] = value, own


@kernel
def _gather_columns(source: Array, order: Array, out: Array) -> None:
    matrix, j, i = global_id(0), global_id(1), global_id(2)
    out[matrix, i, j] = source[matrix, i, order[matrix, j]]


@library_call
def eigh(a: Array, has_vectors: bool) -> tuple[Array, Array]:
    """Rising eigenvalues, and eigenvectors if they are wanted, by two-sided Jacobi. Only the lower triangle counts."""
    batch, n, _ = a.shape
    work, real, slots = _with_identity_below(a, n, has_vectors), real_type(a._layout.element), (n + 1) // 2
    square = work[:, :n]
    _mirror_lower[a.shape](a, square)
    square /= (scale := scale_of(square))
    sines, versines = empty((batch, slots), a.dtype, device=a.device), empty((batch, slots), real, device=a.device)

    def run_round(turn: int, has_rotated: Array) -> None:
        _diagonalise_pairs[batch, slots](work, turn, sines, versines, has_rotated)
        launch_by_column(_rotate_both_sides, work, slots, work.shape[1])(work, turn, sines, versines)

    _sweep_until_converged(work, run_round, "Eigenvalues")
    values = empty((batch, n), real, device=a.device)
    _scaled_diagonal[batch, n](work, scale, values)
    values, columns = _sorted_columns(work, values, descending=False)
    return values, columns[:, n:]


@kernel
def _mirror_lower(a: Array, out: Array) -> None:
    matrix, j, i = global_id(0), global_id(1), global_id(2)
    value = a[matrix, max(i, j), min(i, j)]
    out[matrix, i, j] = value if i > j else value.conjugate() if i < j else value.real


@kernel
def _scaled_diagonal(work: Array, scale: Array, out: Array) -> None:
    matrix, k = global_id(0), global_id(1)
    out[matrix, k] = work[matrix, k, k].real * scale[matrix, 0, 0]


@kernel
def _diagonalise_pairs(work: Array, turn: int, sines: Array, versines: Array, has_rotated: Array) -> None:
    """Finds each pair's rotation, and applies it to the pair's own 2 x 2 block, where the result is known exactly."""
    at, n, eps = (global_id(0), global_id(1)), work.shape[2], np.finfo(versines.dtype).eps
    a, (p, q) = work[at[0]], _pair(n, turn, at[1])
    sines[at], versines[at] = 0, 0
    if q < n:
        alpha, beta, gamma = a[p, p].real, a[q, q].real, a[p, q]
        if abs(gamma) > eps / 2 * math.sqrt(max(abs(alpha * beta), eps)):
            sines[at], versines[at], gain = _rotation(alpha, beta, gamma)
            a[p, p], a[q, q], a[p, q], a[q, p] = alpha - gain, beta + gain, 0, 0
            atomic.store(has_rotated, 0, 1)


@kernel
def _rotate_both_sides(size: Const[int], work: Array, turn: int, sines: Array, versines: Array) -> None:
    """A partition takes a pair of columns: in 2 x 2 blocks of the matrix, and then in the rows of the vectors."""
    (item, rank), n, slots = partition_and_rank(size), work.shape[2], sines.shape[1]
    matrix, slot = divmod(item, assume(slots, low=1))
    if matrix >= len(work):
        return
    a, (p, q), sine, versine = work[matrix], _pair(n, turn, slot), sines[matrix, slot], versines[matrix, slot]
    for row_slot in range(rank, slots, size):
        rows, row_sine = _pair(n, turn, row_slot), sines[matrix, row_slot].conjugate()
        if row_slot != slot and (sine != 0 or row_sine != 0):
            block = [[a[i, j] if i < n and j < n else work.dtype(0) for j in (p, q)] for i in rows]
            upper, lower = [_rotated(x, y, sine, versine) for x, y in block]
            columns = [_rotated(x, y, row_sine, versines[matrix, row_slot]) for x, y in zip(upper, lower, strict=True)]
            for j, column in zip((p, q), columns, strict=True):
                for i, value in zip(rows, column, strict=True):
                    if i < n and j < n:
                        a[i, j] = value
    for i in range(n + rank, len(a) if sine != 0 else 0, size):
        a[i, p], a[i, q] = _rotated(a[i, p], a[i, q], sine, versine)


class SingularVectors(NamedTuple):
    u: Array
    vh: Array


@library_call
def svd(a: Array, has_vectors: bool, is_full: bool) -> tuple[Array, SingularVectors | None]:
    """Falling singular values, and the vectors if they are wanted.

    One-sided Jacobi makes the columns of `Rᴴ` orthogonal, where `a = QR`; that takes fewer sweeps than `a` itself would
    (Drmač and Veselić, 2008). A second QR normalises those columns, and completes the basis if some are zero.
    """
    batch, m, n = a.shape
    if m < n:
        values, vectors = svd(adjoint(a), has_vectors, is_full)
        return values, vectors and SingularVectors(adjoint(vectors.vh), adjoint(vectors.u))
    scale, work = scale_of(a), _with_identity_below(a, n, has_vectors)
    first = qr.factor(a / scale)
    work[:, :n] = adjoint(first.r)

    def run_round(turn: int, has_rotated: Array) -> None:
        launch_by_column(_orthogonalise_pairs, work, (n + 1) // 2, n)(work, turn, has_rotated)

    _sweep_until_converged(work, run_round, "SVD")
    values, has_nan = empty((batch, n), scale.dtype, device=a.device), new_flag(a)
    _column_norms[batch, n](work, scale, values, has_nan)
    raise_if(has_nan, "SVD did not converge")
    values, columns = _sorted_columns(work, values, descending=True)
    if not has_vectors:
        return values, None
    second, u = qr.factor(columns[:, :n]), set_identity(column_major(a, (batch, m, m if is_full else n)))
    _match_signs[batch, n, n](columns[:, n:], second.r, u)
    return values, SingularVectors(first.times(u), adjoint(second.q(n)))


@kernel
def _orthogonalise_pairs(size: Const[int], work: Array, turn: int, has_rotated: Array) -> None:
    (item, rank), n = partition_and_rank(size), work.shape[2]
    matrix, slot = divmod(item, assume((n + 1) // 2, low=1))
    a, (p, q), zero = work[min(matrix, len(work) - 1)], _pair(n, turn, slot), work.dtype(0)
    alpha, beta, gamma = partition_sum(
        lambda i: (squared_abs(a[i, p]), squared_abs(a[i, q]), a[i, p].conjugate() * a[i, q]),
        (zero.real, zero.real, zero),
        (0, n if matrix < len(work) and q < n else 0),
        rank,
        size,
    )
    eps = np.finfo(type_of(alpha)).eps
    noise = eps * math.sqrt(max(n, 4)) * math.sqrt(alpha) * math.sqrt(beta)
    if abs(gamma) > noise and min(alpha, beta) > eps**4:
        sine, versine, _ = _rotation(alpha, beta, gamma)
        for i in range(rank, work.shape[1], size):
            a[i, p], a[i, q] = _rotated(a[i, p], a[i, q], sine, versine)
        if rank == 0:
            atomic.store(has_rotated, 0, 1)


@kernel
def _column_norms(work: Array, scale: Array, out: Array, has_nan: Array) -> None:
    """The norms of the top square's columns. Each is scaled by its largest element, whose square might underflow."""
    matrix, j, n = global_id(0), global_id(1), work.shape[2]
    largest = np.finfo(out.dtype).tiny
    for i in range(n):
        largest = max(largest, abs(work[matrix, i, j]))
    total = partition_sum(lambda i: squared_abs(work[matrix, i, j] / largest), out.dtype(0), (0, n), 0, 1)
    out[matrix, j] = norm = math.sqrt(total) * largest * scale[matrix, 0, 0]
    if math.isnan(norm):
        atomic.max(has_nan, 0, 1)


@kernel
def _match_signs(rotations: Array, r: Array, u: Array) -> None:
    """Where the QR negated a right singular vector, negates the left one too."""
    matrix, j, i = global_id(0), global_id(1), global_id(2)
    u[matrix, i, j] = -rotations[matrix, i, j] if r[matrix, j, j].real < 0 else rotations[matrix, i, j]
