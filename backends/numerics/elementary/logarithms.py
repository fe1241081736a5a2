"""log, log2, log10, log1p, and the inverse hyperbolic functions that are made of them."""

from __future__ import annotations

import math

from shoal.backends.numerics.elementary.floats import (
    Real,
    above,
    absolute,
    below,
    bits,
    capped,
    decomposed,
    fast_two_sum,
    flipped,
    format_of,
    halves,
    is_signed,
    is_tiny,
    magnitude,
    mul_add,
    pattern,
    polynomial,
    sign_bit,
    unless,
)
from shoal.backends.numerics.elementary.formats import Table
from shoal.dsl.intrinsics import operation
from shoal.dsl.language import opaque
from shoal.dsl.types import i32

SQRT_HALF = math.sqrt(0.5)
_LARGE = 2.0**56  # 1 is lost beside it, and its square is finite


def near_one(x: Real) -> tuple[Real, Real]:
    """(f, e) with |x| = (1 + f) * 2^e, and 1 + f within a factor of √2 of 1."""
    mantissa, exponent = decomposed(x, SQRT_HALF)
    return opaque(mantissa - 1), format_of(x).real(exponent)


def _tail(f: Real) -> Real:
    """log(1 + f) - f. The logarithm is 2 atanh(s), arranged so that the error of the division hardly counts."""
    s = f / (2 + f)
    square, half_f_squared = s * s, 0.5 * f * f
    series = polynomial(square, tuple(2 * coefficient for coefficient in format_of(f).atanh))
    return mul_add(s, mul_add(square, series, half_f_squared), 0 - half_f_squared)


def _natural(f: Real, tail: Real, octaves: Real) -> Real:
    high, low = format_of(f).ln2
    return mul_add(octaves, high, opaque(f + opaque(mul_add(octaves, low, tail))))


def within_domain(x: Real, result: Real) -> Real:
    is_ordinary = bits(x) < pattern(format_of(x), math.inf)
    return unless(magnitude(x) == 0, -math.inf, unless(is_ordinary, result, unless(is_signed(x), math.nan, x)))


def log(x: Real) -> Real:
    f, octaves = near_one(x)
    return within_domain(x, _natural(f, _tail(f), octaves))


def _to_base(x: Real, log_2: Table, log_e: Table) -> Real:
    """Rounds little but the last sum, so that powers of the base give whole numbers."""
    f, octaves = near_one(x)
    high, low = halves(f)
    total, error = fast_two_sum(octaves * log_2[0], high * log_e[0])
    whole_log_e = format_of(x).real(log_e[0]) + log_e[1]
    rest = mul_add(low + _tail(f), whole_log_e, mul_add(high, log_e[1], mul_add(octaves, log_2[1], error)))
    return within_domain(x, total + opaque(rest))


def log2(x: Real) -> Real:
    return _to_base(x, (1.0, 0.0), format_of(x).log2_e)


def log10(x: Real) -> Real:
    form = format_of(x)
    return _to_base(x, form.log10_2, form.log10_e)


def _log1p_finite(x: Real, doublings: i32) -> Real:
    """log((1 + x) * 2^doublings), for x > -1."""
    given = opaque(x)
    total = opaque(1 + given)
    f, octaves = near_one(total)
    is_reduced = magnitude(octaves) == 0
    lost = unless(is_reduced, 0.0, (given - opaque(total - 1)) / total)
    f = unless(is_reduced, given, f)
    return _natural(f, _tail(f) + lost, octaves + format_of(x).real(doublings))


def log1p(x: Real) -> Real:
    result = unless(is_tiny(x) | ~below(x, math.inf), x, _log1p_finite(x, 0))
    return unless(is_signed(x) & ~below(x, 1.0), unless(above(x, 1.0), math.nan, format_of(x).real(-math.inf)), result)


def asinh(x: Real) -> Real:
    size, is_large = capped(x, _LARGE), above(x, _LARGE)
    excess = size + size * size / (1 + operation("native_sqrt", mul_add(size, size, 1.0)))
    result = _log1p_finite(unless(is_large, absolute(x), excess), i32(is_large))
    return unless(is_tiny(x) | ~below(x, math.inf), x, flipped(result, sign_bit(x)))


def acosh(x: Real) -> Real:
    past_one, is_large = opaque(capped(x, _LARGE) - 1), above(x, _LARGE)
    excess = past_one + operation("native_sqrt", absolute(mul_add(past_one, past_one, 2 * past_one)))
    result = unless(below(x, math.inf), _log1p_finite(unless(is_large, x, excess), i32(is_large)), x)
    return unless(is_signed(x) | below(x, 1.0), math.nan, result)


def atanh(x: Real) -> Real:
    size = absolute(x)
    excess = mul_add(2 * size, size / opaque(1 - size), 2 * size)
    result = unless(below(x, 1.0), 0.5 * _log1p_finite(excess, 0), format_of(x).real(math.inf))
    return unless(above(x, 1.0), math.nan, unless(is_tiny(x), x, flipped(result, sign_bit(x))))
