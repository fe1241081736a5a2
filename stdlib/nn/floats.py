"""The float types that layers take, and the arithmetic that they share."""

from __future__ import annotations

import math
import numbers

from shoal.dsl.intrinsics import operation, target, type_of
from shoal.dsl.scalars import F32, F64, Scalar
from shoal.dsl.types import TYPED_FLOATS, f32, f64, refuse_gradient
from shoal.stdlib.core.hints import Number
from shoal.stdlib.core.views import Input, element_of

_LOG2_E = math.log2(math.e)


def float_element(source: Input, name: str) -> Scalar:
    element = element_of(source)
    if not (isinstance(element, Scalar) and element.is_float):
        raise TypeError(f"{name} must hold floats, not {element}: convert it with astype(f32)")
    return element


def compute_type(*elements: Scalar) -> Scalar:
    """The type of all intermediate values."""
    return F64 if F64 in elements else F32


def real_number(value: object, name: str, of: Scalar) -> Number:
    """A run-time scalar for kernels."""
    if not isinstance(value, (numbers.Real, *TYPED_FLOATS)):
        refuse_gradient(value)
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    scalar: Number = of.dtype.type(value)
    return scalar


def widened(value: Number) -> Number:
    """In a kernel: the value in the type of all intermediate values."""
    return value if type_of(value) == f64 else f32(value)


def fast_exp(x: Number) -> Number:
    """In a kernel: e to the power of `x`, which isn't positive. The error is absolute, so the hardware's will do."""
    if type_of(x) == f64 or target().kind == "cpu":
        return math.exp(x)
    return operation("native_exp2", x * _LOG2_E)  # type: ignore[no-any-return]


def fast_max(a: Number, b: Number) -> Number:
    """In a kernel: the maximum, or anything if there is a NaN."""
    return operation("native_max", a, b)  # type: ignore[no-any-return]


def plus(a: Number, b: Number) -> Number:
    return a + b
