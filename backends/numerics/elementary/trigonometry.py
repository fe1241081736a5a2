"""sin, cos, tan and their inverses."""

from __future__ import annotations

import math

from shoal.backends.numerics.elementary.angles import quarter_turns
from shoal.backends.numerics.elementary.floats import (
    Real,
    Word,
    above,
    below,
    capped,
    decomposed,
    flipped,
    format_of,
    is_nan,
    is_signed,
    magnitude,
    mul_add,
    odd_series,
    pattern,
    polynomial,
    scaled,
    sign_bit,
    unless,
)
from shoal.backends.numerics.elementary.formats import FloatFormat
from shoal.backends.numerics.elementary.powers import by_magnitude
from shoal.dsl.intrinsics import operation
from shoal.dsl.language import opaque
from shoal.dsl.types import i32


def _sign_of_odd(form: FloatFormat, count: i32) -> Word:
    return form.word(count) << form.width - 1


def _sine(rest: Real, quadrant: i32) -> Real:
    form = format_of(rest)
    cosine = polynomial(rest * rest, (1.0, -0.5, *form.cos))
    return flipped(unless(quadrant & 1 != 0, cosine, odd_series(rest, form.sin)), _sign_of_odd(form, quadrant >> 1))


def _if_finite(x: Real, result: Real) -> Real:
    return unless(~below(x, math.inf), math.nan, result)


def sin(x: Real) -> Real:
    rest, quadrant = quarter_turns(x)
    return _if_finite(x, flipped(_sine(rest, quadrant), sign_bit(x)))


def cos(x: Real) -> Real:
    rest, quadrant = quarter_turns(x)
    return _if_finite(x, _sine(rest, quadrant + 1))


def tan(x: Real) -> Real:
    rest, quadrant = quarter_turns(x)
    tangent = odd_series(rest, format_of(x).tan)
    return _if_finite(x, flipped(unless(quadrant & 1 != 0, -1 / tangent, tangent), sign_bit(x)))


def _taken_from(quarters: float, angle: Real, small: Real) -> Real:
    """That many quarter turns, less angle + small."""
    high, low = format_of(angle).half_pi
    return opaque(quarters * high - angle) + opaque(quarters * low - small)


def _arcsine(x: Real) -> tuple[Real, Real]:
    """A float and a small correction that add up to asin|x| if |x| <= 1/2, and else to acos|x| / 2."""
    size, is_steep = capped(x, 1.0), above(x, 0.5)
    square = unless(is_steep, mul_add(size, -0.5, 0.5), size * size)
    sine = unless(is_steep, operation("native_sqrt", square), size)
    return sine, opaque(sine * square * polynomial(square, format_of(x).asin))


def asin(x: Real) -> Real:
    angle, small = _arcsine(x)
    result = unless(above(x, 0.5), _taken_from(1, 2 * angle, 2 * small), angle + small)
    return unless(above(x, 1.0), math.nan, flipped(result, sign_bit(x)))


def acos(x: Real) -> Real:
    angle, small = _arcsine(x)
    steep = unless(is_signed(x), _taken_from(2, 2 * angle, 2 * small), 2 * (angle + small))
    shallow = _taken_from(1, flipped(angle + small, sign_bit(x)), 0.0)
    return unless(above(x, 1.0), math.nan, unless(above(x, 0.5), steep, shallow))


def _arctangent(ratio: Real) -> tuple[Real, Real]:
    """A float and a small correction that add up to atan(ratio), for 0 <= ratio <= 1."""
    square = ratio * ratio
    return ratio, opaque(ratio * square * polynomial(square, format_of(ratio).atan))


def atan(x: Real) -> Real:
    size, is_steep = capped(x, 2.0**100), above(x, 1.0)
    angle, small = _arctangent(unless(is_steep, 1 / size, size))
    result = unless(is_steep, _taken_from(1, angle, small), angle + small)
    return unless(is_nan(x), x, flipped(result, sign_bit(x)))


def atan2(y: Real, x: Real) -> Real:
    form = format_of(x)
    smaller, larger = by_magnitude(x, y)
    # Dividing mantissas suits denormals, and GPUs that divide by way of a reciprocal. Two infinities give 1.
    short, short_exponent = decomposed(smaller)
    long, long_exponent = decomposed(larger)
    ratio = scaled(short / long, max(short_exponent - long_exponent, -(form.bias + form.width)))
    is_flat = (magnitude(smaller) == 0) | below(smaller, math.inf) & (magnitude(larger) == pattern(form, math.inf))
    angle, small = _arctangent(unless(is_flat, 0.0, ratio))
    back = sign_bit(x)
    steep = _taken_from(1, flipped(angle, back), flipped(small, back))
    shallow = unless(is_signed(x), _taken_from(2, angle, small), angle + small)
    result = flipped(unless(magnitude(y) > magnitude(x), steep, shallow), sign_bit(y))
    return unless(is_nan(larger), math.nan, result)
