"""In-place products and triangular solves on blocks of matrices, as BLAS's `gemm` and `trsm`.

Blocks are named by spans in their matrices' own coordinates, so a factorisation needs no view for each step.
"""

from __future__ import annotations

from typing import NamedTuple

from shoal.dsl.intrinsics import assume, group_threads, local_index
from shoal.dsl.language import barrier, global_id, group_id, local, shared, unroll
from shoal.dsl.types import Const
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.linalg.workspace import PANEL, Span, column_major, policy_of, transposed
from shoal.stdlib.algorithms.matmul.api import matmul
from shoal.stdlib.core.integers import ceil_div

_LANES = 32  # neighbouring threads that take neighbouring rows
_SIDES_IN_GROUP = (8, 4, 2, 1)  # right-hand sides that share one copy of a triangle, if a group can be that large


class Triangle(NamedTuple):
    """Which part of a matrix is solved with, and how."""

    is_lower: bool
    is_unit: bool = False  # its diagonal is taken to be ones
    is_conjugated: bool = False


class Product(NamedTuple):
    """How `subtract_product` takes its operands."""

    conjugates_a: bool = False
    conjugates_b: bool = False
    is_lower: bool = False  # only the lower triangle of the result is wanted, and the rest becomes arbitrary


PLAIN = Product()


def blocks_of(span: Span, a: Array) -> list[Span]:
    """The steps of a blocked algorithm: wide blocks, or within one of those, panels."""
    (start, stop), block = span, policy_of(a).block
    width = block if stop - start > block else PANEL
    return [(first, min(first + width, stop)) for first in range(start, stop, width)]


def subtract_product(
    c: Array, a: Array, b: Array, rows: Span, columns: Span, inner: Span, product: Product = PLAIN
) -> None:
    """`c[rows, columns] -= a[rows, inner] @ b[inner, columns]`. What is written may not overlap what is read."""
    policy, height, width = policy_of(c), rows[1] - rows[0], columns[1] - columns[0]
    if height <= 0 or width <= 0:
        return
    if c.dtype.kind != "c" and (product.conjugates_a or product.conjugates_b):
        product = Product(is_lower=product.is_lower)
    depth = inner[1] - inner[0]
    if depth < policy.min_matmul_depth and height * width * depth < policy.min_matmul_work:
        tile = policy.update_tile if height > _LANES and width > 1 else (1, 1)
        threads = height if tile[0] == 1 else ceil_div(height, _LANES * tile[0]) * _LANES
        _rank_update[len(c), ceil_div(width, tile[1]), threads](c, a, b, rows, columns, inner, tile, product)
        return
    left, right = a[:, slice(*rows), slice(*inner)], b[:, slice(*inner), slice(*columns)]
    left, right = left.conj() if product.conjugates_a else left, right.conj() if product.conjugates_b else right
    target = transposed(c[:, slice(*rows), slice(*columns)])
    target -= matmul(transposed(right), transposed(left))


def negated_product(a: Array, b: Array, conjugates_a: bool = False) -> Array:
    """`-(a @ b)`, as a new stack."""
    (batch, rows, inner), columns = a.shape, b.shape[2]
    c = column_major(a, (batch, rows, columns), zeroed=True)
    subtract_product(c, a, b, (0, rows), (0, columns), (0, inner), Product(conjugates_a))
    return c


def _conjugated(z: complex, is_wanted: bool) -> complex:
    return z.conjugate() if is_wanted else z


@kernel
def _rank_update(
    c: Array,
    a: Array,
    b: Array,
    rows: Span,
    columns: Span,
    inner: Span,
    tile: Const[tuple[int, int]],
    product: Const[Product],
) -> None:
    """A thread keeps a tile of `c` in registers. Loads from `a` are coalesced, and those from `b` are broadcast."""
    matrix, (height, width), lane = global_id(0), tile, global_id(2) % _LANES
    top, left = rows[0] + (global_id(2) - lane) * height + lane, columns[0] + global_id(1) * width
    if top >= rows[1] or (product.is_lower and top + (height - 1) * _LANES < left):
        return
    own_rows = [top + r * _LANES if top + r * _LANES < rows[1] else top for r in range(height)]
    own_columns = [min(left + s, columns[1] - 1) for s in range(width)]
    sums = [[c[matrix, i, j] for i in own_rows] for j in own_columns]
    for k in range(inner[0], inner[1]):
        x = [_conjugated(a[matrix, i, k], product.conjugates_a) for i in own_rows]
        y = [_conjugated(b[matrix, k, j], product.conjugates_b) for j in own_columns]
        sums = [[sums[s][r] - x[r] * y[s] for r in range(height)] for s in range(width)]
    for s in unroll(width):
        for r in unroll(height):
            c[matrix, own_rows[r], own_columns[s]] = sums[s][r]  # one past an edge repeats another, with its value


