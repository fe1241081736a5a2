"""The general eigenproblem: Hessenberg form, the shifted QR algorithm, and back substitution, in complex arithmetic.

Both reductions are sequences of Givens rotations, which one group applies to one matrix. So this suits small matrices.
"""

from __future__ import annotations

import math

import numpy as np

from shoal.dsl.intrinsics import group_threads, local_index, uniform_load
from shoal.dsl.language import atomic, barrier, global_id, group_id, shared
from shoal.dsl.types import complex_type, i32, real_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.linalg.blas import negated_product
from shoal.stdlib.algorithms.linalg.workspace import (
    Span,
    column_major,
    launch_by_matrix,
    new_flag,
    raise_if,
    scale_of,
    set_identity,
)
from shoal.stdlib.core.creation import empty, full, zeros
from shoal.stdlib.core.element_ops import squared_abs

_MAX_STEPS = 40  # for each eigenvalue
_EXCEPTIONAL_PERIOD = 10  # steps without a deflation, after which the shift is disturbed


def eig(a: Array, has_vectors: bool) -> tuple[Array, Array | None]:
    """Complex eigenvalues, and unit eigenvectors if they are wanted. Those of a real matrix are real or in pairs."""
    batch, n, _ = a.shape
    element, scale, is_infinite = complex_type(real_type(a._layout.element)), scale_of(a), new_flag(a)
    _flag_nans[batch](scale, is_infinite)
    raise_if(is_infinite, "Array must not contain infs or NaNs")
    work = column_major(a, (batch, 2 * n if has_vectors else n, n), element)
    work[:, :n] = a / scale
    if has_vectors:
        set_identity(work[:, n:])
    _reduce_to_schur_form(work)
    values, is_real = empty((batch, n), element, device=a.device), a.dtype.kind != "c"
    _read_eigenvalues[batch, n](work, scale, values, is_real)
    if not has_vectors:
        return values, None
    triangular = column_major(work, (batch, n, n), zeroed=True)
    _back_substitute[batch, n](work, triangular)
    vectors = negated_product(work[:, n:], triangular)
    _normalise[batch, n](vectors, values, is_real)
    return values, vectors


@kernel
def _flag_nans(scale: Array, flag: Array) -> None:
    if math.isnan(scale[global_id(), 0, 0]):
        atomic.max(flag, 0, 1)


def _reduce_to_schur_form(work: Array) -> None:
    batch, _, n = work.shape
    for column in range(n - 2):
        launch_by_matrix(_clear_column, work, n)(work, column)
    last, steps = full(batch, n - 1, i32, device=work.device), zeros(batch, i32, device=work.device)
    for _ in range(_MAX_STEPS):
        for _ in range(n + 1):
            launch_by_matrix(_qr_step, work, n)(work, last, steps)
        if not last.numpy().any():
            return
    raise np.linalg.LinAlgError("Eigenvalues did not converge")


def _rotate(a: Array, k: int, x: complex, y: complex, first_column: int, cleared_column: int) -> None:
    """The similarity that turns `(x, y)` in rows `k` and `k + 1` into `(r, 0)`. Rows past the square hold vectors."""
    rank, threads, length = local_index(), group_threads(), math.hypot(abs(x), abs(y))
    cosine, sine = (x / length, y / length) if y != 0 and length > 0 else (a.dtype(1), a.dtype(0))
    barrier()
    for j in range(first_column + rank, a.shape[1], threads):
        upper, lower = a[k, j], a[k + 1, j]
        a[k, j] = cosine.conjugate() * upper + sine.conjugate() * lower
        a[k + 1, j] = 0 if j == cleared_column else cosine * lower - sine * upper
    barrier()
    for i in range(rank, a.shape[0], threads):
        left, right = a[i, k], a[i, k + 1]
        a[i, k], a[i, k + 1] = left * cosine + right * sine, right * cosine.conjugate() - left * sine.conjugate()
    barrier()


@kernel
def _clear_column(work: Array, j: int) -> None:
    """Zeroes a column below the subdiagonal."""
    a = work[group_id()]
    for k in range(work.shape[2] - 2, j, -1):
        _rotate(a, k, a[k, j], a[k + 1, j], j, j)


def _is_negligible(a: Array, k: int) -> bool:
    """Whether the matrix splits above row `k`."""
    eps = np.finfo(type(a[k, k].real)).eps
    return bool(abs(a[k, k - 1]) <= eps * max(abs(a[k - 1, k - 1]) + abs(a[k, k]), eps))


