"""exp, exp2, expm1, and the hyperbolic functions that are made of them."""

from __future__ import annotations

from shoal.backends.numerics.elementary.floats import (
    Real,
    below,
    capped,
    clamped,
    fast_two_sum,
    flipped,
    format_of,
    is_nan,
    is_signed,
    is_tiny,
    mul_add,
    nearest_integer,
    odd_series,
    polynomial,
    power_of_two,
    scaled,
    sign_bit,
    unless,
)
from shoal.backends.numerics.elementary.formats import LOG2_E
from shoal.dsl.language import opaque
from shoal.dsl.types import i32


def _reduced(x: Real) -> tuple[Real, i32]:
    """(q, k) with exp(x) = (1 + q) * 2^k."""
    form = format_of(x)
    octaves, exponent = nearest_integer(x, LOG2_E)
    rest = opaque(mul_add(octaves, -form.ln2[1], opaque(mul_add(octaves, -form.ln2[0], x))))
    return opaque(mul_add(rest * rest, polynomial(rest, form.exp), rest)), exponent


def exp_of_sum(high: Real, low: Real) -> tuple[Real, i32]:
    """(m, k) with exp(high + low) = m * 2^k, for an argument that one float can't hold closely enough."""
    form = format_of(high)
    octaves, exponent = nearest_integer(opaque(high + low), LOG2_E)
    rest_high = opaque(mul_add(octaves, -form.ln2[0], high))
    rest_low = opaque(mul_add(octaves, -form.ln2[1], low))
    rest = rest_high + rest_low
    total, error = fast_two_sum(form.real(1), rest_high)
    return total + opaque(error + mul_add(rest * rest, polynomial(rest, form.exp), rest_low)), exponent


def exp2_reduced(x: Real) -> tuple[Real, i32]:
    """(m, k) with 2^x = m * 2^k."""
    octaves, exponent = nearest_integer(x, 1.0)
    return polynomial(opaque(x - octaves), (1.0, *format_of(x).exp2)), exponent


def exp(x: Real) -> Real:
    excess, exponent = _reduced(clamped(x, format_of(x).exp_limit))
    return unless(is_nan(x), x, scaled(1 + excess, exponent))


def exp2(x: Real) -> Real:
    mantissa, exponent = exp2_reduced(clamped(x, format_of(x).exp_limit * LOG2_E))
    return unless(is_nan(x), x, scaled(mantissa, exponent))


def _expm1_moderate(x: Real) -> Real:
    form = format_of(x)
    excess, exponent = _reduced(x)
    scale = power_of_two(form, exponent)
    return mul_add(scale, excess, opaque(scale - 1))


def expm1(x: Real) -> Real:
    limit = 40.0  # beyond it, one of exp(x) and 1 is lost beside the other
    result = unless(below(x, limit) | is_signed(x), _expm1_moderate(clamped(x, limit)), exp(x))
    return unless(is_tiny(x) | is_nan(x), x, result)


def _half_exponentials(x: Real) -> tuple[Real, Real]:
    """exp(|x|) / 2, which is finite a little further than exp is, and exp(-|x|) / 2."""
    excess, exponent = _reduced(capped(x, format_of(x).exp_limit))
    growing = opaque(scaled(1 + excess, exponent - 1))
    return growing, 0.25 / capped(growing, 2.0**100)


def sinh(x: Real) -> Real:
    growing, decaying = _half_exponentials(x)
    result = unless(below(x, 1.0), odd_series(capped(x, 1.0), format_of(x).sinh), growing - decaying)
    return unless(is_nan(x), x, flipped(result, sign_bit(x)))


def cosh(x: Real) -> Real:
    growing, decaying = _half_exponentials(x)
    return unless(is_nan(x), x, growing + decaying)


def tanh(x: Real) -> Real:
    grown = opaque(_expm1_moderate(opaque(2 * capped(x, 20.0))))
    # t / (t + 2) needn't be exactly 1 for a large t where division is approximate, but 1 - 2 / (t + 2) is.
    is_small = below(x, 0.55)
    quotient = unless(is_small, grown, format_of(x).real(2)) / (grown + 2)
    return unless(is_nan(x), x, flipped(unless(is_small, quotient, 1 - quotient), sign_bit(x)))