def solve_triangular(t: Array, x: Array, rows: Span, columns: Span, triangle: Triangle) -> None:
    """Replaces `x[rows, columns]` by the solution of the system whose matrix is a triangle of `t[rows, rows]`."""
    if columns[1] <= columns[0]:
        return
    if rows[1] - rows[0] <= PANEL:
        _solve_panel(t, x, rows, columns, triangle)
        return
    for block in blocks_of(rows, t)[:: 1 if triangle.is_lower else -1]:
        solve_triangular(t, x, block, columns, triangle)
        rest = (block[1], rows[1]) if triangle.is_lower else (rows[0], block[0])
        subtract_product(x, t, x, rest, columns, block, Product(triangle.is_conjugated))


def _solve_panel(t: Array, x: Array, rows: Span, columns: Span, triangle: Triangle) -> None:
    width = columns[1] - columns[0]
    if rows[1] - rows[0] <= PANEL // 4 or len(x) * width > policy_of(x).max_shared_substitutions:
        _substitute[len(x), width](t, x, rows, columns[0], triangle)
        return
    slots = next(count for count in _SIDES_IN_GROUP if count * PANEL <= x.device.limits.max_group_size)
    launch = _substitute_by_rows.options(group_size=slots * PANEL).groups[len(x) * ceil_div(width, slots)]
    launch(t, x, rows, columns, triangle)


@kernel
def _substitute(t: Array, x: Array, rows: Span, first_column: int, triangle: Const[Triangle]) -> None:
    """Forward or back substitution, with a thread for each right-hand side."""
    matrix, column, count = global_id(0), first_column + global_id(1), rows[1] - rows[0]
    first, direction = (rows[0], 1) if triangle.is_lower else (rows[1] - 1, -1)
    solved = local(x.dtype, PANEL)
    for step in range(count):
        solved[step] = x[matrix, first + step * direction, column]
    for step in range(count):
        i, value = first + step * direction, solved[step]
        for k in range(step):
            value -= _conjugated(t[matrix, i, first + k * direction], triangle.is_conjugated) * solved[k]
        if not triangle.is_unit:
            value /= _conjugated(t[matrix, i, i], triangle.is_conjugated)
        solved[step] = x[matrix, i, column] = value


@kernel
def _substitute_by_rows(t: Array, x: Array, rows: Span, columns: Span, triangle: Const[Triangle]) -> None:
    """As `_substitute`, with a thread for each unknown. Each that is found is taken from all the later rows at once."""
    (slot, own), slots, count = divmod(local_index(), PANEL), group_threads() // PANEL, rows[1] - rows[0]
    matrix, chunk = divmod(group_id(), assume(ceil_div(columns[1] - columns[0], slots), low=1))
    first, direction = (rows[0], 1) if triangle.is_lower else (rows[1] - 1, -1)
    i, column = first + min(own, count - 1) * direction, columns[0] + chunk * slots + slot
    coefficients, solved = shared(x.dtype, (PANEL, PANEL)), shared(x.dtype, (slots, PANEL))
    value = x[matrix, i, min(column, columns[1] - 1)]
    for k in unroll(0, PANEL, slots):
        coefficient = t[matrix, i, first + min(k + slot, own, count - 1) * direction]
        coefficients[k + slot, own] = _conjugated(coefficient, triangle.is_conjugated)
    barrier()
    for step in range(count):
        if own == step:
            solved[slot, step] = value = value if triangle.is_unit else value / coefficients[step, own]
        barrier()
        if own > step:
            value -= coefficients[step, own] * solved[slot, step]
    if own < count and column < columns[1]:
        x[matrix, i, column] = value
