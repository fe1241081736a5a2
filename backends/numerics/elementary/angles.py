"""Reduction of any finite angle to whole quarter turns and a remainder within π/4, accurate to its last bit."""

from __future__ import annotations

import math

from shoal.backends.numerics.elementary.floats import (
    Real,
    Word,
    absolute,
    below,
    bits,
    fast_two_sum,
    flipped,
    format_of,
    mul_add,
    nearest_integer,
    power_of_two,
)
from shoal.backends.numerics.elementary.formats import FloatFormat
from shoal.dsl.intrinsics import operation
from shoal.dsl.language import clz, mulhi, opaque, unroll
from shoal.dsl.types import i32

_QUARTER_PI = 0xC90FDAA22168C234  # times 2^64


def _cody_waite(x: Real) -> tuple[Real, i32]:
    """Cody and Waite's method: π/2 is taken away in pieces so short that their multiples are exact."""
    pieces = format_of(x).half_pi_pieces
    turns, quadrant = nearest_integer(x, 2 / math.pi)
    rest = x
    for piece in pieces[:-3]:
        rest = opaque(mul_add(turns, -piece, rest))
    rest, first_error = fast_two_sum(rest, turns * -pieces[-3])
    rest, second_error = fast_two_sum(rest, turns * -pieces[-2])
    return rest + opaque(mul_add(turns, -pieces[-1], first_error + second_error)), quadrant


def _funnel_shift(form: FloatFormat, high: Word, low: Word, shift: i32) -> Word:
    """The upper word of high:low shifted left by less than a word."""
    mask = form.width - 1
    return high << (shift & mask) | low >> 1 >> (~shift & mask)


def _digits_from(form: FloatFormat, position: i32) -> list[Word]:
    """Three words of 2/π, from that bit on. Chains of selects keep the table out of memory."""
    table, index = form.two_over_pi, position // form.width
    words = [form.word(word) for word in table[:4]]
    for start in unroll(1, len(table) - 3):
        words = [operation("select", index == start, form.word(table[start + k]), words[k]) for k in unroll(4)]
    return [_funnel_shift(form, words[k], words[k + 1], position) for k in unroll(3)]


def payne_hanek(x: Real) -> tuple[Real, i32]:
    """Payne and Hanek's method: multiply in fixed point by just those digits of 2/π that matter modulo 4."""
    form = format_of(x)
    width, implicit = form.width, 1 << form.fraction_bits
    mantissa = bits(x) & implicit - 1 | implicit
    exponent = i32(bits(x) >> form.fraction_bits) - (form.bias + form.fraction_bits)
    first, second, third = _digits_from(form, exponent + (width - 2))
    partial = mantissa * second
    low = partial + mulhi(mantissa, third)
    high = mantissa * first + mulhi(mantissa, second) + form.word(low < partial)
    # Two bits count quarter turns. Past half of one, go on to the next and come back.
    backward = high >> width - 3 & 1
    quadrant = i32((high >> width - 2) + backward)
    high, low = _funnel_shift(form, high, low, 2) ^ 0 - backward, low << 2 ^ 0 - backward
    zeros = clz(high)  # no float is so close to a multiple of π/2 that the whole word cancels
    radians = mulhi(_funnel_shift(form, high, low, zeros), form.word(_QUARTER_PI >> 64 - width))
    rest = form.real(radians) * power_of_two(form, 1 - width - zeros)
    return flipped(rest, backward << width - 1), quadrant


def quarter_turns(x: Real) -> tuple[Real, i32]:
    """(r, n) with |x| = r + n π/2, modulo a whole turn."""
    if below(x, format_of(x).short_angle):
        rest, quadrant = _cody_waite(absolute(x))
    else:
        rest, quadrant = payne_hanek(absolute(x))
    return opaque(rest), quadrant
