"""Functions of `math` and `int` that no device has an instruction for. Everything here is kernel code."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.dsl.builtins.bits import bitcast, clz, popcount
from shoal.dsl.builtins.metaprogramming import static, type_of
from shoal.dsl.types import i64

# B(2k) / (2k (2k - 1)), the coefficients of Stirling's series, which is used from here on.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_FROM = 12


def _zeta_tail(s: int) -> float:
    """Riemann's zeta of `s`, less 1, by Euler-Maclaurin summation. It runs on the host."""
    n = 1000.0
    rest = n ** (1 - s) / (s - 1) + n**-s / 2 + s * n ** (-s - 1) / 12
    return math.fsum([*(float(k) ** -s for k in range(2, int(n))), rest])


def _taylor_coefficients(size: int) -> tuple[float, ...]:
    """Of `lgamma(2 + t) / t`, enough for floats of `size` bytes and |t| <= 1/2 (Abramowitz and Stegun, 6.1.33)."""
    return 1 - np.euler_gamma, *((-1) ** k * _zeta_tail(k) / k for k in range(2, 28 if size == 8 else 13))


def _integer_type(kind: str, size: int) -> type:
    return np.dtype(f"{kind}{size}").type


def _polynomial(x: float, coefficients: tuple[float, ...]) -> Any:
    total = type_of(x)(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _lgamma_near_two(t: float) -> Any:
    return t * _polynomial(t, static(_taylor_coefficients, type_of(t).itemsize))


def gamma(x: float) -> Any:
    """A Taylor series around 2, carried to `x` by the recurrence. It is exact at integers while the factorial is."""
    dtype = type_of(x)
    nearest = np.rint(x)
    fraction, last = x - nearest, np.int32(np.clip(nearest, -200, 200))  # by which f64 overflows or underflows
    result = np.exp(_lgamma_near_two(fraction))
    for k in range(2, last):
        result *= fraction + k
    for k in range(1, last - 1, -1):
        result /= fraction + k
    if fraction == 0 and x <= 0:
        return np.copysign(dtype(math.inf), x) if x == 0 else dtype(math.nan)
    return x if x == math.inf else result


def _stirling(x: float) -> Any:
    inverse = 1 / x
    series = inverse * _polynomial(inverse * inverse, _STIRLING)
    return (x - 0.5) * (np.log(x) - 1) + (math.log(2 * math.pi) / 2 - 0.5 + series)


def lgamma(x: float) -> Any:
    """As `gamma` near zero, Stirling's series beyond, and the reflection formula for large negative numbers."""
    dtype = type_of(x)
    nearest = np.rint(x)
    fraction = x - nearest
    if np.isinf(x) or (fraction == 0 and x <= 0):
        return dtype(math.inf)
    if not abs(x) < _STIRLING_FROM:
        large = _stirling(abs(x))
        return large if x > 0 else np.log(math.pi / abs(x * np.sin(math.pi * fraction))) - large
    product, last = dtype(1), int(nearest)
    for k in range(min(last, 2), max(last, 2)):
        product *= fraction + k
    logarithm = np.log1p(fraction) if last == 1 else np.log(abs(product))
    return _lgamma_near_two(fraction) + (logarithm if last >= 2 else -logarithm)


def nextafter(x: float, toward: float) -> Any:
    """It counts in the floats' bits, so a device that flushes denormals still steps through them."""
    dtype = type_of(x)
    signed = static(_integer_type, "i", dtype.itemsize)
    sign_bit, bits, goal = signed(np.iinfo(signed).min), bitcast(x, signed), bitcast(toward, signed)
    here, there = sign_bit - bits if bits < 0 else bits, sign_bit - goal if goal < 0 else goal
    step = here + signed(1 if here < there else -1)
    if np.isnan(x) or np.isnan(toward):
        return dtype(math.nan)
    return (
        toward if here == there else bitcast(sign_bit - step if step < 0 or (step == 0 and bits < 0) else step, dtype)
    )


def remainder(x: float, y: float) -> Any:
    """IEEE 754's: `x` less the nearest multiple of `y`, the even one at a tie."""
    period = abs(y)
    rest = np.fmod(-x if np.signbit(x) else x, 2 * period)  # `abs` would have no derivative at zero
    if 2 * rest > period:
        rest -= period
        if 2 * rest >= period:
            rest -= period
    return -rest if np.signbit(x) else rest


def _power_of_ten(dtype: Any, exponent: int) -> Any:
    """By multiplying, which is exact for as long as the type can be, where `pow` need not be."""
    power = dtype(1)
    for _ in range(min(exponent, 310)):
        power *= 10
    return power


def round_float(x: float, digits: int, scale: float | None = None) -> Any:
    """NumPy's method: scale, round and scale back. A number with no digits to lose is left as it is."""
    power = _power_of_ten(type_of(x), int(min(abs(digits), 400))) if scale is None else type_of(x)(scale)
    if digits < 0:
        whole = np.rint(x / power)
        return x if np.isinf(x) else whole if whole == 0 else whole * power
    scaled = x * power
    return np.rint(scaled) / power if abs(scaled) < 1 / np.finfo(type_of(x)).eps else x


def round_integer(x: int, digits: int) -> Any:
    """Python's: to a multiple of `10 ** -digits`, the even one at a tie. A result that doesn't fit wraps."""
    if digits >= 0:
        return x
    dtype = type_of(x)
    magnitude = np.uint64(abs(x if np.iinfo(dtype).bits == 64 else i64(x)))
    if digits < -19:
        return dtype(0)
    power = np.uint64(1)
    for _ in range(-np.int32(digits)):
        power *= 10
    whole, rest = divmod(magnitude, power)
    if rest > power // 2 or (rest == power // 2 and whole % 2 == 1):
        whole += 1
    return -dtype(whole * power) if x < 0 else dtype(whole * power)


def bit_count(x: int) -> Any:
    return np.int32(popcount(abs(x)))


def bit_length(x: int) -> Any:
    return 8 * type_of(x).itemsize - np.int32(clz(abs(x)))


def reversed_bits(x: int) -> Any:
    """Swaps neighbouring bits, then pairs, then nibbles, and so on."""
    width = 8 * type_of(x).itemsize
    bits = bitcast(x, static(_integer_type, "u", width // 8))
    for shift in (1, 2, 4, 8, 16, 32):
        if shift < width:
            mask = (2**width - 1) // (2**shift + 1)
            bits = (bits & mask) << shift | (bits >> shift) & mask
    return bitcast(bits, type_of(x))
