"""The Cholesky factorisation of Hermitian positive definite matrices."""

from __future__ import annotations

import math

from shoal.dsl.intrinsics import group_threads, local_index
from shoal.dsl.language import atomic, barrier, global_id, group_id, shared
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.linalg.blas import Product, Triangle, blocks_of, solve_triangular, subtract_product
from shoal.stdlib.algorithms.linalg.workspace import (
    PANEL,
    Span,
    launch_by_matrix,
    new_flag,
    raise_if,
    transposed,
    working_copy,
)
from shoal.stdlib.core.call_cache import cached_call


def cholesky(a: Array) -> Array:
    """The lower triangular `L` with `L @ Lᴴ == a`. Only the lower triangle of `a` counts, and it isn't empty."""
    factor, is_indefinite = _factor(a)
    raise_if(is_indefinite, "Matrix is not positive definite")
    return factor


@cached_call
def _factor(a: Array) -> tuple[Array, Array]:
    factor, is_indefinite = working_copy(a), new_flag(a)
    _factor_columns(factor, transposed(factor), (0, a.shape[1]), is_indefinite)
    _clear_upper[factor.shape](factor)
    return factor, is_indefinite


def _factor_columns(a: Array, a_transposed: Array, columns: Span, is_indefinite: Array) -> None:
    (start, stop), n = columns, a.shape[1]
    if stop - start <= PANEL:
        threads = (stop - start) ** 2 // 4 if stop - start > PANEL // 2 else stop - start
        launch_by_matrix(_factor_diagonal_block, a, threads)(a, columns, is_indefinite)
        solve_triangular(a, a_transposed, columns, (stop, n), Triangle(True, is_conjugated=a.dtype.kind == "c"))
        return
    for block in blocks_of(columns, a):
        _factor_columns(a, a_transposed, block, is_indefinite)
        hermitian = Product(conjugates_b=True, is_lower=True)
        subtract_product(a, a, a_transposed, (block[1], n), (block[1], stop), block, hermitian)


@kernel
def _factor_diagonal_block(matrices: Array, columns: Span, is_indefinite: Array) -> None:
    """Right-looking, in shared memory. A column is divided by its pivot as it is read, which saves a barrier."""
    a, first, count = matrices[group_id()], columns[0], columns[1] - columns[0]
    lanes, tile = min(group_threads(), PANEL), shared(matrices.dtype, (PANEL, PANEL))
    (slot, lane), slots = divmod(local_index(), lanes), group_threads() // lanes
    for j in range(slot, count, slots):
        for i in range(j + lane, count, lanes):
            tile[j, i] = a[first + i, first + j]
    for j in range(count):
        barrier()
        square = tile[j, j].real
        pivot = math.sqrt(square)
        for i in range(j + 1 + lane, count, lanes):
            value = tile[j, i] / pivot
            for k in range(j + 1 + slot, i + 1, slots):
                tile[k, i] -= value * (tile[j, k] / pivot).conjugate()
            if slot == 0:
                a[first + i, first + j] = value
        if local_index() == 0:
            a[first + j, first + j] = pivot
            if square <= 0:
                atomic.max(is_indefinite, 0, 1)


@kernel
def _clear_upper(a: Array) -> None:
    matrix, j, i = global_id(0), global_id(1), global_id(2)
    if i < j:
        a[matrix, i, j] = 0
