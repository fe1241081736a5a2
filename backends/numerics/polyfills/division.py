"""Python's division, from unsigned division by a number that isn't zero. `U` is the operands' unsigned type."""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import operation, type_of
from shoal.dsl.types import u32, u64


def quotient_by_positive(a: int, b: int, U: Any, bits: int) -> Any:
    # For a negative `a`, a // b is ~(~a // b).
    sign = a >> bits - 1
    return type_of(a)(operation("native_div", U(a ^ sign), U(b))) ^ sign


def quotient(a: int, b: int, U: Any) -> Any:
    divisor = max(U(abs(b)), 1)
    is_negative = (a ^ b) < 0
    rounded = U(abs(a)) + (divisor - 1 if is_negative else U(0))
    size = type_of(a)(operation("native_div", rounded, divisor))
    return -size if is_negative else size


def _digit(upper: u32, digit: u32, divisor: u32) -> tuple[u32, u32]:
    """One 16-bit step of long division. The divisor's top bit is set, so the guess is at most two too large."""
    top, bottom = divisor >> 16, divisor & 0xFFFF
    guess = operation("native_div", upper, top)
    have, need = (upper - guess * top) << 16 | digit, guess * bottom
    if have < need:
        guess -= u32(2) if need - have > divisor else u32(1)
    return guess, (upper << 16 | digit) - guess * divisor


def long_quotient(a: u64, b: u64) -> u64:
    """`a // b`, from 32-bit divisions and without a loop."""
    is_short = b >> 32 == 0
    # A long divisor is cut to its top 32 bits, which leaves the quotient at most one too large.
    shift = u32(operation("clz", u32(b) if is_short else u32(b >> 32))) & 31
    divisor = u32(b << shift if is_short else b << shift >> 32)
    upper = operation("native_div", u32(a >> 32), max(u32(b), 1)) if is_short else u32(0)
    rest = (a - (u64(upper * u32(b)) << 32)) << shift if is_short else a >> 1
    first, left = _digit(u32(rest >> 32), u32(rest) >> 16, divisor)
    second, _ = _digit(left, u32(rest) & 0xFFFF, divisor)
    lower = first << 16 | second
    if is_short:
        return u64(upper) << 32 | u64(lower)
    guess = u64(max(lower >> 31 - shift, 1) - 1)
    return guess + u64(a - guess * b >= b)
