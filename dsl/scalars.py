"""The scalar types, as the compiler sees them."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np


def kind_of(dtype: np.dtype[Any]) -> str:
    """`dtype.kind`, but "f" for `bfloat16` too, which NumPy takes for raw bytes."""
    return "f" if dtype.type is ml_dtypes.bfloat16 else dtype.kind


def float_info(dtype: Any) -> np.finfo[Any]:
    """`np.finfo`, for `bfloat16` too."""
    info: np.finfo[Any] = ml_dtypes.finfo(dtype)
    return info


class Scalar:
    """One of the thirteen scalar types. There is one instance of each, so compare with `is`."""

    __slots__ = ("bits", "dtype", "highest", "is_float", "is_int", "is_signed", "kind", "lowest", "name", "size")

    def __init__(self, name: str, dtype: str | type) -> None:
        self.name = name
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.kind: str = kind_of(self.dtype)  # "b", "i", "u" or "f"
        self.size: int = self.dtype.itemsize
        self.bits = 8 * self.size
        self.is_float = self.kind == "f"
        self.is_int = self.kind in "iu"
        self.is_signed = self.kind == "i"
        self.lowest = -(1 << self.bits - 1) if self.is_signed else 0
        self.highest = self.lowest + (1 << self.bits) - 1 if self.is_int else 1

    def wrap(self, value: int) -> int:
        """The integer of this type that has the low bits of `value`."""
        return (value - self.lowest & (1 << self.bits) - 1) + self.lowest

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return scalar_named, (self.name,)


BOOL = Scalar("bool_", "?")
I8, U8 = Scalar("i8", "i1"), Scalar("u8", "u1")
I16, U16 = Scalar("i16", "i2"), Scalar("u16", "u2")
I32, U32 = Scalar("i32", "i4"), Scalar("u32", "u4")
I64, U64 = Scalar("i64", "i8"), Scalar("u64", "u8")
F16, F32, F64 = Scalar("f16", "f2"), Scalar("f32", "f4"), Scalar("f64", "f8")
BF16 = Scalar("bf16", ml_dtypes.bfloat16)
HALVES = (F16, BF16)  # which are computed and summed in `f32`

SCALARS = (BOOL, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64)
_BY_NAME = {scalar.name: scalar for scalar in SCALARS}
_BY_LAYOUT = {(scalar.kind, scalar.bits): scalar for scalar in SCALARS if scalar is not BF16}


def scalar_named(name: str) -> Scalar:
    return _BY_NAME[name]


def scalar_of(kind: str, bits: int) -> Scalar:
    """The type of NumPy kind "b", "i", "u" or "f" and that width. Raises `KeyError` if there is none."""
    return _BY_LAYOUT[kind, bits]


def unsigned(scalar: Scalar) -> Scalar:
    """The unsigned integer type of the same width."""
    return _BY_LAYOUT["u", scalar.bits]
