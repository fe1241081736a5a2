"""Variance, from the deviations about the mean: one pass would lose a small spread around a large value."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.dsl.scalars import BOOL, F16, F32, U8, U64, Scalar
from shoal.runtime.array.dtypes import requested_type
from shoal.stdlib.algorithms.elementwise.python_numbers import bound_for
from shoal.stdlib.algorithms.reduce import numpy_api
from shoal.stdlib.algorithms.reduce.dispatch import Lines, reduce_lines
from shoal.stdlib.algorithms.reduce.kernels import Finish
from shoal.stdlib.core.element_ops import cast
from shoal.stdlib.core.named_operators import add, sub
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.views import Broadcast, Input, Map, Zip, converted, element_of


def var(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False) -> Any:
    """As `numpy.var`, except that the variance of integers is an `f32` unless `dtype` says otherwise."""
    return _spread(a, axis, dtype, out, ddof, keepdims, is_root=False)


def std(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False) -> Any:
    """As `numpy.std`, with the type of `var`."""
    return _spread(a, axis, dtype, out, ddof, keepdims, is_root=True)


def deviations(source: Input, axis: Any, real: Scalar) -> Input:
    """Each element less the mean of its line, lazily."""
    if element_of(source) is BOOL:
        source = converted(source, U8)
    if source.size and element_of(source).dtype.kind != "f":
        lowest = numpy_api.min(source, axis, keepdims=True)
        source = Map(Zip((source, Broadcast(lowest, source.shape))), _distance, U64)  # a float would round them first
    source = converted(source, real)
    return Map(Zip((source, Broadcast(numpy_api.mean(source, axis, keepdims=True), source.shape))), sub, real)


def _distance(value: Any, lowest: Any) -> Any:
    return cast(value, U64) - cast(lowest, U64)


def _square(value: Any) -> Any:
    return value * value


def _spread(a: Any, axis: Any, dtype: Any, out: Any, ddof: float, keepdims: bool, is_root: bool) -> Any:
    call = LibraryCall({"a": bound_for(a, dtype)}, out)
    (source,) = call.inputs
    if not isinstance(element := element_of(source), Scalar):
        raise TypeError(f"a must hold scalars, not {element}")
    result = requested_type(dtype, element) if dtype is not None else element if element.is_float else F32
    if not (isinstance(result, Scalar) and result.is_float):
        raise TypeError(f"dtype must be a float type, not {result}")
    real = max(F32 if result is F16 else result, element if element.is_float else F32, key=lambda each: each.bits)
    source = source if source.shape else source.reshape(1)
    squares = Map(deviations(source, axis, real), _square, real)
    lines = Lines(squares, axis, keepdims and bool(call.inputs[0].shape))
    finish = _Spread(result, real.dtype.type(max(0, lines.length - ddof)), is_root)
    return reduce_lines(call, lines, add, out, finish=finish, if_empty=result.dtype.type(np.nan))


class _Spread(Finish):
    def __init__(self, dtype: Scalar, freedom: Any, is_root: bool) -> None:
        super().__init__(dtype)
        self.freedom, self.is_root = freedom, is_root

    def result(self, total: Any) -> Any:
        return cast(math.sqrt(total / self.freedom) if self.is_root else total / self.freedom, self.dtype)
