"""The check that a browser makes before it uses `f16`, as WGSL leaves open how that rounds and what it flushes."""

from __future__ import annotations

import math

from shoal.backends.numerics.polyfills import halves
from shoal.dsl.language import bitcast, global_id
from shoal.dsl.types import f16, f32, i32, u16, u32
from shoal.export.planner import Planner
from shoal.export.steps import Step, steps_of
from shoal.export.targets import PLAIN
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.creation import empty

__shoal_trusted__ = True

_HALF_STEP = 0x1000  # between two normal halves, in the bits of an `f32`


def _differ(a: f32, b: f32) -> bool:
    return bool(bitcast(a, u32) != bitcast(b, u32) and not (math.isnan(a) and math.isnan(b)))


def _is_misrounded(bits: u32) -> bool:
    x = bitcast(bits, f32)
    return _differ(halves.half_to_float(u32(bitcast(f16(x), u16))), halves.half_to_float(halves.float_to_half(x)))


@kernel(checked=False)
def check_halves(is_wrong: Array) -> None:
    """Compares the device's conversions with Shoal's own: of every half, and around the tie that follows each."""
    half = u32(global_id())
    value, following = halves.half_to_float(half), halves.half_to_float(half + 1)
    tie = bitcast((value + following) / 2, u32) if half & 0x7C00 == 0 else bitcast(value, u32) + _HALF_STEP
    is_widened_wrongly = _differ(f32(bitcast(u16(half), f16)), value)
    if is_widened_wrongly or _is_misrounded(tie - 1) or _is_misrounded(tie) or _is_misrounded(tie + 1):
        is_wrong[0] = 1


def half_check() -> tuple[Step, Array]:
    """The launch, and the flag that it sets if a conversion is wrong."""
    planner = Planner(PLAIN)
    with planner.capture() as graph:
        is_wrong = empty(1, i32)
        check_halves[1 << 16](is_wrong)
    return next(steps_of(graph.commands, {})), is_wrong
