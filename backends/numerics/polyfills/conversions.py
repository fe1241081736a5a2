"""Conversions between floats and integers."""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import operation, type_of
from shoal.dsl.language import bitcast, opaque
from shoal.dsl.types import f32, f64, i64, u32, u64


def saturate(x: float, T: Any, lowest: int, highest: int) -> Any:
    F = type_of(x)
    # Without the upper clamp, Mesa takes i32(f32(n)) for n.
    clamped = operation("native_min", operation("native_max", x, F(lowest)), F(highest + 1))
    result = operation("native_to_int", clamped, to=T)
    result = T(highest) if operation("native_le", F(highest + 1), x) else result
    return T(0) if operation("isnan", x) else result


def float_to_long(x: f32, T: Any) -> Any:
    """Truncates a value that fits. Scaling by a power of two and taking the whole part away are both exact."""
    size = operation("native_abs", x)
    high = operation("native_trunc", size * 2.0**-32)
    low = size - high * 2.0**32
    result = T(u64(operation("native_to_int", high, to=u32)) << 32 | u64(operation("native_to_int", low, to=u32)))
    return -result if bitcast(x, u32) >> 31 != 0 else result


def double_to_long(x: f64, T: Any) -> Any:
    size = operation("native_abs", x)
    high = opaque(operation("native_to_int", size * 2.0**-32, to=u32))  # or a driver could see its own `trunc`
    result = T(u64(high) << 32 | u64(operation("native_to_int", size - f64(high) * 2.0**32, to=u32)))
    return -result if operation("native_lt", x, 0.0) else result


def unsigned_long_to_float(x: u64) -> f32:
    shift = u32(operation("clz", u32(x >> 32)))
    normal = x << shift
    # What is cut off survives as the lowest bit, so that the one rounding comes out right.
    top = u32(normal >> 32) | u32(u32(normal) != 0)
    scale: f32 = bitcast(127 + 32 - shift << 23, f32)
    return f32(top) * scale


def signed_long_to_float(x: i64) -> Any:
    return bitcast(bitcast(unsigned_long_to_float(u64(abs(x))), u32) | u32(x >> 32) & 0x80000000, f32)
