"""pow, cbrt, hypot and fmod."""

from __future__ import annotations

import math
from typing import Any

from shoal.backends.numerics.elementary.exponentials import exp_of_sum
from shoal.backends.numerics.elementary.floats import (
    Real,
    Word,
    above,
    below,
    clamped,
    decomposed,
    fast_two_sum,
    flipped,
    format_of,
    halves,
    is_nan,
    is_signed,
    leading,
    magnitude,
    mul_add,
    pattern,
    polynomial,
    power_of_two,
    scaled,
    sign_bit,
    unless,
)
from shoal.backends.numerics.elementary.logarithms import near_one
from shoal.dsl.intrinsics import assume, operation
from shoal.dsl.language import bitcast, clz, ctz, opaque
from shoal.dsl.types import i32

_CUBE_ROOT_SERIES = (1 / 3, -1 / 9, 5 / 81, -10 / 243)  # cbrt(1 + d) = 1 + d P(d)


def _as_integer(x: Real) -> tuple[Word, i32]:
    """(m, e) with |x| = m * 2^e times the least denormal."""
    form = format_of(x)
    exponent = max(i32(magnitude(x) >> form.fraction_bits) - 1, 0)
    return magnitude(x) - (form.word(exponent) << form.fraction_bits), exponent


def _long_log(x: Real) -> tuple[Real, Real]:
    """log|x| as a short float and a remainder, together some ten bits more precise than one float.

    log(1 + f) = 2 atanh(s) for s = f / (2 + f). The series is taken at a short `s`, whose first two terms are exact.
    """
    form = format_of(x)
    f, octaves = near_one(x)
    f_high, f_low = halves(f)
    inverse = 1 / (2 + f)
    s, _ = halves(f * inverse)
    s_low = (opaque(opaque(f - 2 * s) - s * f_high) - s * f_low) * inverse
    square = opaque(s * s)
    square_high, square_low = halves(square)
    cube = opaque(s * square_high)
    third, _ = halves(cube * (1 / 3))
    third_low = (opaque(cube - 3 * third) + s * square_low) * (1 / 3)
    series, series_error = fast_two_sum(s, third)
    later_terms = s * square * square * polynomial(square, form.atanh_tail)
    rest = later_terms + (s_low / (1 - s * (s + s_low)) + (third_low + series_error))
    total, error = fast_two_sum(octaves * form.ln2[0], 2 * series)
    rest = opaque(mul_add(rest, 2.0, mul_add(octaves, form.ln2[1], error)))
    high, _ = halves(total + rest)
    return high, opaque(opaque(total - high) + rest)


def signed_power(x: Real, y: Real, size: Real) -> Real:
    """x ** y, given |x| ** y: negative for an odd power of a negative x, and NaN for a fractional one."""
    form = format_of(x)
    digits, exponent = _as_integer(y)
    lowest_bit = exponent + ctz(digits) - (form.bias - 1 + form.fraction_bits)
    result = unless(lowest_bit == 0, flipped(size, sign_bit(x)), size)
    is_complex = is_signed(x) & (lowest_bit < 0) & _is_ordinary(x)
    return unless(magnitude(y) == 0, 1.0, unless(is_complex, math.nan, result))


def _is_ordinary(x: Real) -> Any:
    """Whether x is finite and not zero."""
    return magnitude(x) - 1 < pattern(format_of(x), math.inf) - 1


def power(x: Real, y: Real) -> Real:
    form = format_of(x)
    log_high, log_low = _long_log(x)
    bounded = clamped(y, 2.0**70)  # enough to take any |x| but 1 out of range
    y_high, y_low = halves(bounded)
    high, low = opaque(y_high * log_high), opaque(mul_add(bounded, log_low, y_low * log_high))
    mantissa, exponent = exp_of_sum(high, low)
    extreme = unless(below(x, 1.0) == is_signed(y), math.inf, form.real(0))
    size = unless(_is_ordinary(x) & below(high, form.exp_limit + 1), scaled(mantissa, exponent), extreme)
    is_undefined = is_nan(x) | is_nan(y) & (bitcast(x, form.word) != pattern(form, 1.0))
    return signed_power(x, y, unless(is_undefined, math.nan, size))


def cbrt(x: Real) -> Real:
    form = format_of(x)
    mantissa, exponent = decomposed(x)
    thirds = assume(exponent + 3 * form.bias, 0) // 3 - form.bias
    left = exponent - 3 * thirds
    factor = unless(left == 0, 1.0, unless(left == 1, 2 ** (1 / 3), form.real(4 ** (1 / 3))))
    # The guess is short enough that its cube is exact, and so are the roots of perfect cubes.
    guess = leading(polynomial(mantissa, form.cbrt) * factor, (form.fraction_bits + 1) // 3)
    cube = opaque(guess * guess * guess)
    excess = opaque(mantissa * power_of_two(form, left) - cube) / cube
    root = mul_add(guess * excess, polynomial(excess, _CUBE_ROOT_SERIES), guess)
    return unless(_is_ordinary(x), flipped(opaque(root) * power_of_two(form, thirds), sign_bit(x)), x)


def by_magnitude(x: Real, y: Real) -> tuple[Real, Real]:
    """The smaller and the larger of |x| and |y|. NaN is larger than all."""
    real = format_of(x).real
    return bitcast(min(magnitude(x), magnitude(y)), real), bitcast(max(magnitude(x), magnitude(y)), real)


def hypot(x: Real, y: Real) -> Real:
    form = format_of(x)
    smaller, larger = by_magnitude(x, y)
    short, short_exponent = decomposed(smaller)
    long, long_exponent = decomposed(larger)
    negligible = -(form.fraction_bits // 2 + 3)
    gap = max(short_exponent - long_exponent, negligible)
    short = opaque(short * power_of_two(form, gap))
    length = scaled(operation("native_sqrt", mul_add(long, long, short * short)), long_exponent)
    result = unless((gap == negligible) | (magnitude(smaller) == 0) | ~below(larger, math.inf), larger, length)
    return unless(magnitude(smaller) == pattern(form, math.inf), math.inf, result)


def fmod(x: Real, y: Real) -> Real:
    """Long division of the mantissas, as many bits at a time as a word has to spare."""
    form = format_of(x)
    spare = form.width - form.fraction_bits - 1
    dividend, x_exponent = _as_integer(x)
    digits, y_exponent = _as_integer(y)
    divisor, gap = max(digits, 1), max(x_exponent - y_exponent, 0)
    steps = gap // spare
    remainder = operation("native_rem", dividend << assume(gap - steps * spare, 0, spare), divisor)
    for _ in range(steps):
        remainder = operation("native_rem", remainder << spare, divisor)
    shift = assume(min(clz(remainder) - spare, y_exponent), 0, form.fraction_bits + 1)
    # The leading bit of a normal result carries into the exponent's field.
    size = (form.word(y_exponent - shift) << form.fraction_bits) + (remainder << shift)
    result = bitcast(operation("select", remainder == 0, remainder, size) | sign_bit(x), form.real)
    is_undefined = ~below(x, math.inf) | above(y, math.inf) | (digits == 0)
    return unless(is_undefined, math.nan, unless(magnitude(x) < magnitude(y), x, result))