def _active_block(a: Array, last: int) -> Span:
    """The first and last rows of the lowest block that has not yet split into single eigenvalues."""
    while last > 0 and _is_negligible(a, last):
        last -= 1
    first = last
    while first > 0 and not _is_negligible(a, first):
        first -= 1
    return first, last


def _wilkinson_shift(a: Array, last: int) -> complex:
    """The eigenvalue of the trailing 2 x 2 block that is nearer its corner."""
    corner, product = a[last, last], a[last - 1, last] * a[last, last - 1]
    gap = (a[last - 1, last - 1] - corner) / 2
    root = np.sqrt(gap * gap + product)
    larger = gap + root if (gap.conjugate() * root).real >= 0 else gap - root
    shift: complex = corner if larger == 0 else corner - product / larger
    return shift


@kernel
def _qr_step(work: Array, lasts: Array, steps: Array) -> None:
    """One implicit single-shift step on the active block, which chases the bulge down its subdiagonal."""
    matrix, a, block = group_id(), work[group_id()], shared(i32, 2)
    if local_index() == 0:
        first, last = _active_block(a, lasts[matrix])
        steps[matrix] = steps[matrix] + 1 if last == lasts[matrix] else 1
        block[0], block[1], lasts[matrix] = first, last, last
        if first > 0:
            a[first, first - 1] = 0
    barrier()
    first, last = uniform_load(block, 0), uniform_load(block, 1)
    for k in range(first, last):
        column = max(k - 1, first)
        x, y = a[k, column], a[k + 1, column]
        if k == first:
            is_stuck = steps[matrix] % _EXCEPTIONAL_PERIOD == 0
            x -= a[last, last] + (0.75 + 0.25j) * abs(a[last, last - 1]) if is_stuck else _wilkinson_shift(a, last)
        _rotate(a, k, x, y, column, k - 1)


@kernel
def _read_eigenvalues(work: Array, scale: Array, values: Array, is_real: bool) -> None:
    """For a real matrix, each is averaged with the conjugate of its partner, which for a real eigenvalue is itself."""
    matrix, own = global_id(0), global_id(1)
    a = work[matrix]
    value = partner = a[own, own]
    for k in range(work.shape[2] if is_real else 0):
        if abs(a[k, k].conjugate() - value) < abs(partner.conjugate() - value):
            partner = a[k, k]
    is_paired = partner.imag * value.imag < 0 and abs(partner.conjugate() - value) < abs(value.imag)
    if is_real:
        value = (value + partner.conjugate()) / 2 if is_paired else work.dtype(value.real)
    values[matrix, own] = complex(value.real * scale[matrix, 0, 0], value.imag * scale[matrix, 0, 0])


@kernel
def _back_substitute(work: Array, vectors: Array) -> None:
    """An eigenvector of the Schur form. Where eigenvalues coincide, they are taken to differ by a rounding error."""
    t, x, j = work[global_id(0)], vectors[global_id(0)], global_id(1)
    eps = np.finfo(type(t[j, j].real)).eps
    x[j, j], least = 1, eps * max(abs(t[j, j]), eps)
    for i in range(j - 1, -1, -1):
        total, gap = work.dtype(0), t[j, j] - t[i, i]
        for k in range(i + 1, j + 1):
            total += t[i, k] * x[k, j]
        x[i, j] = total / (gap if abs(gap) > least else least)
        size = abs(x[i, j])
        for k in range(i, j + 1 if size > 1 / eps else i):
            x[k, j] /= size


@kernel
def _normalise(vectors: Array, values: Array, is_real: bool) -> None:
    """Scales each eigenvector as LAPACK does: to unit length, with its largest element real."""
    matrix, j, n = global_id(0), global_id(1), vectors.shape[1]
    x, is_real_vector = vectors[matrix], is_real and values[matrix, j].imag == 0
    largest, total = x[0, j], values.dtype(0).real
    for i in range(n):
        largest = x[i, j] if abs(x[i, j]) > abs(largest) else largest
    for i in range(n):
        ratio = 1 if x[i, j] == largest else x[i, j] / largest
        x[i, j] = ratio = vectors.dtype(ratio.real) if is_real_vector else ratio
        total += squared_abs(ratio)
    for i in range(n):
        x[i, j] /= math.sqrt(total)
