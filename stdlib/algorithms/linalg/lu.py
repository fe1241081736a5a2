"""LU factorisation with partial pivoting, and the solutions and determinants that come from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shoal.dsl.intrinsics import group_threads, local_index, surrogate, type_of
from shoal.dsl.language import atomic, barrier, global_id, group_id, load, shared, unroll
from shoal.dsl.types import Const, i32, real_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.linalg.blas import Triangle, blocks_of, solve_triangular, subtract_product
from shoal.stdlib.algorithms.linalg.workspace import (
    PANEL,
    Span,
    column_major,
    launch_by_matrix,
    new_flag,
    policy_of,
    raise_if,
    stack_shape,
    working_copy,
)
from shoal.stdlib.collectives.all_reduce import all_reduce
from shoal.stdlib.collectives.compensated_sum import two_sum
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.hints import Readable

_UNIT_LOWER, _UPPER = Triangle(is_lower=True, is_unit=True), Triangle(is_lower=False)
_MAX_REGISTER_BYTES = 512  # of a matrix that one thread solves


class LU(NamedTuple):
    factors: Array  # U, and below its diagonal L
    pivots: Array  # the row that each was swapped with in turn, as in LAPACK
    order: Array  # the row of the matrix that each row of the factors came from
    is_singular: Array


def factor(a: Array) -> LU:
    """The LU factorisation of square matrices that aren't empty."""
    pivots, order = (empty(a.shape[:2], i32, device=a.device) for _ in range(2))
    lu = LU(working_copy(a), pivots, order, new_flag(a))
    _factor_columns(lu, (0, a.shape[1]))
    return lu


def _factor_columns(lu: LU, columns: Span) -> None:
    a, (start, stop), n = lu.factors, columns, lu.factors.shape[1]
    if stop - start <= PANEL:
        policy = policy_of(a)
        height = policy.panel_tile[0] if n - start > policy.group_sizes[-1] else 1
        launch_by_matrix(_factor_panel, a, n - start)(*lu, columns, height, max(policy.panel_tile[1] // a.itemsize, 1))
        if n > stop - start:
            _swap_rows[len(a), n - (stop - start)](a, lu.pivots, columns)
        return
    for block in blocks_of(columns, a):
        _factor_columns(lu, block)
        solve_triangular(a, a, block, (block[1], stop), _UNIT_LOWER)
        subtract_product(a, a, a, (block[1], n), (block[1], stop), block)


def _pivot_size(z: complex) -> float:
    """LAPACK's cheap measure. A NaN is the best pivot, so that it spreads and the matrix isn't called singular."""
    size = abs(z.real) + abs(z.imag) if isinstance(z, complex) else abs(z)
    return math.inf if math.isnan(size) else size


def _better_pivot(a: tuple[float, int], b: tuple[float, int]) -> tuple[float, int]:
    return a if (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1])) else b


def _multiplier(value: complex, pivot: complex) -> complex:
    """A GPU's division may be inexact, but a repeated row has to cancel, for its matrix to be found singular."""
    ratio = value / (1 if pivot == 0 else pivot)
    return surrogate(type_of(ratio)(1), ratio) if value == pivot and pivot != 0 else ratio


def _reduced(a: Array, top: Readable[complex], rows: Sequence[int], start: int, j: int, depth: int) -> list[complex]:
    """Column `j` of these rows, less the panel's earlier steps. Loads go out `depth` steps at a time, and overlap."""
    values = [a[i, j] for i in rows]
    for first in range(start, j, depth):
        steps = [min(first + d, j - 1) for d in range(depth)]
        multipliers = [[a[i, k] for i in rows] for k in steps]
        for d in unroll(depth):
            above = top[steps[d] - start, j - start]
            values = [x - m * above if first + d < j else x for x, m in zip(values, multipliers[d], strict=True)]
    return values


@kernel
def _factor_panel(
    factors: Array,
    pivots: Array,
    order: Array,
    is_singular: Array,
    columns: Span,
    height: Const[int],
    depth: Const[int],
) -> None:
    """Crout's ordering, in which the inner loops only read. A thread takes `height` rows at a time.

    The pivot rows so far are also in shared memory, as `top`.
    """
    a, (start, stop), n = factors[group_id()], columns, factors.shape[1]
    rank, threads, rows = local_index(), group_threads(), order[group_id()]
    top = shared(factors.dtype, (PANEL, PANEL))

    def rows_from(first: int) -> list[int]:
        """This thread's rows. One that is past the end repeats the first."""
        return [first + r * threads if first + r * threads < n else first for r in range(height)]

    for i in range(rank, n if start == 0 else 0, threads):
        rows[i] = i
    for j in range(start, stop):
        step, best = j - start, (type_of(factors.dtype(0).real)(-1), n)
        for first in range(j + rank, n, height * threads):
            own = rows_from(first)
            for i, value in zip(own, _reduced(a, top, own, start, j, depth), strict=True):
                a[i, j], best = value, _better_pivot(best, (_pivot_size(value), i))
        size, pivot_row = all_reduce(best, _better_pivot, threads)
        barrier()
        for k in range(rank, stop - start, threads):
            top[step, k], a[pivot_row, start + k] = a[pivot_row, start + k], a[j, start + k]
        if rank == threads - 1:
            pivots[group_id(), j] = pivot_row
            rows[j], rows[pivot_row] = rows[pivot_row], rows[j]
            if size == 0:
                atomic.max(is_singular, 0, 1)
        barrier()
        for k in range(rank, stop - start, threads):
            value = top[step, k]
            if k > step:
                for earlier in range(step):
                    value -= top[step, earlier] * top[earlier, k]
                top[step, k] = value
            a[j, start + k] = value
        for first in range(j + threads - rank, n, height * threads):
            own = rows_from(first)
            for i, value in zip(own, [a[i, j] for i in own], strict=True):
                a[i, j] = _multiplier(value, top[step, step])
        barrier()


