"""QR factorisation by Householder reflections, with LAPACK's signs.

A panel's reflections are applied together, in the compact WY form `I - V T Vᴴ` (Schreiber and Van Loan, 1989).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from shoal.dsl.intrinsics import assume, type_of
from shoal.dsl.language import global_id
from shoal.dsl.types import Const
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.linalg.blas import negated_product, subtract_product
from shoal.stdlib.algorithms.linalg.workspace import (
    PANEL,
    Span,
    column_major,
    launch_by_column,
    partition_sum,
    scale_of,
    set_identity,
    stack_shape,
    transposed,
    working_copy,
)
from shoal.stdlib.collectives.all_reduce import partition_and_rank
from shoal.stdlib.core.creation import empty, zeros
from shoal.stdlib.core.element_ops import squared_abs


class Householder(NamedTuple):
    """`Q` is the product of the reflections `I - tau v vᴴ`."""

    vectors: Array  # each `v` is a column, with a one on the diagonal and zeros above
    taus: Array
    r: Array

    def q(self, columns: int) -> Array:
        """The first columns of `Q`."""
        return self.times(set_identity(column_major(self.r, (*stack_shape(self.vectors)[:2], columns))), True)

    def times(self, c: Array, is_triangular: bool = False) -> Array:
        """Replaces `c` by `Q @ c`. An upper triangular one takes half the work."""
        for panel in reversed(_panels(self.taus.shape[1])):
            _apply_panel(self, panel, c[:, panel[0] :, panel[0] if is_triangular else 0 :], is_adjoint=False)
        return c


def _panels(count: int) -> list[Span]:
    return [(start, min(start + PANEL, count)) for start in range(0, count, PANEL)]


def factor(a: Array) -> Householder:
    """The QR of matrices that aren't empty. Scaling the columns changes only `R`, and keeps their norms in range."""
    batch, m, n = stack_shape(a)
    count, scale = min(m, n), scale_of(a, (1,))
    work, r = working_copy(a / scale), zeros((batch, count, n), a.dtype, device=a.device)
    taus = empty((batch, count), a.dtype, device=a.device)
    qr = Householder(column_major(a, (batch, m, count), zeroed=True), taus, r)
    for start, stop in _panels(count):
        last = n if n - start <= PANEL else stop
        for j in range(start, stop):
            launch_by_column(_reflect, work, last - j, m - j)(work, *qr, (j, last))
        if last < n:
            _apply_panel(qr, (start, stop), work[:, start:, last:], is_adjoint=True)
            r[:, start:stop, last:] = work[:, start:stop, last:]
    r *= scale
    return qr


@kernel
def _reflect(size: Const[int], work: Array, vectors: Array, taus: Array, r: Array, columns: Span) -> None:
    """The reflection that clears the first of `columns`. Each partition works it out, and applies it to one column."""
    (item, rank), j = partition_and_rank(size), columns[0]
    matrix, offset = divmod(item, assume(columns[1] - j, low=1))
    is_live = matrix < len(work)
    a, column, below = work[min(matrix, len(work) - 1)], j + offset, (j + 1, work.shape[1] if is_live else 0)
    zero = work.dtype(0)
    tail, dot = partition_sum(
        lambda i: (squared_abs(a[i, j]), a[i, j].conjugate() * a[i, column]), (zero.real, zero), below, rank, size
    )
    alpha, limits = a[j, j], np.finfo(type_of(tail))
    square = squared_abs(alpha) + tail
    beta, tau, factor = alpha, zero, zero
    if not (square < limits.tiny / limits.eps or (tail == 0 and alpha.imag == 0)):
        beta = work.dtype(-math.copysign(math.sqrt(square), alpha.real))
        tau, factor = (beta - alpha) / beta.real, 1 / (alpha - beta)
    change = tau.conjugate() * (a[j, column] + factor.conjugate() * dot)
    for i in range(below[0] + rank, below[1], size):
        if offset == 0:
            vectors[matrix, i, j] = factor * a[i, j]
        else:
            a[i, column] -= change * (factor * a[i, j])
    if is_live and rank == 0:
        r[matrix, j, column] = a[j, column] - change if offset else beta
        if offset == 0:
            vectors[matrix, j, j], taus[matrix, j] = 1, tau


def _apply_panel(qr: Householder, panel: Span, c: Array, is_adjoint: bool) -> None:
    """Multiplies `c`, whose rows start at the panel's first, by the panel's block reflector or its adjoint."""
    v, width = qr.vectors[:, panel[0] :, slice(*panel)], panel[1] - panel[0]
    t = column_major(v, (len(v), width, width), zeroed=True)
    _triangular_factor[len(v), width](negated_product(transposed(v), v, conjugates_a=True), qr.taus, panel[0], t)
    projection = negated_product(transposed(v), c, conjugates_a=True)
    weights = negated_product(transposed(t) if is_adjoint else t, projection, conjugates_a=is_adjoint)
    subtract_product(c, v, weights, (0, c.shape[1]), (0, c.shape[2]), (0, width))


@kernel
def _triangular_factor(negated_gram: Array, taus: Array, first: int, t: Array) -> None:
    """LAPACK's `larft`, with a thread for each row of `T`, since the rows don't depend on each other."""
    matrix, i = global_id(0), global_id(1)
    t[matrix, i, i] = taus[matrix, first + i]
    for j in range(i + 1, t.shape[2]):
        total = t.dtype(0)
        for k in range(i, j):
            total += t[matrix, i, k] * negated_gram[matrix, k, j]
        t[matrix, i, j] = total * taus[matrix, first + j]
