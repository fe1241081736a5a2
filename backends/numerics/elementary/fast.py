"""What `fast_math` uses for `f32`: the hardware's own approximations."""

from __future__ import annotations

import math

from shoal.backends.numerics.elementary.floats import Real, absolute, capped, flipped, sign_bit
from shoal.backends.numerics.elementary.formats import LOG2_E
from shoal.backends.numerics.elementary.powers import signed_power
from shoal.dsl.intrinsics import operation

_LN2, _LOG10_2 = math.log(2), math.log10(2)


def exp2(x: Real) -> Real:
    return operation("native_exp2", x)


def exp(x: Real) -> Real:
    return exp2(x * LOG2_E)


def log2(x: Real) -> Real:
    return operation("native_log2", x)


def log(x: Real) -> Real:
    return log2(x) * _LN2


def log10(x: Real) -> Real:
    return log2(x) * _LOG10_2


def sin(x: Real) -> Real:
    return operation("native_sin", x)


def cos(x: Real) -> Real:
    return operation("native_cos", x)


def tan(x: Real) -> Real:
    return sin(x) / cos(x)


def tanh(x: Real) -> Real:
    return flipped(1 - 2 / (exp2(capped(x, 20.0) * (2 * LOG2_E)) + 1), sign_bit(x))


def power(x: Real, y: Real) -> Real:
    return signed_power(x, y, exp2(y * log2(absolute(x))))
