"""The elementary functions of a complex number, in the kernel language, with the special values of C99's Annex G.

The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987). Special values are chosen
explicitly, never left to arithmetic on infinities, which drivers may simplify. They replace only NaNs, so that
the formulas can be differentiated on the axes too.
"""

from __future__ import annotations

import math
from math import atan2, copysign, hypot, inf, isfinite, isinf, isnan, nan

import numpy as np

from shoal.dsl.builtins.derivatives import surrogate

_LN2 = math.log(2)
_SATURATED = 20  # from here on tanh is 1, and sinh and cosh are half of exp, even in `f64`
_MAX_MULTIPLIED_POWER = 100  # as in NumPy


def divide(a: complex, b: complex) -> complex:
    """Smith's algorithm, which scales by the divisor's larger part so that nothing overflows early."""
    is_wide = abs(b.real) >= abs(b.imag)
    large, small = (b.real, b.imag) if is_wide else (b.imag, b.real)
    first, second = (a.real, a.imag) if is_wide else (a.imag, a.real)
    ratio = 0.0 if large == 0 and small == 0 else small / large
    scale = abs(large) if large == 0 else large + small * ratio
    imag = second - first * ratio if is_wide else first * ratio - second
    if large == 0:
        return complex(a.real / scale, a.imag / scale)
    return complex((first + second * ratio) / scale, imag / scale)


def power(base: complex, exponent: complex) -> complex:
    """Small integer powers are multiplied out, which keeps them exact where they can be."""
    n = exponent.real
    result = type(base)(1)
    is_multiplied = exponent.imag == 0 and n == np.rint(n) and abs(n) < _MAX_MULTIPLIED_POWER
    if base == 0 and not (is_multiplied and n >= 0):
        result = type(base)(0 if n > 0 else complex(nan, nan))
    elif is_multiplied:
        bits, square, is_first = int(abs(n)), base, True
        while bits:
            if bits & 1:
                result, is_first = square if is_first else result * square, False
            bits, square = bits >> 1, square * square
        result = 1 / result if n < 0 else result
        if base != 0:  # the product has no derivative by the exponent
            result = surrogate(result, exp(exponent * log(base)))
    else:
        result = exp(exponent * log(base))
    return result


def _is_huge(z: complex) -> bool:
    """Whether 1 is lost beside it."""
    limit = 1 / np.finfo(type(z.real)).eps
    return bool((abs(z.real) > limit) | (abs(z.imag) > limit))


def _unless_nan(value: float, is_special: bool, special: float) -> float:
    return special if is_special & isnan(value) else value


def _flipped(value: float, by: float) -> float:
    """Negated if `by` has its sign bit set. Unlike `abs` and `copysign`, it has a derivative at zero."""
    return -value if np.signbit(by) else value


def _times_i(z: complex) -> complex:
    return complex(-z.imag, z.real)


def _over_i(z: complex) -> complex:
    return complex(z.imag, -z.real)


def _times_exp(x: float, z: complex) -> complex:
    """`exp(x) * z`, which may be finite where `exp(x)` is not."""
    is_split = x > 80
    factor = math.exp(x / 2 if is_split else x)
    rest = factor if is_split else 1.0
    return complex(z.real * factor * rest, z.imag * factor * rest)


def exp(z: complex) -> complex:
    x, y = z.real, z.imag
    result = _times_exp(x, complex(math.cos(y), math.sin(y)))
    if isinf(x) and not isfinite(y):
        return complex(0, 0) if x < 0 else complex(x, nan)
    return complex(result.real, _unless_nan(result.imag, y == 0, y))


def exp2(z: complex) -> complex:
    return exp(complex(z.real * _LN2, z.imag * _LN2))


def expm1(z: complex) -> complex:
    x, y = z.real, z.imag
    whole = exp(z)
    real = math.expm1(x) * math.cos(y) - 2 * math.sin(y / 2) ** 2 if abs(x) < 1 else whole.real - 1
    return complex(real, whole.imag)


def _log_abs(z: complex) -> float:
    large, small = (abs(z.real), z.imag) if abs(z.real) > abs(z.imag) else (abs(z.imag), z.real)
    if 0.5 < large < 1.5:
        return math.log1p((large - 1) * (large + 1) + small * small) / 2
    scale = 0.5 if large > 4 else 1.0  # `hypot` itself may overflow
    return math.log(hypot(z.real * scale, z.imag * scale)) + (_LN2 if large > 4 else 0.0)


def log(z: complex) -> complex:
    return complex(_log_abs(z), atan2(z.imag, z.real))


def log2(z: complex) -> complex:
    return log(z) / _LN2


def log10(z: complex) -> complex:
    return log(z) / math.log(10)


def log1p(z: complex) -> complex:
    x, y = z.real, z.imag
    whole = log(complex(1 + x, y))
    return complex(math.log1p(x * (2 + x) + y * y) / 2 if abs(x) + abs(y) < 0.5 else whole.real, whole.imag)


def sqrt(z: complex) -> complex:
    x, y = z.real, z.imag
    size = max(abs(x), abs(y))
    scale, undo = (0.25, 2.0) if size > 1 else (2.0**24, 2.0**-12)
    larger = math.sqrt(((-x if x < 0 else x) * scale + hypot(x * scale, y * scale)) / 2) * undo
    smaller = y if size == 0 else y / (2 * larger)
    if isinf(y):
        return complex(inf, y)
    return complex(_flipped(smaller, y), _flipped(larger, y)) if x < 0 else complex(larger, smaller)


