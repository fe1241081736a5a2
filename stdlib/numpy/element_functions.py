"""Kernel code for NumPy's ufuncs that the kernel language lacks. The operands have the type of NumPy's loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import static, surrogate, type_of
from shoal.dsl.language import bitcast, clz, opaque
from shoal.dsl.scalars import float_info
from shoal.dsl.types import i32


def _bits_type(float_type: type) -> type:
    return np.dtype(f"i{np.dtype(float_type).itemsize}").type


def _format(float_type: Any) -> tuple[int, int]:
    """The number of bits in the fraction, and the exponent's bias."""
    return int(float_info(float_type).nmant), int(float_info(float_type).maxexp) - 1


def _magnitude_bits(x: float) -> Any:
    bits = static(_bits_type, type_of(x))
    return bitcast(x, bits) & np.iinfo(bits).max


def _with_sign_of(x: Any, magnitude: Any) -> Any:
    """The float that has these bits, and the sign of `x`. Integer arithmetic keeps denormals on every device."""
    bits = static(_bits_type, type_of(x))
    return bitcast(bits(magnitude) | (bitcast(x, bits) & np.iinfo(bits).min), type_of(x))


def nextafter(x: float, toward: float) -> object:
    here, there = _magnitude_bits(x), _magnitude_bits(toward)
    is_same_side = np.signbit(x) == np.signbit(toward)
    if np.isnan(x) or np.isnan(toward):
        return type_of(x)(math.nan)
    if here == there and (is_same_side or here == 0):
        return toward
    if here == 0:
        return _with_sign_of(toward, 1)
    return _with_sign_of(x, here + 1 if is_same_side and there > here else here - 1)


def spacing(x: float) -> object:
    fraction_bits, _ = static(_format, type_of(x))
    exponent = max(i32(_magnitude_bits(x) >> fraction_bits), 1)
    one = type_of(_magnitude_bits(x))(1)
    gap = type_of(one)(exponent - fraction_bits) << fraction_bits if exponent > fraction_bits else one << exponent - 1
    return _with_sign_of(x if _magnitude_bits(x) else abs(x), gap) if np.isfinite(x) else type_of(x)(math.nan)


def frexp(x: float) -> tuple[float, int]:
    mantissa, exponent = _split(surrogate(x, 0))
    return surrogate(mantissa, x * np.exp2(type_of(x)(-exponent))), exponent


def _split(x: float) -> tuple[float, int]:
    """The mantissa and the exponent. It works on bits, so it has to be given a number that has no derivative."""
    fraction_bits, bias = static(_format, type_of(x))
    bits = _magnitude_bits(x)
    if bits == 0 or not np.isfinite(x):
        return x, i32(0)
    one = type_of(bits)(1)
    shift = max(clz(bits) - clz(one << fraction_bits), 0)  # which normalises a denormal
    exponent = max(i32(bits >> fraction_bits), 1) - shift - (bias - 1)
    return _with_sign_of(x, (bits << shift) & (one << fraction_bits) - 1 | (bias - 1) << fraction_bits), exponent


def _power_of_two(exponent: int, like: float) -> Any:
    fraction_bits, bias = static(_format, type_of(like))
    return bitcast(static(_bits_type, type_of(like))(exponent + bias) << fraction_bits, type_of(like))


def ldexp(x: float, power: int) -> object:
    """In two factors, since the power may be beyond the type's range, and only the second can round."""
    _, bias = static(_format, type_of(x))
    mantissa, exponent = _split(surrogate(x, 0))
    total = min(max(exponent + i32(min(max(power, -9999), 9999)), 4 - 2 * bias), 2 * bias)
    scaled = opaque(mantissa * _power_of_two(total // 2, x)) * _power_of_two(total - total // 2, x)
    return surrogate(scaled, x * np.exp2(type_of(x)(power)))


def modf(x: float) -> tuple[object, object]:
    return np.copysign(type_of(x)(0) if np.isinf(x) else x - np.trunc(x), x), np.trunc(x)


def heaviside(x: float, at_zero: float) -> object:
    return x if np.isnan(x) else at_zero if x == 0 else type_of(x)(x > 0)


def logaddexp2(a: float, b: float) -> object:
    return np.maximum(a, b) + (1 if a == b else np.log1p(np.exp2(-abs(a - b))) * (1 / math.log(2)))


def gcd(a: int, b: int) -> int:
    """Euclid's algorithm."""
    while b != 0:
        a, b = b, a % b
    return abs(a)


def lcm(a: int, b: int) -> int:
    return abs(a) // gcd(a, b) * abs(b)


def integer_reciprocal(x: int) -> object:
    return x if x == 1 or x == -1 else type_of(x)(0)


ELEMENT_FUNCTIONS: dict[np.ufunc, Callable[..., object]] = {
    np.nextafter: nextafter,
    np.spacing: spacing,
    np.frexp: frexp,
    np.ldexp: ldexp,
    np.modf: modf,
    np.heaviside: heaviside,
    np.logaddexp2: logaddexp2,
    np.gcd: gcd,
    np.lcm: lcm,
    np.float_power: np.power,
}
