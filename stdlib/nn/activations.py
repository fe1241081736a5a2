"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from shoal.dsl.intrinsics import type_of
from shoal.dsl.types import f32, f64
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.transform.kernels import assign
from shoal.stdlib.core.hints import ArrayLike, Number, OutLike
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.views import Map
from shoal.stdlib.nn.floats import float_element

_ROOT_HALF = math.sqrt(0.5)
_TANH_SLOPE = math.sqrt(2 / math.pi)


def _widened(value: Number) -> Number:
    return value if type_of(value) == f64 else f32(value)


def _by_erf(value: Number) -> Number:
    x = _widened(value)
    return 0.5 * x * math.erfc(x * -_ROOT_HALF)  # 1 + erf would cancel for negative x


def _by_tanh(value: Number) -> Number:
    x = _widened(value)
    slope = 2 * _TANH_SLOPE * x * (1 + 0.044715 * x * x)
    small = math.exp(-abs(slope))
    return x * (small if slope < 0 else 1) / (1 + small)


@library_call
def gelu(x: ArrayLike, approximate: str = "none", *, out: OutLike | None = None) -> Any:
    """`x` times the normal distribution's CDF at `x`, or with `approximate="tanh"` the usual approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    call = LibraryCall({"x": x}, out)
    (source,) = call.inputs
    element = float_element(source, "x")
    output = call.output(out, source.shape, element, in_place=source)
    assign(output, Map(source, _by_erf if approximate == "none" else _by_tanh, element), call.device)
    return call.finish(output)
