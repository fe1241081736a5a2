"""Powers, products and bytes."""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import operation, type_of
from shoal.dsl.language import unroll
from shoal.dsl.types import i32, u32, u64


def power(base: int, exponent: int) -> Any:
    T = type_of(base)
    result = T(1)
    if exponent < 0:
        result = T((base == 1) | (base == -1))
        exponent &= 1
    while exponent != 0:
        result *= base if exponent & 1 != 0 else T(1)
        base *= base
        exponent >>= 1
    return result


def high_product(a: int, b: int, half: int) -> int:
    """Of unsigned numbers, from products of `half` bits by `half` bits."""
    mask = (1 << half) - 1
    a_low, a_high, b_low, b_high = a & mask, a >> half, b & mask, b >> half
    middle = a_high * b_low + (a_low * b_low >> half)
    return a_high * b_high + (middle >> half) + (a_low * b_high + (middle & mask) >> half)


def signed_high_product(a: int, b: int, U: Any, bits: int) -> Any:
    return type_of(a)(operation("mulhi", U(a), U(b))) - (a >> bits - 1 & b) - (b >> bits - 1 & a)


def long_popcount(x: u64) -> Any:
    return operation("popcount", u32(x)) + operation("popcount", u32(x >> 32))


def long_clz(x: u64) -> Any:
    low, high = operation("clz", u32(x)), operation("clz", u32(x >> 32))
    return high if high < 32 else low + 32


def long_ctz(x: u64) -> Any:
    low, high = operation("ctz", u32(x)), operation("ctz", u32(x >> 32))
    return low if low < 32 else high + 32


def byte_permute(low: u32, high: u32, selector: u32) -> u32:
    result = u32(0)
    for k in unroll(4):
        nibble = selector >> 4 * k
        word = low if nibble & 4 == 0 else high
        result |= (word >> (nibble & 3) * 8 & 255) << 8 * k
    return result


def dot4(a: u32, b: u32, total: i32) -> i32:
    for shift in unroll(0, 32, 8):
        total += (i32(a << shift) >> 24) * (i32(b << shift) >> 24)
    return total
