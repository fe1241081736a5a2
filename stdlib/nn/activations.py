"""Activation functions. They are deferred as operators are, and so fuse with the arithmetic around them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import type_of
from shoal.dsl.scalars import BOOL, Scalar
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.elementwise.array_operators import operate
from shoal.stdlib.core.hints import ArrayLike, Number, OutLike
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.views import element_of
from shoal.stdlib.nn.calls import also_named, delivered, stored
from shoal.stdlib.nn.floats import float_element, widened

_ROOT_HALF = math.sqrt(0.5)
_TANH_SLOPE = math.sqrt(2 / math.pi)


def _gated(x: Number, gate: Number) -> Number:
    """`x * sigmoid(gate)`, without overflow."""
    small = math.exp(-(gate if gate >= 0 else -gate))  # not `abs`, whose derivative at 0 is 0
    return x * (small if gate < 0 else 1) / (1 + small)


def _gelu_by_erf(value: Number) -> Any:
    x = widened(value)
    return type_of(value)(0.5 * x * math.erfc(x * -_ROOT_HALF))  # 1 + erf would cancel for negative x


def _gelu_by_tanh(value: Number) -> Any:
    x = widened(value)
    return type_of(value)(_gated(x, 2 * _TANH_SLOPE * x * (1 + 0.044715 * x * x)))


def _silu(value: Number) -> Any:
    return type_of(value)(_gated(widened(value), widened(value)))


def _relu(value: Number) -> Any:
    return type_of(value)(0) if value <= 0 else value


# Kernel code, for a product's epilogue.
ACTIVATIONS = {"gelu": _gelu_by_erf, "gelu_tanh": _gelu_by_tanh, "relu": _relu}


def _activated(function: Callable[[Number], Number], call: LibraryCall, out: OutLike | None) -> Any:
    return delivered(call, operate(function, stored(call, call.inputs[0])), out)


def _target(input: ArrayLike, inplace: bool, out: OutLike | None) -> OutLike | None:
    if not inplace:
        return out
    if out is not None or not isinstance(input, Array | np.ndarray):
        raise TypeError("inplace=True needs an array as the input, and no out=")
    return input


@also_named(input="x")
@library_call
def gelu(x: ArrayLike, approximate: str = "none", *, out: OutLike | None = None) -> Any:
    """`x` times the normal distribution's CDF at `x`, or with `approximate="tanh"` the usual approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    call = LibraryCall({"x": x}, out)
    float_element(call.inputs[0], "x")
    return _activated(_gelu_by_erf if approximate == "none" else _gelu_by_tanh, call, out)


@library_call
def relu(input: ArrayLike, inplace: bool = False, *, out: OutLike | None = None) -> Any:
    """The input where it is positive or NaN, and else 0."""
    out = _target(input, inplace, out)
    call = LibraryCall({"input": input}, out)
    if not isinstance(element := element_of(call.inputs[0]), Scalar) or element is BOOL:
        raise TypeError(f"input must hold floats or integers, not {element}")
    return _activated(_relu, call, out)


@library_call
def silu(input: ArrayLike, inplace: bool = False, *, out: OutLike | None = None) -> Any:
    """`input * sigmoid(input)`."""
    out = _target(input, inplace, out)
    call = LibraryCall({"input": input}, out)
    float_element(call.inputs[0], "input")
    return _activated(_silu, call, out)
