"""Floor division, rounding and the fused multiply-add. `U` is the unsigned type as wide as the floats."""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import operation, type_of
from shoal.dsl.language import bitcast, opaque


def remainder(a: float, b: float) -> Any:
    rest = operation("fmod", a, b)
    if rest == 0:
        return operation("copysign", rest, b)
    return rest + b if (rest < 0) != (b < 0) else rest


def quotient(a: float, b: float) -> Any:
    """Flooring `a / b` won't do: 1.0 / 0.1 rounds up to 10, and 1.0 // 0.1 is 9."""
    rest = operation("fmod", a, b)
    whole = opaque(opaque(a - rest) / b)
    if (rest != 0) & ((rest < 0) != (b < 0)):
        whole = opaque(whole - 1)
    result = operation("floor", whole)
    if whole - result > 0.5:
        result += 1
    if b == 0:
        return a / b
    return operation("copysign", result, a / b) if result == 0 else result


def double_trunc(x: float) -> Any:
    return operation("copysign", operation("floor", abs(x)), x)


def double_rint(x: float) -> Any:
    rounded = opaque(abs(x) + 2.0**52) - 2.0**52
    return operation("copysign", rounded if abs(x) < 2.0**52 else x, x)


def _halves(x: float, U: Any, digits: int) -> tuple[Any, Any]:
    """Two floats that sum to `x`, so short that their products are exact."""
    cut = (digits + 1) // 2
    high = bitcast(bitcast(x, U) + (1 << cut - 1) >> cut << cut, type_of(x))
    return high, opaque(x - high)


def _two_sum(a: float, b: float) -> tuple[Any, Any]:
    """The rounded sum and its error."""
    total = opaque(a + b)
    from_b = opaque(total - a)
    return total, opaque(opaque(a - opaque(total - from_b)) + opaque(b - from_b))


def fma(a: float, b: float, c: float, U: Any, digits: int, huge: float) -> Any:
    """Boldo and Melquiond's emulation: an exact product, an exact sum, and their errors added with rounding to odd."""
    F = type_of(a)
    if not (operation("isfinite", a) & operation("isfinite", b)):
        return a * b + c
    if not operation("isfinite", c):
        return c
    if abs(a) < abs(b):
        a, b = b, a
    # Near the top of the range, make room for the product and for the rounding of the halves.
    scale = F(1)
    if (abs(a) > huge) & (b != 0) | (abs(a * b) > huge):
        a, c, scale = opaque(a * 0.25), opaque(c * 0.25), F(4)
    # Near the bottom, keep the error terms from being denormals, which may be flushed.
    small, lift = 4.0**digits * 16 / huge * 2.0**digits, 8.0**digits
    if (abs(a * b) < small) & (abs(c) < 1):
        b, c, scale = opaque(b * lift), opaque(c * lift), scale * (1 / lift)
    elif abs(b) < small / 2.0**digits and abs(a) > 1:
        a, b = opaque(a * (1 / lift)), opaque(b * lift)
    product = opaque(a * b)
    a_high, a_low = _halves(a, U, digits)
    b_high, b_low = _halves(b, U, digits)
    error = opaque(opaque(a_high * b_high - product) + a_high * b_low)
    error = opaque(opaque(error + a_low * b_high) + a_low * b_low)
    total, lost = _two_sum(product, c)
    tail, rest = _two_sum(lost, error)
    if (tail != 0) & operation("isfinite", tail):
        bits = bitcast(tail, U)
        if rest != 0:
            bits = bits - U((rest < 0) != (tail < 0)) | 1
        total = opaque(total + bitcast(bits, F))
    return total * scale