def _hyperbolic(x: float, by_sinh: float, by_cosh: float) -> tuple[float, float]:
    """`sinh(x) * by_sinh` and `cosh(x) * by_cosh`, without early overflow. A zero factor wins over infinity and NaN."""
    signed = _flipped(by_sinh, x)
    if abs(x) > _SATURATED:
        both = _times_exp(abs(x), complex(signed / 2, by_cosh / 2))
    else:
        both = complex(math.sinh(x) * by_sinh, math.cosh(x) * by_cosh)
    first = _unless_nan(_unless_nan(both.real, by_sinh == 0, signed), x == 0, x)
    return first, _unless_nan(both.imag, by_cosh == 0, by_cosh)


def sinh(z: complex) -> complex:
    x, y = z.real, z.imag
    real, imag = _hyperbolic(x, math.cos(y), math.sin(y))
    return complex(x if isinf(x) and not isfinite(y) else real, imag)


def cosh(z: complex) -> complex:
    x, y = z.real, z.imag
    imag, real = _hyperbolic(x, math.sin(y), math.cos(y))
    return complex(inf if isinf(x) and not isfinite(y) else real, imag)


def tanh(z: complex) -> complex:
    x, y = z.real, z.imag
    tangent, sine = math.tan(y), math.sinh(x)
    secant_squared = 1 + tangent * tangent
    if isinf(x) and not isfinite(y):
        return complex(copysign(1, x), copysign(0, y))
    if abs(x) > _SATURATED and isfinite(y):
        return complex(copysign(1, x), 4 * tangent / secant_squared * math.exp(-2 * abs(x)))
    scale = 1 + secant_squared * sine * sine
    real = secant_squared * math.sqrt(1 + sine * sine) * sine / scale
    return complex(_unless_nan(real, x == 0, x), _unless_nan(tangent / scale, y == 0, y))


def sin(z: complex) -> complex:
    return _over_i(sinh(_times_i(z)))


def cos(z: complex) -> complex:
    return cosh(_times_i(z))


def tan(z: complex) -> complex:
    return _over_i(tanh(_times_i(z)))


def acos(z: complex) -> complex:
    x, y = z.real, z.imag
    if _is_huge(z):
        return complex(atan2(_flipped(y, y), x), -copysign(_log_abs(z) + _LN2, y))
    below, above = sqrt(complex(1 - x, -y)), sqrt(complex(1 + x, y))
    real = _unless_nan(2 * atan2(below.real, above.real), x == 0, math.pi / 2)
    return complex(real, math.asinh(above.real * below.imag - above.imag * below.real))


def acosh(z: complex) -> complex:
    angle = acos(z)
    return complex(-_flipped(angle.imag, z.imag), _flipped(angle.real, z.imag))


def asinh(z: complex) -> complex:
    x, y = z.real, z.imag
    if _is_huge(z):
        return complex(copysign(_log_abs(z) + _LN2, x), atan2(y, _flipped(x, x)))
    above, below = sqrt(complex(1 + y, -x)), sqrt(complex(1 - y, x))
    real = math.asinh(above.real * below.imag - below.real * above.imag)
    return complex(real, _unless_nan(atan2(y, above.real * below.real - above.imag * below.imag), y == 0, y))


def asin(z: complex) -> complex:
    return _over_i(asinh(_times_i(z)))


def atanh(z: complex) -> complex:
    x, y = _flipped(z.real, z.real), z.imag
    if _is_huge(z):
        half = hypot(x / 2, y / 2)
        real = 0.0 if isinf(half) else x / 4 / half / half
        is_unknown = isnan(y) or (isnan(x) and not isinf(y))
        return complex(_flipped(real, z.real), x + y if is_unknown else copysign(math.pi / 2, y))
    if x == 1 and abs(y) < 1:
        real = (math.log(hypot(y, 2)) - math.log(abs(y))) / 2
    else:
        real = _unless_nan(math.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4, x == 0, x)
    return complex(_flipped(real, z.real), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2)


def atan(z: complex) -> complex:
    return _over_i(atanh(_times_i(z)))


def sign(z: complex) -> complex:
    """`z / abs(z)`, as in NumPy 2."""
    x, y = z.real, z.imag
    if isinf(x) != isinf(y):
        return complex(copysign(1, x), 0) if isinf(x) else complex(0, copysign(1, y))
    return type(z)(0) if z == 0 else z / abs(z)


def rect(r: float, phi: float) -> complex:
    return complex(r * math.cos(phi), r * phi if phi == 0 and isfinite(r) else phi if phi == 0 else r * math.sin(phi))


def is_less(a: complex, b: complex, or_equal: bool) -> bool:
    """NumPy's order: by the real parts, and then by the imaginary. A NaN in either part makes it false."""
    tie = a.imag <= b.imag if or_equal else a.imag < b.imag
    return ((a.real < b.real) & (not isnan(a.imag)) & (not isnan(b.imag))) | ((a.real == b.real) & tie)


def extreme(a: complex, b: complex, is_minimum: bool) -> complex:
    """`minimum` or `maximum`. The first NaN wins."""
    keeps_first = is_less(a, b, True) if is_minimum else is_less(b, a, True)
    return a if keeps_first | isnan(a.real) | isnan(a.imag) else b
