"""Conversions of f16 bits. No denormal f32 comes up in them, so they are exact on devices that flush."""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import operation
from shoal.dsl.language import bitcast
from shoal.dsl.types import f32, i32, u32

REBIAS = 127 - 15 << 23


def half_to_float(half: u32) -> Any:
    size = half & 0x7FFF
    normal = (size << 13) + (u32(2 * REBIAS) if size >= 0x7C00 else u32(REBIAS))
    denormal = bitcast(f32(i32(size)) * 2.0**-24, u32)
    return bitcast((denormal if size < 0x400 else normal) | (half & 0x8000) << 16, f32)


def float_to_half(x: f32) -> Any:
    bits = bitcast(x, u32)
    size = bits & 0x7FFFFFFF
    normal = min(size - REBIAS + 0xFFF + (size >> 13 & 1) >> 13, 0x7C00)
    denormal = u32(operation("native_to_int", operation("native_rint", bitcast(size, f32) * 2.0**24), to=i32))
    finite = denormal if size < REBIAS + (1 << 23) else normal
    return (size >> 13 & 0x3FF | 0x7E00 if size > 0x7F800000 else finite) | bits >> 16 & 0x8000
