"""The derivatives of `eigh` and `svd`, by first-order perturbation theory. Everything here is kernel code.

A vector turns towards another at a rate that has the gap between their values for its divisor. Where values repeat, the
vectors have no derivative, but a function such as `U @ diag(g(S)) @ Vh` does, and it is a limit of 0 / 0. So the
adjoint kernel moves such values apart, by the square root of epsilon, and finds the gradient at that nearby matrix. The
kernel's own results are not moved.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.builtins.derivatives import basis_vector, nudged, surrogate
from shoal.dsl.builtins.metaprogramming import type_of
from shoal.dsl.builtins.python import unroll
from shoal.dsl.vectors import mat

# Kernel values, whose shapes and element types are known only when the kernel is compiled.
Matrix: TypeAlias = Any
Vector: TypeAlias = Any


def _least_gap(a: float, b: float, largest: float) -> Any:
    """It is relative to the two values, unless they are zero but for rounding."""
    eps, size = np.finfo(type_of(a)).eps, max(abs(a), abs(b))
    return np.sqrt(eps) * (size if size > 16 * eps * largest else largest if largest > 0 else 1)


def _separated(values: Vector) -> tuple[Vector, Vector]:
    """Ascending values with none too near another, and which of them were. None that was at least zero falls below."""
    size, largest = len(values), max(abs(values[0]), abs(values[-1]))
    gaps = tuple(_least_gap(values[k], values[k + 1], largest) for k in unroll(size - 1))
    raised, lowered = values, values
    for k in unroll(size - 1):
        raised[k + 1] = max(raised[k + 1], raised[k] + gaps[k])
        lowered[-2 - k] = min(lowered[-2 - k], lowered[-1 - k] - gaps[-1 - k])
    return raised if lowered[0] < 0 <= values[0] else raised / 2 + lowered / 2, raised != lowered


def _rows_as_basis(rows: Matrix, stand_in: Matrix, is_arbitrary: Vector | tuple[bool, ...]) -> Matrix:
    found = surrogate(rows, stand_in)
    return type_of(rows)(*[basis_vector(found[k], is_arbitrary[k]) for k in unroll(rows.shape[0])])


def with_eigh_derivative(a: Matrix, values: Vector, vectors: Matrix) -> tuple[Vector, Matrix]:
    """The constant factors of a symmetric matrix, as functions of it."""
    size, (apart, is_repeated) = len(values), _separated(values)
    change = vectors.T @ a @ vectors
    turns = [0 if i == j else change[i, j] / (apart[i] - apart[j]) for i in unroll(size) for j in unroll(size)]
    rows = _rows_as_basis(vectors.T, type_of(a)(*turns) @ vectors.T, is_repeated)
    return surrogate(nudged(values, apart), np.diag(change)), rows.T


def _turn(change: Matrix, values: Vector, i: int, j: int, sign: int) -> Any:
    """How fast singular vector `i` turns towards `j`: a left one if `sign` is 1, and a right one if it is -1."""
    size = len(values)
    if i == j or min(i, j) >= size:
        return 0
    if max(i, j) >= size:
        return change[j, i] / values[i] if i < j else -change[i, j] / values[j]
    stretch = (change[j, i] + change[i, j]) / (values[i] - values[j])
    return (stretch + sign * (change[j, i] - change[i, j]) / (values[i] + values[j])) / 2


def _turns(change: Matrix, values: Vector, size: int, sign: int) -> Matrix:
    entries = [_turn(change, values, i, j, sign) for i in unroll(size) for j in unroll(size)]
    return mat(size, size, type_of(values[0]))(*entries)


def with_svd_derivative(a: Matrix, u: Matrix, values: Vector, vh: Matrix) -> tuple[Matrix, Vector, Matrix]:
    """The constant, full factors of a matrix with no more columns than rows, as functions of it."""
    (rows, size), (ascending, was_moved) = a.shape, _separated(values[::-1])
    apart, is_repeated, change = ascending[::-1], was_moved[::-1], u.T @ a @ vh.T
    is_left_arbitrary = tuple(is_repeated[k] if k < size else rows > size + 1 for k in unroll(rows))
    left = _rows_as_basis(u.T, _turns(change, apart, rows, 1) @ u.T, is_left_arbitrary)
    right = _rows_as_basis(vh, _turns(change, apart, size, -1) @ vh, is_repeated)
    return left.T, surrogate(nudged(values, apart), np.diag(change)), right
