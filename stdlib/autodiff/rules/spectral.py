"""The FFT and dense linear algebra, by the identities of matrix calculus (Giles, 2008).

The kernels' own derivatives won't do, since they take shortcuts where an entry is zero or a pivot ties.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.backends.adjoint.activity import refuse
from shoal.dsl.diagnostics import Span
from shoal.dsl.scalars import Scalar
from shoal.runtime.array.arrays import Array
from shoal.runtime.autodiff.callers import callers_line
from shoal.runtime.autodiff.tape import Tape
from shoal.stdlib.algorithms.elementwise.array_operators import operate
from shoal.stdlib.algorithms.fft.api import Kind, fourier_transform
from shoal.stdlib.algorithms.linalg import jacobi, lu
from shoal.stdlib.algorithms.linalg.workspace import adjoint, set_identity, transposed
from shoal.stdlib.algorithms.matmul.api import matmul
from shoal.stdlib.autodiff.rules.common import Function, as_inputs, like
from shoal.stdlib.core.creation import arange, empty, zeros

_ROUNDING = 32  # epsilons of the largest value, within which two count as one
_UNEQUAL = 1e-3  # of the largest adjoint


def fourier(
    tape: Tape,
    function: Function,
    x: Array,
    axis: int,
    n: int,
    part: Scalar,
    is_inverse: bool,
    scale: float,
    kind: Kind,
) -> Array:
    """The adjoint of a DFT is the DFT of the other sign."""
    if not (tape.is_active(x) and x.size):
        return function(x, axis, n, part, is_inverse, scale, kind)  # type: ignore[no-any-return]
    (source,) = as_inputs(x=x)
    with tape.paused():
        result: Array = function(source, axis, n, part, is_inverse, scale, kind)
    shape, dtype, before = x.shape, x.dtype, (slice(None),) * axis

    def pullback(saved: Sequence[Array], adjoints: Sequence[Array]) -> Sequence[Array]:
        full = fourier_transform(adjoints[0], axis, n, part, not is_inverse, scale, "r2c" if kind == "c2r" else "c2c")
        if kind == "c2r":  # these frequencies stand for their mirror images too
            full[(*before, slice(1, (n + 1) // 2))] *= 2
        used = (*before, slice(min(shape[axis], full.shape[axis])))
        if shape[axis] <= full.shape[axis]:
            return [like(full[used], dtype)]
        padded = zeros(shape, dtype, device=full.device)
        padded[used] = like(full, dtype)
        return [padded]

    tape.add_rule([source], [result], [], pullback)
    return result


def solve(tape: Tape, function: Function, a: Array, b: Array, is_checked: bool = True) -> Array:
    if not (tape.is_active(a) or tape.is_active(b)):
        return function(a, b, is_checked)  # type: ignore[no-any-return]
    matrix, right = as_inputs(a=a, b=b)
    with tape.paused():
        x: Array = function(matrix, right, is_checked)

    def pullback(saved: Sequence[Array], adjoints: Sequence[Array]) -> Sequence[Array]:
        by_right = lu.solve(adjoint(saved[0]), adjoints[0], False)
        return -matmul(by_right, adjoint(saved[1])), by_right

    tape.add_rule([matrix, right], [x], [matrix, x], pullback)
    return x


def _log_adjoint(by_value: complex, by_sign: complex, by_log: float, value: complex, sign: complex) -> complex:
    """The adjoint of the determinant's logarithm, whose imaginary part is its phase."""
    total = by_log + (0 if by_value == 0 else by_value * value.conjugate())
    return total + 1j * (by_sign * sign.conjugate()).imag if isinstance(sign, complex) else total


def determinants(tape: Tape, function: Function, a: Array) -> Any:
    """Jacobi's formula. It needs the inverse, so this waits to see that there is one."""
    if not tape.is_active(a):
        return function(a)
    (matrix,) = as_inputs(a=a)
    with tape.paused():
        result: lu.Determinants = function(matrix)
        if (result.sign == 0).any():
            refuse("the determinant of a singular matrix", callers_line())

    def pullback(saved: Sequence[Array], adjoints: Sequence[Array]) -> Sequence[Array]:
        inverse = lu.solve(adjoint(saved[0]), _identities(saved[0], saved[0].shape[1]), False)
        return [inverse * operate(_log_adjoint, *adjoints, *saved[1:])[:, None, None]]

    tape.add_rule([matrix], result, [matrix, result.value, result.sign], pullback)
    return result


def _identities(like: Array, size: int) -> Array:
    return set_identity(empty((len(like), size, size), like.dtype, device=like.device))


