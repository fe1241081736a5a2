"""The commonest functions of `f32`, for targets whose `fma` is certain to round once.

Range reduction is then exact without pairs of floats, so these are much shorter than the general forms.
"""

from __future__ import annotations

import math

from shoal.backends.numerics.elementary.angles import payne_hanek
from shoal.backends.numerics.elementary.floats import (
    Real,
    below,
    bits,
    capped,
    flipped,
    is_nan,
    is_signed,
    is_tiny,
    mul_add,
    odd_series,
    pattern,
    polynomial,
    sign_bit,
    unless,
)
from shoal.backends.numerics.elementary.formats import LOG2_E, SINGLE
from shoal.backends.numerics.elementary.logarithms import SQRT_HALF, near_one, within_domain
from shoal.dsl.intrinsics import operation, target
from shoal.dsl.language import bitcast, opaque
from shoal.dsl.types import f32, i32, u32

_SHIFTER = 1.5 * 2.0**23  # a sum with it is rounded to a whole number, which its low bits then hold
_EXPONENT = 0xFF << 23
_LEAST_NORMAL = 1 << 23
_LN2 = math.log(2)


def _as_written(x: Real) -> Real:
    """Keeps a driver from merging the step that gave x with the next. Between two FMAs there is no need."""
    return x if target().has("strict_float_order") else opaque(x)


def _nearest_integer(x: Real, factor: float, bias: int = 0) -> tuple[Real, u32]:
    """round(x * factor) as a float, and a word whose low bits are that plus `bias`."""
    shifted = _as_written(mul_add(x, factor, _SHIFTER + bias))
    return shifted - (_SHIFTER + bias), bits(shifted)


def _quotient(a: Real, b: Real) -> Real:
    """a / b for a moderate b above 0: the hardware's estimate, and one correction."""
    root = operation("native_rsqrt", b)
    reciprocal = _as_written(root * root)
    rough = _as_written(a * reciprocal)
    return mul_add(mul_add(-rough, b, a), reciprocal, rough)


def _exp_near_zero(x: Real) -> Real:
    return polynomial(x, (1.0, 1.0, *SINGLE.exp))


def _scaled(x: Real, biased: u32) -> Real:
    """x * 2^(biased - 254), by two factors, so that it overflows or underflows as it should."""
    first = biased << 22 & _EXPONENT
    return _as_written(x * bitcast(first, f32)) * bitcast((biased << 23) - first, f32)


def _less_octaves(x: Real, octaves: Real) -> Real:
    return mul_add(octaves, -SINGLE.ln2[1], mul_add(octaves, -SINGLE.ln2[0], x))


def exp(x: Real) -> Real:
    within = unless(abs(x) > SINGLE.exp_limit, flipped(f32(SINGLE.exp_limit), sign_bit(x)), x)  # a NaN passes
    octaves, biased = _nearest_integer(within, LOG2_E, 2 * SINGLE.bias)
    return _scaled(_exp_near_zero(_less_octaves(within, octaves)), biased)


def tanh(x: Real) -> Real:
    doubled = 2 * capped(x, 10.0)
    octaves, biased = _nearest_integer(doubled, LOG2_E, SINGLE.bias)
    rest, scale = _less_octaves(doubled, octaves), bitcast(biased << 23, f32)
    excess = _as_written(mul_add(rest * rest, polynomial(rest, SINGLE.exp), rest))
    grown = _as_written(mul_add(scale, excess, _as_written(scale - 1)))
    # For the least x, the quotient's correction would be flushed to zero.
    return unless(is_tiny(x) | is_nan(x), x, flipped(_quotient(grown, grown + 2), sign_bit(x)))


def erfc(x: Real) -> Real:
    size = capped(x, SINGLE.erfc_limit)
    octaves, biased = _nearest_integer(size * size, -LOG2_E, 2 * SINGLE.bias)
    rest = _as_written(mul_add(-size, size, _as_written(octaves) * -SINGLE.ln2[0]))  # so the square is never rounded
    gaussian = _exp_near_zero(mul_add(octaves, -SINGLE.ln2[1], rest))
    correction = polynomial(_as_written(_quotient(size, size + 3) - 0.5), SINGLE.erfc)
    tail = _scaled(_quotient(mul_add(gaussian, correction, gaussian), mul_add(size, 2.0, 1.0)), biased)
    return unless(is_nan(x), x, unless(is_signed(x), 2 - tail, tail))


def log(x: Real) -> Real:
    if bits(x) - _LEAST_NORMAL < _EXPONENT - _LEAST_NORMAL:  # positive, normal and finite
        exponent = bits(x) - pattern(SINGLE, SQRT_HALF) & 0x1FF << 23
        f, scaled_octaves = bitcast(bits(x) - exponent, f32) - 1, f32(i32(exponent))
    else:
        f, octaves = near_one(x)
        scaled_octaves = opaque(within_domain(x, octaves * 2.0**23))  # drivers mishandle a constant infinity
    f = _as_written(f)
    return mul_add(scaled_octaves, _LN2 * 2.0**-23, _as_written(mul_add(f * polynomial(f, SINGLE.log1p), f, f)))


def _quarter_turns(x: Real) -> tuple[Real, u32]:
    """As `angles.quarter_turns`, but the remainder is NaN unless x is finite."""
    rest = abs(x)
    if rest < SINGLE.short_angle:
        turns, quadrant = _nearest_integer(rest, 2 / math.pi)
        for piece in SINGLE.half_pi_fused:
            rest = mul_add(turns, -piece, rest)
    else:
        rest, count = payne_hanek(rest)
        rest, quadrant = opaque(unless(below(x, math.inf), rest, f32(math.nan))), u32(count)
    return rest, quadrant


def _sine(rest: Real, quadrant: u32, sign: u32) -> Real:
    cosine = polynomial(rest * rest, (1.0, -0.5, *SINGLE.cos))
    value = unless(quadrant & 1 != 0, cosine, odd_series(rest, SINGLE.sin))
    return flipped(value, (quadrant << 30 ^ sign) & 1 << 31)


def sin(x: Real) -> Real:
    rest, quadrant = _quarter_turns(x)
    return _sine(rest, quadrant, bits(x))


def cos(x: Real) -> Real:
    rest, quadrant = _quarter_turns(x)
    return _sine(rest, quadrant + 1, u32(0))
