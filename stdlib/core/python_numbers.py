"""Widening Python's numbers, and lists of them, to 64 bits: NumPy's weak promotion (NEP 50) for data that is uploaded.

On their own they are stored as `i32` or `f32`, which would lose digits beside 64-bit data. So a function first passes
its operands through here, and gets NumPy data of the wider type. Anything else comes back as it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard

from shoal.dsl.arguments import LazyArray
from shoal.dsl.scalars import F64, I32, I64, U32, U64, kind_of
from shoal.dsl.types import C128, Aggregate, ValueType, find_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import exact_array, is_python_data, scalars_in, to_host_array
from shoal.runtime.device.api import device as default_device
from shoal.runtime.jit.specializations import common_device, devices_in


class LiteralView(LazyArray):
    """A lazy view that is made from Python floats alone, and has kept all their digits."""

    def _as_f64(self) -> LazyArray:
        raise NotImplementedError


def meeting(data: object, *others: object) -> Any:
    """`data`, widened to any 64-bit type among `others`: arrays, typed values or types. Ints stay ints if they can."""
    if _is_columns(data):
        return tuple([meeting(item, *[_column(other, k) for other in others]) for k, item in enumerate(data)])
    if not _has_no_type(data) or not (wide := scalars_in(others) & {F64, I64, U64}):
        return data
    if isinstance(data, LiteralView):
        return data._as_f64() if F64 in wide else data
    try:
        numbers, extremes = exact_array(data)
    except ValueError:  # it is ragged, which the upload reports under the argument's name
        return data
    if extremes is None:
        return numbers[()] if F64 in wide and kind_of(numbers.dtype) in "fc" else data
    choices = (I32, I64, U64) if wide == {F64} else (I64, U64) if I64 in wide else (U64, I64)
    for scalar in choices:
        if scalar.lowest <= extremes[0] and extremes[1] <= scalar.highest:
            return data if scalar is I32 else numbers.astype(scalar.dtype)[()]
    if F64 in wide:
        return numbers.astype(F64.dtype)[()]
    raise OverflowError(f"integers from {extremes[0]} to {extremes[1]} fit in neither i64 nor u64")


def together(operands: Sequence[object], *others: object) -> list[Any]:
    """The operands, each widened for the rest and for `others`."""
    return [operand if type(operand) is Array else meeting(operand, *operands, *others) for operand in operands]


def as_arguments(data: object, *others: object) -> Any:
    """For a function that takes the columns of `data` as its arguments, so that those widen each other too."""
    if _is_columns(data):
        return tuple(together(data, *scalars_in((data, *others))))
    return meeting(data, *others)


def comparable(a: object, b: object) -> list[Any]:
    """Two operands of a comparison. That is exact for integers, so Python's data may be wider than the other side."""
    if not _has_no_type(a) and not _has_no_type(b):
        return together((a, b))
    met, wider = scalars_in((a, b)), []
    if U32 in met:
        wider.append(I64)
    if met & {I64, U64} and "f64" in (common_device(devices_in((a, b))) or default_device()).features:
        wider.append(F64)
    return together((a, b), *wider)


def bound_for(data: object, dtype: object) -> Any:
    """`data`, widened because it is about to be converted to `dtype`, which may be None."""
    if _is_columns(data):
        return tuple([bound_for(item, _column(dtype, k)) for k, item in enumerate(data)])
    if not _has_no_type(data) or len(scalars := scalars_in([dtype])) != 1 or (scalar := scalars.pop()).bits < 64:
        return data
    if isinstance(data, LiteralView):
        return data._as_f64() if scalar is F64 else data
    return _stored_as(data, C128 if scalar is F64 and _is_complex(data) else scalar)


def is_literal_sequence(data: object) -> bool:
    """Whether this has several numbers and no type of its own. A lone number stays weak in a kernel instead."""
    return _has_no_type(data) and not isinstance(data, int | float | complex)


def has_literal_sequences(data: object) -> bool:
    """Whether `data` is a literal sequence, or has one among its columns."""
    return any(map(has_literal_sequences, data)) if _is_columns(data) else is_literal_sequence(data)


def _stored_as(data: object, element: ValueType) -> object:
    """As a cast converts it: integers wrap, and floats saturate."""
    try:
        numbers, _ = exact_array(data)
    except ValueError:
        return data
    return to_host_array(data if numbers.dtype.kind == "O" else numbers, element)[0]


def _is_complex(data: object) -> bool:
    return any(map(_is_complex, data)) if isinstance(data, list | tuple) else isinstance(data, complex)


def _has_no_type(data: object) -> bool:
    return type(data) is not Array and (isinstance(data, LiteralView) or is_python_data(data))


def _is_columns(data: object) -> TypeGuard[tuple[object, ...]]:
    """The library reads a tuple of sequences as one sequence of tuples."""
    return type(data) is tuple and not any(isinstance(item, int | float | complex) for item in data)


def _column(other: object, k: int) -> object:
    """The part of `other` that goes with column `k`."""
    if isinstance(other, tuple):
        items = other
    else:
        element = find_type(getattr(other, "dtype", other))
        if not isinstance(element, Aggregate) or element.kind != "tuple":
            return other
        items = element.items
    return items[k] if k < len(items) else None
