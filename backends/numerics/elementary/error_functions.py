"""erf and erfc."""

from __future__ import annotations

import math

from shoal.backends.numerics.elementary.exponentials import exp2_reduced, exp_of_sum
from shoal.backends.numerics.elementary.floats import (
    Real,
    below,
    capped,
    flipped,
    format_of,
    halves,
    is_nan,
    is_signed,
    is_tiny,
    mul_add,
    polynomial,
    power_of_two,
    scaled,
    sign_bit,
    unless,
)
from shoal.dsl.language import opaque

_SLOPE = 2 / math.sqrt(math.pi)


def _erf_small(x: Real) -> Real:
    excess = opaque(polynomial(x * x, format_of(x).erf))
    # For the least x, an unfused x * excess would be flushed to zero.
    return unless(is_tiny(x), x * _SLOPE, mul_add(x, excess, x))


def erf(x: Real) -> Real:
    form = format_of(x)
    size = capped(x, form.erf_limit)
    mantissa, exponent = exp2_reduced(opaque(polynomial(opaque(size - 1), form.erf_tail)))
    result = unless(below(x, 1.0), _erf_small(size), 1 - mantissa * power_of_two(form, exponent))
    return unless(is_nan(x), x, flipped(result, sign_bit(x)))


def erfc(x: Real) -> Real:
    form = format_of(x)
    size = capped(x, form.erfc_limit)
    high, low = halves(size)
    gaussian, exponent = exp_of_sum(opaque(0 - high * high), opaque(0 - low * (size + high)))
    correction = polynomial(opaque(size / (size + 3) - 0.5), form.erfc)
    tail = opaque(scaled(mul_add(gaussian, correction, gaussian) / mul_add(size, 2.0, 1.0), exponent))
    tail = unless(below(x, 0.5), 1 - opaque(_erf_small(size)), tail)
    return unless(is_nan(x), x, unless(is_signed(x), 2 - tail, tail))
