"""Kernel-language helpers that take floats apart and put them together.

Drivers may assume that there is no NaN or infinity and may flush denormals, so every test and every special result
is made on bits. They may also fuse and reassociate, so each step that has to round as written is `opaque`.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from shoal.backends.numerics.elementary.formats import DOUBLE, SINGLE, FloatFormat, Table
from shoal.dsl.intrinsics import operation, type_of
from shoal.dsl.language import bitcast, opaque
from shoal.dsl.types import f32, i32

Real: TypeAlias = Any  # f32 or f64
Word: TypeAlias = Any  # u32 or u64, to match


def format_of(x: Real) -> FloatFormat:
    return SINGLE if type_of(x) == f32 else DOUBLE


def bits(x: Real) -> Word:
    return bitcast(x, format_of(x).word)


def pattern(form: FloatFormat, constant: float) -> Word:
    return bitcast(form.real(constant), form.word)


def sign_bit(x: Real) -> Word:
    return bits(x) & pattern(format_of(x), -0.0)


def is_signed(x: Real) -> Any:
    return sign_bit(x) != 0


def magnitude(x: Real) -> Word:
    """The bits of |x|. They order as the magnitudes do, with NaN above infinity."""
    return bits(x) & ~pattern(format_of(x), -0.0)


def absolute(x: Real) -> Real:
    return bitcast(magnitude(x), type_of(x))


def flipped(x: Real, sign: Word) -> Real:
    """x, negated if the sign bit of `sign` is set."""
    return bitcast(bits(x) ^ sign, type_of(x))


def below(x: Real, limit: float) -> Any:
    """|x| < limit; false for NaN."""
    return magnitude(x) < pattern(format_of(x), limit)


def above(x: Real, limit: float) -> Any:
    """|x| > limit; true for NaN."""
    return magnitude(x) > pattern(format_of(x), limit)


def is_nan(x: Real) -> Any:
    return above(x, math.inf)


def is_tiny(x: Real) -> Any:
    """Whether x² is lost beside x."""
    return below(x, 2.0 ** -(format_of(x).fraction_bits + 2))


def capped(x: Real, limit: float) -> Real:
    """min(|x|, limit), and `limit` for NaN."""
    form = format_of(x)
    return bitcast(min(magnitude(x), pattern(form, limit)), form.real)


def clamped(x: Real, limit: float) -> Real:
    return flipped(capped(x, limit), sign_bit(x))


def unless(special: Any, replacement: Real, x: Real) -> Real:
    """`replacement` if `special`, else x, with every bit kept."""
    real = type_of(x)
    return bitcast(operation("select", special, bits(real(replacement)), bits(x)), real)


def mul_add(a: Real, b: Real, c: Real) -> Real:
    """a * b + c, fused or not."""
    real = type_of(a)
    return operation("native_fma", a, real(b), real(c))


def polynomial(x: Real, coefficients: Table) -> Real:
    """By Horner's rule."""
    total = type_of(x)(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = mul_add(total, x, coefficient)
    return total


def odd_series(x: Real, coefficients: Table) -> Real:
    """x + x³ P(x²)."""
    square = x * x
    return mul_add(x * square, polynomial(square, coefficients), x)


def leading(x: Real, count: int) -> Real:
    """x cut to `count` significant bits."""
    form = format_of(x)
    return bitcast(bits(x) & ~form.word((1 << form.fraction_bits + 1 - count) - 1), form.real)


def halves(x: Real) -> tuple[Real, Real]:
    """(high, low) that add up to x. The product of two highs, or of a high and a low, is exact."""
    whole = opaque(x)
    high = leading(whole, (format_of(x).fraction_bits + 1) // 2)
    return high, opaque(whole - high)


def fast_two_sum(larger: Real, smaller: Real) -> tuple[Real, Real]:
    """The rounded sum and what it lost (Dekker). Neither operand may be an inexact product, which could be fused."""
    total = opaque(larger + smaller)
    return total, opaque(opaque(larger - total) + smaller)


def nearest_integer(x: Real, factor: float) -> tuple[Real, i32]:
    """round(x * factor) as a float and as an integer, if it is below 2^22. Cheaper than two conversions."""
    form = format_of(x)
    shifter = 1.5 * 2.0**form.fraction_bits
    shifted = opaque(mul_add(x, factor, shifter))
    return opaque(shifted - shifter), i32(bits(shifted) - pattern(form, shifter))


def power_of_two(form: FloatFormat, exponent: i32) -> Real:
    """`2 ** exponent`, for the exponents of normal numbers."""
    return bitcast(form.word(exponent + form.bias) << form.fraction_bits, form.real)


def scaled(x: Real, exponent: i32) -> Real:
    """x * 2^exponent, rounded once, overflowing or underflowing as it should.

    For x between 2^-8 and 4, and an exponent of at most 1.75 times the bias either way.
    """
    form = format_of(x)
    first = exponent >> 1
    partly = bitcast(bits(x) + (form.word(first) << form.fraction_bits), form.real)
    return partly * power_of_two(form, exponent - first)


def decomposed(x: Real, lowest: float = 1.0) -> tuple[Real, i32]:
    """(m, e) with |x| = m * 2^e and lowest <= m < 2 * lowest, for 1/2 < lowest <= 1.

    Right for denormals even where they are flushed. Zero gets a very low exponent, and infinity the one past the last.
    """
    form = format_of(x)
    one, start, size = pattern(form, 1.0), pattern(form, lowest), magnitude(x)
    is_denormal = size < 1 << form.fraction_bits
    normal = operation("select", is_denormal, bits(bitcast(size | one, form.real) - 1), size)
    shifted = normal + (one - start)
    offset = i32(2 * form.bias - 1) if is_denormal else i32(form.bias)
    fraction = shifted & (1 << form.fraction_bits) - 1
    return bitcast(fraction + start, form.real), i32(shifted >> form.fraction_bits) - offset
