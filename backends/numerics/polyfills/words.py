"""64-bit integers as a low and a high word. The low one is a u32; the high one is an i32 if the number is signed."""

from __future__ import annotations

from typing import Any, TypeAlias

from shoal.dsl.intrinsics import operation, type_of
from shoal.dsl.types import u32

Words: TypeAlias = tuple[Any, Any]


def add(a_low: u32, a_high: int, b_low: u32, b_high: int) -> Words:
    low = a_low + b_low
    return low, a_high + b_high + type_of(a_high)(low < a_low)


def sub(a_low: u32, a_high: int, b_low: u32, b_high: int) -> Words:
    return a_low - b_low, a_high - b_high - type_of(a_high)(a_low < b_low)


def mul(a_low: u32, a_high: int, b_low: u32, b_high: int) -> Words:
    carried = operation("mulhi", a_low, b_low) + a_low * u32(b_high) + u32(a_high) * b_low
    return a_low * b_low, type_of(a_high)(carried)


def less(a_low: u32, a_high: int, b_low: u32, b_high: int) -> bool:
    return (a_high < b_high) | (a_high == b_high) & (a_low < b_low)


def shift_left(low: u32, high: int, count: u32) -> Words:
    H, within = type_of(high), count & 31
    moved = low << within
    joined = high << within | H(low >> 1 >> 31 - within)
    return (moved if count < 32 else u32(0)), (joined if count < 32 else H(moved))


def shift_right(low: u32, high: int, count: u32) -> Words:
    within = count & 31
    moved = high >> within
    joined = low >> within | u32(high) << 1 << 31 - within
    return (joined if count < 32 else u32(moved)), (moved if count < 32 else high >> 32)
