"""The elementary functions of a complex number, in the kernel language, with the special values of C99's Annex G.

The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987). Special values are chosen
explicitly, never left to arithmetic on infinities, which drivers may simplify.
"""

from __future__ import annotations

import math
from math import atan2, copysign, hypot, inf, isfinite, isinf, isnan, nan

import numpy as np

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
    if base == 0 and exponent != 0:
        result = type(base)(0 if n > 0 else complex(nan, nan))
    elif exponent.imag == 0 and n == np.rint(n) and abs(n) < _MAX_MULTIPLIED_POWER:
        bits, square, is_first = int(abs(n)), base, True
        while bits:
            if bits & 1:
                result, is_first = square if is_first else result * square, False
            bits, square = bits >> 1, square * square
        result = 1 / result if n < 0 else result
    else:
        result = exp(exponent * log(base))
    return result


def _is_huge(z: complex) -> bool:
    """Whether 1 is lost beside it."""
    limit = 1 / np.finfo(type(z.real)).eps
    return bool((abs(z.real) > limit) | (abs(z.imag) > limit))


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
    return complex(result.real, y if y == 0 else result.imag)


def exp2(z: complex) -> complex:
    return exp(complex(z.real * _LN2, z.imag * _LN2))


def expm1(z: complex) -> complex:
    x, y = z.real, z.imag
    whole = exp(z)
    real = math.expm1(x) * math.cos(y) - 2 * math.sin(y / 2) ** 2 if abs(x) < 1 else whole.real - 1
    return complex(real, whole.imag)


def _log_abs(z: complex) -> float:
    large, small = max(abs(z.real), abs(z.imag)), min(abs(z.real), abs(z.imag))
    if 0.5 < large < 1.5:
        return math.log1p((large - 1) * (large + 1) + small * small) / 2
    scale = 0.5 if large > 4 else 1.0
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
    larger = math.sqrt((abs(x) * scale + hypot(x * scale, y * scale)) / 2) * undo
    smaller = 0.0 if size == 0 else abs(y) / (2 * larger)
    if isinf(y):
        return complex(inf, y)
    return complex(smaller, copysign(larger, y)) if x < 0 else complex(larger, copysign(smaller, y))


def _hyperbolic(x: float, by_sinh: float, by_cosh: float) -> tuple[float, float]:
    """`sinh(x) * by_sinh` and `cosh(x) * by_cosh`, without early overflow. A zero factor wins over infinity and NaN."""
    signed = -by_sinh if np.signbit(x) else by_sinh
    if abs(x) > _SATURATED:
        both = _times_exp(abs(x), complex(signed / 2, by_cosh / 2))
    else:
        both = complex(math.sinh(x) * by_sinh, math.cosh(x) * by_cosh)
    return signed if by_sinh == 0 else x if x == 0 and isnan(by_sinh) else both.real, (
        by_cosh if by_cosh == 0 else both.imag
    )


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
    return complex(x if x == 0 else real, y if y == 0 else tangent / scale)


def sin(z: complex) -> complex:
    return _over_i(sinh(_times_i(z)))


def cos(z: complex) -> complex:
    return cosh(_times_i(z))


def tan(z: complex) -> complex:
    return _over_i(tanh(_times_i(z)))


def acos(z: complex) -> complex:
    x, y = z.real, z.imag
    if _is_huge(z):
        return complex(atan2(abs(y), x), -copysign(_log_abs(z) + _LN2, y))
    below, above = sqrt(complex(1 - x, -y)), sqrt(complex(1 + x, y))
    real = math.pi / 2 if x == 0 else 2 * atan2(below.real, above.real)
    return complex(real, -copysign(math.asinh(above.real * below.imag - above.imag * below.real), y))


def acosh(z: complex) -> complex:
    angle = acos(z)
    return complex(abs(angle.imag), copysign(angle.real, z.imag))


def asinh(z: complex) -> complex:
    x, y = z.real, z.imag
    if _is_huge(z):
        return complex(copysign(_log_abs(z) + _LN2, x), y if y == 0 else atan2(y, abs(x)))
    above, below = sqrt(complex(1 + y, -x)), sqrt(complex(1 - y, x))
    real = math.asinh(above.real * below.imag - below.real * above.imag)
    return complex(copysign(real, x), y if y == 0 else atan2(y, above.real * below.real - above.imag * below.imag))


def asin(z: complex) -> complex:
    return _over_i(asinh(_times_i(z)))


def atanh(z: complex) -> complex:
    x, y = abs(z.real), z.imag
    if _is_huge(z):
        half = hypot(x / 2, y / 2)
        real = 0.0 if isinf(half) else x / 4 / half / half
        return complex(copysign(real, z.real), y if isnan(y) else copysign(math.pi / 2, y))
    if x == 1 and abs(y) < 1:
        real = (math.log(hypot(y, 2)) - math.log(abs(y))) / 2
    else:
        real = x if x == 0 else math.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4
    return complex(copysign(real, z.real), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2)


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
