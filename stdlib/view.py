"""Lazy views: read-only, nestable, and fused into whichever kernel reads them. `asarray` materialises one."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.scalars import F32, F64, I32, Scalar
from shoal.dsl.types import ValueType, refuse_gradient, type_of_dtype, type_of_host
from shoal.runtime.array.dtypes import scalars_in
from shoal.stdlib.core.callable_checks import mapped_type, typed_value
from shoal.stdlib.core.hints import (
    ArrayLike,
)
from shoal.stdlib.core.operands import as_input, device_for
from shoal.stdlib.core.operator_traits import Function
from shoal.stdlib.core.python_numbers import LiteralView, as_arguments, has_literal_sequences
from shoal.stdlib.core.shapes import checked_length, require_axis, require_integers
from shoal.stdlib.core.views import Constant, Iota, LastingMap, Reverse, Take, View, element_of

__all__ = ["constant", "iota", "map", "reverse", "take"]


class _LiteralIota(Iota, LiteralView):
    """Keeps its Python floats, so that it can be made again in `f64` if it meets that type."""

    def __init__(self, length: int, start: float, step: float) -> None:
        super().__init__(length, typed_value(start, F32, "start"), typed_value(step, F32, "step"), F32)
        self._numbers = start, step

    def _as_f64(self) -> View:
        return iota(len(self), *[np.float64(number) for number in self._numbers])


class _LiteralConstant(Constant, LiteralView):
    def __init__(self, number: float, length: int) -> None:
        super().__init__(typed_value(number, F32, "v"), (length,), F32)
        self._number = number

    def _as_f64(self) -> View:
        return Constant(np.float64(self._number), self.shape, F64)


def map(x: ArrayLike, f: Function) -> View:
    """`f` of each element. For a tuple of arrays, `f` takes one argument from each."""
    device = device_for({"x": x})

    def mapped(*others: ValueType) -> View:
        source = as_input(as_arguments(x, *others), "x", device)
        return LastingMap(source, f, mapped_type(f, element_of(source), device, "f"))

    view = mapped()
    return mapped(F64) if has_literal_sequences(x) and F64 in scalars_in([view]) else view


def iota(n: int, start: Any = 0, step: Any = 1) -> View:
    """`start + i * step` for `i` below `n`: `i32` or `f32`, unless either is a NumPy scalar."""
    for name, number in (("start", start), ("step", step)):
        if not isinstance(number, int | float | np.integer | np.floating):
            refuse_gradient(number)
            raise TypeError(f"{name} must be a number, not {type(number).__name__}")
    has_float = isinstance(start, float | np.floating) or isinstance(step, float | np.floating)
    typed = [v for v in (start, step) if isinstance(v, np.floating if has_float else np.integer)]
    if has_float and not typed:
        return _LiteralIota(checked_length(n, "n"), start, step)
    element = type_of_dtype(np.result_type(*typed)) if typed else I32
    assert isinstance(element, Scalar)
    step = step if has_float else element.wrap(int(step)) if abs(int(step)) <= element.highest else step
    first, stride = typed_value(start, element, "start"), typed_value(step, element, "step")
    return Iota(checked_length(n, "n"), first, stride, element)


def constant(v: object, n: int) -> View:
    """`n` copies of a scalar, vector, struct or tuple."""
    if type(v) is float:
        return _LiteralConstant(v, checked_length(n, "n"))
    element = type_of_host(v)
    if element is None:
        raise TypeError(f"v must be a scalar, vector, struct or tuple, not {type(v).__name__}")
    return Constant(typed_value(v, element, "v"), (checked_length(n, "n"),), element)


def take(x: ArrayLike, indices: ArrayLike) -> View:
    """The elements of `x` at `indices`, or its rows. Reading through an index out of range raises `BoundsError`."""
    device = device_for({"x": x, "indices": indices})
    source, positions = as_input(x, "x", device), as_input(indices, "indices", device)
    require_axis(source, "x")
    taken = Take(source, require_integers(positions, "indices"))
    checked_length(taken.size, "the result's size")
    return taken


def reverse(x: ArrayLike) -> View:
    """The elements of `x`, or its rows, last first."""
    source = as_input(x, "x", device_for({"x": x}))
    require_axis(source, "x")
    return Reverse(source)