def _ratio(adjoint: float, divisor: float) -> float:
    """Vectors that nobody used give zero."""
    return 0 if adjoint == 0 else adjoint / divisor


def _rotation(is_diagonal: float, product: float, gap: float) -> float:
    return 0 if is_diagonal else _ratio(product, gap)


def _rotations(vectors: Array, adjoints: Array, values: Array) -> Array:
    """The adjoints of the rotations among the vectors, over the gaps between their values."""
    products, gaps = matmul(transposed(vectors), adjoints), values[:, None, :] - values[:, :, None]
    result: Array = operate(_rotation, _identities(vectors, values.shape[1]), products, gaps)
    return result


def _refuse_repeats(values: Array, by_values: Array, by_vectors: Sequence[Array], line: Span) -> None:
    """The vectors of a repeated value are arbitrary, and their adjoints don't determine the matrix's. This waits."""
    if values.shape[1] < 2:
        return
    noise = _ROUNDING * np.finfo(values.dtype).eps * abs(values).max(axis=1, keepdims=True)
    is_repeated = abs(values[:, 1:] - values[:, :-1]) <= noise
    matters = abs(by_values[:, 1:] - by_values[:, :-1]) > _UNEQUAL * abs(by_values).max(axis=1, keepdims=True)
    for by_columns in by_vectors:
        is_used = (by_columns != 0).any(axis=1)
        matters = matters | is_used[:, 1:] | is_used[:, :-1]
    if (is_repeated & matters).any():
        hint = "decompose the matrix in the kernel that uses the factors, or supply a gradient with custom_vjp"
        refuse("the eigenvectors or singular vectors of a repeated value, which are arbitrary", line, hint)


def _folded(row: int, column: int, entry: float, mirrored: float) -> float:
    """The adjoint of a lower triangle, from that of the symmetric matrix that it stands for."""
    return entry + mirrored if row > column else entry if row == column else 0


def eigh(tape: Tape, function: Function, a: Array, has_vectors: bool) -> Any:
    if not tape.is_active(a) or a.dtype.kind == "c":
        return function(a, has_vectors)
    (matrix,) = as_inputs(a=a)
    with tape.paused():
        result = tuple(part.copy() for part in function(matrix, True))
    line = callers_line()

    def pullback(saved: Sequence[Array], adjoints: Sequence[Array]) -> Sequence[Array]:
        (values, vectors), (by_values, by_vectors), n = saved, adjoints, saved[0].shape[1]
        if has_vectors:
            _refuse_repeats(values, by_values, [by_vectors], line)
        middle = _identities(vectors, n) * by_values[:, None, :] + _rotations(vectors, by_vectors, values)
        full, index = matmul(matmul(vectors, middle), transposed(vectors)), arange(n, device=vectors.device)
        return [operate(_folded, index[:, None], index, full, transposed(full))]

    tape.add_rule([matrix], result, result, pullback)
    return result


def svd(tape: Tape, function: Function, a: Array, has_vectors: bool, is_full: bool) -> Any:
    """The extra vectors of a full decomposition are arbitrary, and so have no derivative."""
    if not tape.is_active(a) or a.dtype.kind == "c" or (has_vectors and is_full and a.shape[1] != a.shape[2]):
        return function(a, has_vectors, is_full)
    (matrix,) = as_inputs(a=a)
    with tape.paused():
        values, vectors = function(matrix, True, False)
        result = values.copy(), vectors.u.copy(), vectors.vh.copy()
    line = callers_line()

    def pullback(saved: Sequence[Array], adjoints: Sequence[Array]) -> Sequence[Array]:
        (s, u, vh), (by_s, by_u, by_vh) = saved, adjoints
        if has_vectors:
            _refuse_repeats(s, by_s, [by_u, transposed(by_vh)], line)
        left, right = _rotations(u, by_u, s * s), _rotations(transposed(vh), transposed(by_vh), s * s)
        rows, columns = s[:, :, None], s[:, None, :]
        middle = (left + transposed(left)) * columns + rows * (right + transposed(right))
        total = matmul(matmul(u, middle + _identities(u, s.shape[1]) * by_s[:, None, :]), vh)
        if u.shape[1] > s.shape[1]:  # the parts that leave the vectors' span
            total += matmul(operate(_ratio, by_u - matmul(u, matmul(transposed(u), by_u)), columns), vh)
        if vh.shape[2] > s.shape[1]:
            total += matmul(u, operate(_ratio, by_vh - matmul(matmul(by_vh, transposed(vh)), vh), rows))
        return [total]

    tape.add_rule([matrix], result, result, pullback)
    return result[0], jacobi.SingularVectors(u=result[1], vh=result[2]) if has_vectors else None
