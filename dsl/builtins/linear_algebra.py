"""NumPy's linear algebra on vectors and matrices: its signatures and checks. `decompositions` has the algorithms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from shoal.dsl.builtins import decompositions, geometry
from shoal.dsl.builtins.metaprogramming import type_argument
from shoal.dsl.builtins.registry import compiles
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.attributes import attribute
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import convert
from shoal.dsl.front.guards import Static
from shoal.dsl.front.iteration import items_of
from shoal.dsl.front.operators import binary, float_type
from shoal.dsl.front.values import (
    NONE,
    Composite,
    NamedItems,
    Value,
    as_atom,
    compile_time,
    compile_time_int,
    describe,
    is_none,
    is_shaped,
    make_shaped,
    misuse_hint,
)
from shoal.dsl.ir.nodes import Const
from shoal.dsl.scalars import F32, Scalar
from shoal.dsl.types import MAX_SIDE, shaped_type

_ZERO, _TRUE, _FALSE, _FLOAT = Static(0), Static(True), Static(False), Static(float)
_LOWER, _REDUCED = Static("L"), Static("reduced")


class EighResult(NamedTuple):
    eigenvalues: Value
    eigenvectors: Value


class QRResult(NamedTuple):
    Q: Value
    R: Value


class SVDResult(NamedTuple):
    U: Value
    S: Value
    Vh: Value


def _operand(name: str, value: Value, *ranks: int) -> Composite:
    if not (is_shaped(value) and len(value.type.shape) in ranks):
        wanted = " or ".join(("a vector", "a matrix")[rank - 1] for rank in ranks)
        hint = misuse_hint(value) or "make one with vec(n, dtype)(...) or mat(rows, cols, dtype)(...)"
        raise CompileError(f"in a kernel, {name} takes {wanted}, not {describe(value)}", hint=hint)
    return value


def _square(name: str, value: Value) -> Composite:
    matrix = _operand(name, value, 2)
    if len(set(matrix.type.shape)) > 1:
        raise CompileError(f"{name} takes a square matrix, not a {matrix.type}")
    return matrix


def _in_floats(context: Context, *operands: Composite) -> list[Value]:
    """The operands in their common float type, of at least 32 bits."""
    scalar = float_type(context, [operand.items[0] for operand in operands])
    scalar = scalar if scalar.bits >= 32 else F32
    return [convert(context, operand, shaped_type(operand.type.shape, scalar)) for operand in operands]


def _run(context: Context, algorithm: Callable[..., object], a: Composite, *options: object) -> Value:
    return context.call(Static(algorithm), *_in_floats(context, a), *map(Static, options))


def _option(value: Value, name: str, *choices: object) -> object:
    if (given := compile_time(value, name)) not in choices:
        raise CompileError(f"in a kernel, {name} is one of {', '.join(map(repr, choices))}, not {given!r}")
    return given


def _checked_shape(name: str, *shape: int) -> tuple[int, ...]:
    if not all(2 <= size <= MAX_SIDE for size in shape):
        raise CompileError(f"vectors and matrices have sizes from 2 to {MAX_SIDE}, but {name} would give {shape}")
    return shape


@compiles(np.eye)
def _eye(context: Context, N: Value, M: Value = NONE, k: Value = _ZERO, dtype: Value = _FLOAT) -> Composite:
    rows, columns = _checked_shape("eye", *(compile_time_int(n, "eye's size") for n in (N, N if is_none(M) else M)))
    shift, scalar = compile_time_int(k, "the diagonal"), type_argument(dtype)
    if not isinstance(scalar, Scalar):
        raise CompileError(f"matrices hold scalars, not {scalar}")
    return make_shaped((rows, columns), (Const(scalar, int(c - r == shift)) for r, c in np.ndindex(rows, columns)))


compiles(np.identity)(lambda context, n, dtype=_FLOAT: _eye(context, n, dtype=dtype))
compiles(np.transpose)(lambda context, a: attribute(context, a, "T"))


def _diagonal_items(name: str, a: Value, offset: Value) -> tuple[Value, ...]:
    matrix, shift = _operand(name, a, 2), compile_time_int(offset, "the diagonal")
    positions = np.ndindex(*matrix.type.shape)
    return tuple(item for item, (r, c) in zip(matrix.items, positions, strict=True) if c - r == shift)


@compiles(np.trace, np.linalg.trace)
def _trace(context: Context, a: Value, offset: Value = _ZERO) -> Value:
    return context.call(Static(sum), _diagonal_items("trace", a, offset))


@compiles(np.diagonal, np.linalg.diagonal)
def _diagonal(context: Context, a: Value, offset: Value = _ZERO) -> Value:
    items = _diagonal_items("diagonal", a, offset)
    return make_shaped(_checked_shape("this diagonal", len(items)), items)


@compiles(np.diag)
def _diag(context: Context, v: Value, k: Value = _ZERO) -> Value:
    given = _operand("diag", v, 1, 2)
    if given.type.kind == "mat":
        return _diagonal(context, given, k)
    shift, zero = compile_time_int(k, "the diagonal"), Const(as_atom(given.items[0]).type, 0)
    shape = _checked_shape("diag", *[len(given.items) + abs(shift)] * 2)
    return make_shaped(shape, (given.items[min(r, c)] if c - r == shift else zero for r, c in np.ndindex(*shape)))


@compiles(np.outer, np.linalg.outer)
def _outer(context: Context, a: Value, b: Value) -> Value:
    column, row = _operand("outer", a, 1).items, _operand("outer", b, 1).items
    return make_shaped((len(column), len(row)), (binary(context, "mul", x, y) for x in column for y in row))


compiles(np.linalg.det)(lambda context, a: _run(context, decompositions.determinant, _square("det", a)))


@compiles(np.linalg.solve)
def _solve(context: Context, a: Value, b: Value) -> Value:
    matrix, right = _square("solve", a), _operand("solve", b, 1, 2)
    if right.type.shape[0] != matrix.type.shape[0]:
        raise CompileError(f"the shapes of {matrix.type} and {right.type} don't match for solve")
    return context.call(Static(decompositions.solve), *_in_floats(context, matrix, right))


@compiles(np.linalg.inv)
def _inv(context: Context, a: Value) -> Value:
    matrix = _square("inv", a)
    return _solve(context, matrix, _eye(context, Static(matrix.type.shape[0]), dtype=Static(matrix.type.items[0])))


@compiles(np.linalg.cholesky)
def _cholesky(context: Context, a: Value, *, upper: Value = _FALSE) -> Value:
    matrix = _square("cholesky", a)
    if _option(upper, "upper", False, True):
        return attribute(context, _cholesky(context, attribute(context, matrix, "T")), "T")
    return _run(context, decompositions.cholesky, matrix)


@compiles(np.linalg.qr)
def _qr(context: Context, a: Value, mode: Value = _REDUCED) -> Value:
    wanted = _option(mode, "qr's mode", "reduced", "complete", "r")
    factors = items_of(context, _run(context, decompositions.qr, _operand("qr", a, 2), wanted == "complete"))
    return factors[1] if wanted == "r" else NamedItems(factors, Static(QRResult))


def _in_lower_triangle(context: Context, name: str, a: Value, UPLO: Value) -> Composite:
    matrix = _square(name, a)
    return _square(name, attribute(context, matrix, "T")) if _option(UPLO, "UPLO", "L", "U") == "U" else matrix


@compiles(np.linalg.eigh)
def _eigh(context: Context, a: Value, UPLO: Value = _LOWER) -> NamedItems:
    matrix = _in_lower_triangle(context, "eigh", a, UPLO)
    return NamedItems(items_of(context, _run(context, decompositions.eigh, matrix)), Static(EighResult))


@compiles(np.linalg.eigvalsh)
def _eigvalsh(context: Context, a: Value, UPLO: Value = _LOWER) -> Value:
    return _run(context, decompositions.eigvalsh, _in_lower_triangle(context, "eigvalsh", a, UPLO))


@compiles(np.linalg.svd)
def _svd(context: Context, a: Value, full_matrices: Value = _TRUE, compute_uv: Value = _TRUE) -> Value:
    is_full = _option(full_matrices, "full_matrices", False, True)
    matrix = _operand("svd", a, 2)
    if not _option(compute_uv, "compute_uv", False, True):
        return _run(context, decompositions.svdvals, matrix)
    return NamedItems(items_of(context, _run(context, decompositions.svd, matrix, is_full)), Static(SVDResult))


compiles(np.linalg.svdvals)(lambda context, x: _svd(context, x, compute_uv=_FALSE))


@compiles(np.linalg.norm)
def _norm(context: Context, x: Value, ord: Value = NONE, axis: Value = NONE) -> Value:
    if is_none(ord) and is_none(axis):
        return context.call(Static(geometry.length), x)
    given = _operand("norm", x, 1, 2)
    rank = len(given.type.shape)
    along = _option(axis, "the axis", None, *range(-rank, rank))
    if rank == 2 and along is not None:
        lines = items_of(context, given if along in (1, -1) else attribute(context, given, "T"))
        return make_shaped((len(lines),), (_norm(context, line, ord) for line in lines))
    if rank == 1:
        order = 2 if is_none(ord) else compile_time(ord, "the norm's order")
        if not isinstance(order, int | float):
            raise CompileError(f"the order of a vector's norm is a number, not {order!r}")
        return _run(context, decompositions.vector_norm, given, order)
    order = _option(ord, "the order of a matrix's norm", "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    if order == "fro":
        return _norm(context, given)
    if order == "nuc":
        return context.call(Static(sum), _svd(context, given, compute_uv=_FALSE))
    return _run(context, decompositions.matrix_norm, given, order)