@kernel
def _swap_rows(factors: Array, pivots: Array, panel: Span) -> None:
    """Repeats a panel's swaps in each column outside it."""
    a, (start, stop) = factors[global_id(0)], panel
    column = global_id(1) if global_id(1) < start else global_id(1) + stop - start
    for i in range(start, stop):
        other = pivots[global_id(0), i]
        a[i, column], a[other, column] = a[other, column], a[i, column]


@library_call
def solve(a: Array, b: Array, is_checked: bool = True) -> Array:
    """`x` with `a @ x == b`. Both have one type and batch, and aren't empty. Unchecked, it never raises or waits."""
    x, is_singular = _solve(a, b)
    if is_checked:
        raise_if(is_singular, "Singular matrix")
    return x


@cached_call
def _solve(a: Array, b: Array) -> tuple[Array, Array]:
    batch, n, count = stack_shape(b)
    if batch >= policy_of(a).min_register_batch and n * n * a.itemsize <= _MAX_REGISTER_BYTES:
        x, is_singular = empty(b.shape, b.dtype, device=b.device), new_flag(a)
        _solve_in_registers[batch * count](a, b, x, is_singular, n)
        return x, is_singular
    lu, x = factor(a), column_major(b, (batch, n, count))
    _permute_rows[batch, count, n](b, lu.order, x)
    for triangle in (_UNIT_LOWER, _UPPER):
        solve_triangular(lu.factors, x, (0, n), (0, count), triangle)
    return x, lu.is_singular


@kernel
def _permute_rows(b: Array, order: Array, out: Array) -> None:
    matrix, j, i = global_id(0), global_id(1), global_id(2)
    out[matrix, i, j] = b[matrix, order[matrix, i], j]


def _eliminate(rows: Sequence[Sequence[complex]]) -> tuple[Sequence[complex], bool]:
    """Gaussian elimination of an augmented matrix in registers: its solution, and whether it is singular."""
    pivot_row = rows[0]
    others: Sequence[Sequence[complex]] = ()
    for row in rows[1:]:
        is_better = _pivot_size(row[0]) > _pivot_size(pivot_row[0])
        pivot_row, others = row if is_better else pivot_row, (*others, pivot_row if is_better else row)
    pivot, value = pivot_row[0], pivot_row[-1]
    if len(rows) == 1:
        return (value / pivot,), pivot == 0
    multipliers = [_multiplier(row[0], pivot) for row in others]
    later, is_singular = _eliminate(
        [[row[k] - m * pivot_row[k] for k in range(1, len(row))] for row, m in zip(others, multipliers, strict=True)]
    )
    for k in unroll(len(later)):
        value -= pivot_row[k + 1] * later[k]
    return (value / pivot, *later), is_singular | (pivot == 0)


@kernel
def _solve_in_registers(a: Array, b: Array, x: Array, is_singular: Array, n: Const[int]) -> None:
    """A thread takes one right-hand side of one small system."""
    matrix, column = divmod(global_id(), x.shape[2])
    solution, fails = _eliminate([(*load(a, (matrix, i, 0), n), b[matrix, i, column]) for i in range(n)])
    for i in unroll(n):
        x[matrix, i, column] = solution[i]
    if fails:
        atomic.max(is_singular, 0, 1)


class Determinants(NamedTuple):
    value: Array
    sign: Array
    log_abs: Array


@library_call
def determinants(a: Array) -> Determinants:
    element = a._layout.element
    result = Determinants(*(empty(len(a), of, device=a.device) for of in (element, element, real_type(element))))
    lu = factor(a)
    _multiply_pivots[len(a)](lu.factors, lu.pivots, *result)
    return result


@kernel
def _multiply_pivots(factors: Array, pivots: Array, values: Array, signs: Array, logs: Array) -> None:
    """Each determinant, its sign and its logarithm. The plain product is used unless it overflows or underflows."""
    matrix, limits = global_id(), np.finfo(logs.dtype)
    product, sign, log, lost = factors.dtype(1), factors.dtype(1), logs.dtype(0), logs.dtype(0)
    is_in_range, is_zero = True, False
    for k in range(pivots.shape[1]):
        pivot = factors[matrix, k, k] if pivots[matrix, k] == k else -factors[matrix, k, k]
        product, sign = product * pivot, np.sign(sign * np.sign(pivot))
        is_in_range, is_zero = is_in_range & (limits.tiny <= abs(product) <= limits.max), is_zero | (pivot == 0)
        log, error = two_sum(log, math.log(abs(pivot)))
        lost += error
    log = -math.inf if is_zero else log + lost
    values[matrix] = 0 if is_zero else product if is_in_range else sign * math.exp(log)
    signs[matrix], logs[matrix] = 0 if is_zero else sign, log
