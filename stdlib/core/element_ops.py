"""Kernel code for elements: applying users' functions to them, and writing them to an array or a tuple of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.intrinsics import convert, from_scalars, scalars_of, static, type_of, zero_of
from shoal.dsl.language import store, unroll
from shoal.dsl.types import is_complex_type, is_number_type, value_type
from shoal.stdlib.core.hints import (
    BinaryOp,
    DTypeLike,
    Index,
    T,
    Writables,
)
from shoal.stdlib.core.operator_traits import Function


def apply(function: Function, element: object) -> Any:
    """Calls a map, key or predicate, with a tuple's items as separate arguments."""
    if isinstance(element, tuple):
        return function(*element)
    return function(element)


def combine(op: BinaryOp[T], left: T, right: T) -> T:
    """`op`, with its result converted to the operands' type."""
    return convert(op(left, right), type_of(right))  # type: ignore[no-any-return]


def join(op: BinaryOp[T], has_left: bool, left: T, right: T) -> T:
    """`combine`, or just `right` if there is nothing to its left. This is why operators need no identity."""
    result = right
    if has_left:
        result = combine(op, left, right)
    return result


def tree_reduce(op: BinaryOp[T], values: tuple[T, ...]) -> T:
    """Combines a tuple's values in order, pairwise."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(op, tree_reduce(op, values[:half]), tree_reduce(op, values[half:]))


def _are_numbers(given: DTypeLike, wanted: DTypeLike) -> bool:
    return is_number_type(value_type(given)) and is_number_type(value_type(wanted))


def cast(value: object, dtype: DTypeLike) -> Any:
    """An explicit conversion, scalar by scalar. From complex to real it keeps the real part."""
    if static(_are_numbers, type_of(value), dtype):  # converted whole, so that a weak number keeps its digits
        to = type_of(zero_of(dtype))
        drops_imaginary_part = static(is_complex_type, type_of(value)) and to.kind in ("i", "u", "f")
        return to(np.real(value) if drops_imaginary_part else value)  # type: ignore[call-overload]
    zeros, scalars = scalars_of(zero_of(dtype)), scalars_of(value)
    return from_scalars(dtype, tuple(type_of(zeros[k])(scalars[k]) for k in range(len(zeros))))


def equals(a: object, b: object) -> bool:
    """Whether all scalars are equal: the default for `equal=`."""
    left, right = scalars_of(a), scalars_of(b)
    return all(left[k] == right[k] for k in range(len(left)))


def squared_abs(z: complex) -> float:
    """`abs(z) ** 2` of a real or complex number, without the square root."""
    return z.real * z.real + z.imag * z.imag if isinstance(z, complex) else z * z


def put(out: Writables, index: Index, value: Any) -> None:
    """`out[index] = value`, where `out` may be a tuple of arrays."""
    if isinstance(out, tuple):
        for k in unroll(len(out)):
            put(out[k], index, value[k])
    else:
        out[index] = value


def put_vector(out: Writables, first: int, values: tuple[Any, ...]) -> None:
    """As `put`, for consecutive elements, in wide stores."""
    if isinstance(out, tuple):
        for k in unroll(len(out)):
            put_vector(out[k], first, tuple(value[k] for value in values))
    elif len(values) == 1:
        out[first] = values[0]
    else:
        store(out, first, values)


def capacity(out: Writables) -> int:
    """The length of an array, or of those in a tuple."""
    if isinstance(out, tuple):
        return capacity(out[0])
    return len(out)
