"""NumPy definitions of the operations that NumPy lacks, or leaves to the platform."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.scalars import BF16, kind_of

Values: TypeAlias = Any  # a NumPy array or scalar


def cast(x: Values, dtype: np.dtype[Any]) -> Values:
    """As `astype`, but a float going to an integer saturates, and NaN gives 0."""
    if BF16.dtype in (x.dtype, dtype) and x.dtype not in (dtype, np.float64):
        x = x.astype(np.float32)
    if kind_of(x.dtype) != "f" or kind_of(dtype) not in "iu":
        return x.astype(dtype)
    limits, wide = np.iinfo(dtype), x.astype(np.float64)
    below, above = wide <= float(limits.min), wide >= float(limits.max + 1)
    inside = np.where(below | above | np.isnan(wide), 0.0, wide).astype(dtype)
    return np.where(above, dtype.type(limits.max), np.where(below, dtype.type(limits.min), inside))


def bitcast(x: Values, dtype: np.dtype[Any]) -> Values:
    return x.view(dtype)


def widened(function: Callable[..., Values]) -> Callable[..., Values]:
    """`function` worked out in higher precision, and rounded once. Only NumPy's own go past `f64`."""

    def rounded(*args: Values) -> Values:
        dtype = args[0].dtype
        wide = np.longdouble if dtype.itemsize == 8 and isinstance(function, np.ufunc) else np.float64
        return function(*(arg.astype(wide) for arg in args)).astype(dtype)

    return rounded


def power(base: Values, exponent: Values) -> Values:
    """As `np.power`. It refuses negative integer exponents; here they give the true power, truncated."""
    if kind_of(base.dtype) == "f":
        # A whole array of exponents keeps NumPy from taking `x ** 0.5` for `sqrt(x)`, which differs at -inf.
        wide = [np.array(x, np.float64, ndmin=1) for x in np.broadcast_arrays(base, exponent)]
        return np.power(*wide).astype(base.dtype).reshape(np.broadcast(base, exponent).shape)
    negative = exponent < 0
    result = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (base != 1) & (base != -1), base.dtype.type(0), result)


def fma(a: Values, b: Values, c: Values) -> Values:
    if a.dtype.itemsize == 8:
        return np.vectorize(_fused, "d")(a, b, c)
    # The product is exact in f64. Rounding the sum to odd keeps the second rounding from going wrong.
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = product + addend
    from_addend = total - product
    error = (product - (total - from_addend)) + (addend - from_addend)
    is_moved = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    return np.where(is_moved, np.nextafter(total, error * np.inf), total).astype(a.dtype)


def _fused(a: float, b: float, c: float) -> float:
    if not (a and b and math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    (a_top, a_bottom), (b_top, b_bottom), (c_top, c_bottom) = (x.as_integer_ratio() for x in (a, b, c))
    top = a_top * b_top * c_bottom + c_top * a_bottom * b_bottom
    try:
        return top / (a_bottom * b_bottom * c_bottom)  # Python rounds this correctly
    except OverflowError:
        return math.inf if top > 0 else -math.inf


def _bits(x: Values) -> Values:
    return x.view(f"u{x.dtype.itemsize}")


def shift_left(x: Values, count: Values) -> Values:
    width = 8 * x.dtype.itemsize
    return np.where(count < width, x << (count & width - 1).astype(x.dtype), x.dtype.type(0))


def shift_right(x: Values, count: Values) -> Values:
    width = 8 * x.dtype.itemsize
    shifted = x >> np.minimum(count, width - 1).astype(x.dtype)
    return shifted if x.dtype.kind == "i" else np.where(count < width, shifted, x.dtype.type(0))


def popcount(x: Values) -> Values:
    return np.bitwise_count(_bits(x)).astype(np.int32)


def leading_zeros(x: Values) -> Values:
    smeared, width = _bits(x), 8 * x.dtype.itemsize
    for step in range(width.bit_length() - 1):
        smeared = smeared | smeared >> (1 << step)
    return popcount(~smeared)


def trailing_zeros(x: Values) -> Values:
    bits = _bits(x)
    return popcount(~bits & bits - 1)


def high_product(a: Values, b: Values) -> Values:
    """The upper half of the double-width product."""
    if a.dtype.itemsize < 8:
        wide = f"{a.dtype.kind}8"
        return (a.astype(wide) * b.astype(wide) >> 8 * a.dtype.itemsize).astype(a.dtype)
    exact = np.asarray(a).astype(object) * np.asarray(b).astype(object) >> 64
    return np.asarray(exact, object).astype(a.dtype)


def byte_permute(low: Values, high: Values, selector: Values) -> Values:
    """Byte k of the result is the byte of `high:low` that the low three bits of the selector's nibble k number."""
    source = high.astype(np.uint64) << 32 | low.astype(np.uint64)
    picked = [(source >> (selector >> 4 * k & 7).astype(np.uint64) * 8 & 255) << 8 * k for k in range(4)]
    return (picked[0] | picked[1] | picked[2] | picked[3]).astype(np.uint32)


def dot4(a: Values, b: Values, total: Values) -> Values:
    for shift in (0, 8, 16, 24):
        total = total + (a >> shift).astype(np.int8).astype(np.int32) * (b >> shift).astype(np.int8).astype(np.int32)
    return total


def half_to_float(bits: Values) -> Values:
    return bits.astype(np.uint16).view(np.float16).astype(np.float32)


def float_to_half(x: Values) -> Values:
    return x.astype(np.float16).view(np.uint16).astype(np.uint32)


def on_halves(function: Callable[..., Values]) -> Callable[..., Values]:
    """The function on `f16`s that travel as their bits."""
    return lambda *bits: float_to_half(function(*[each.astype(np.uint16).view(np.float16) for each in bits]))


def packed(half: np.dtype[Any]) -> Callable[..., Values]:
    def bits(x: Values) -> Values:
        return x.astype(half).view(np.uint16).astype(np.uint32)

    return lambda low, high: bits(low) | bits(high) << np.uint32(16)
