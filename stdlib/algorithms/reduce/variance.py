"""Two-pass variance, from the deviations about the mean: one pass would lose a small spread around a large value."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.dsl.scalars import BOOL, F32, HALVES, U8, U64, Scalar, kind_of
from shoal.dsl.types import ValueType, complex_type, is_complex_type, is_number_type, real_type, u64
from shoal.runtime.array.dtypes import requested_type
from shoal.stdlib.algorithms.reduce import numpy_api
from shoal.stdlib.algorithms.reduce.dispatch import Rows, reduce_rows
from shoal.stdlib.algorithms.reduce.kernels import Epilogue
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.element_ops import cast, squared_abs
from shoal.stdlib.core.hints import (
    ArrayLike,
    Axes,
    DTypeLike,
    Number,
    OutLike,
)
from shoal.stdlib.core.named_operators import add, sub
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.python_numbers import bound_for
from shoal.stdlib.core.views import Broadcast, Input, Map, Zip, converted, element_of


@cached_call
def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    """As `numpy.var`, except that the variance of integers is an `f32` unless `dtype` says otherwise."""
    return _variance(a, axis, dtype, out, ddof, keepdims, is_root=False)


@cached_call
def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    """As `numpy.std`, with the type of `var`."""
    return _variance(a, axis, dtype, out, ddof, keepdims, is_root=True)


def deviations(source: Input, axis: Axes, real: ValueType) -> Input:
    """Each element less the mean of its row, lazily."""
    if element_of(source) is BOOL:
        source = converted(source, U8)
    if source.size and kind_of(element_of(source).dtype) not in "fc":
        lowest = numpy_api.min(source, axis, keepdims=True)
        source = Map(Zip((source, Broadcast(lowest, source.shape))), _distance, U64)  # a float would round them first
    source = converted(source, real)
    return Map(Zip((source, Broadcast(numpy_api.mean(source, axis, keepdims=True), source.shape))), sub, real)


def _distance(value: int, lowest: int) -> u64:
    return u64(value) - u64(lowest)


def _variance(
    a: ArrayLike, axis: Axes, dtype: DTypeLike | None, out: OutLike | None, ddof: float, keepdims: bool, is_root: bool
) -> Any:
    call = LibraryCall({"a": bound_for(a, dtype)}, out)
    (source,) = call.inputs
    if not is_number_type(given := element_of(source)):
        raise TypeError(f"a must hold scalars, not {given}")
    element = real_type(given)
    default = element if element.is_float else F32
    result = default if dtype is None else requested_type(dtype, element, device=call.device)
    if not (isinstance(result, Scalar) and result.is_float):
        raise TypeError(f"dtype must be a float type, not {result}")
    real = max(F32 if result in HALVES else result, element if element.is_float else F32, key=lambda each: each.bits)
    source = source if source.shape else source.reshape(1)
    squares = Map(deviations(source, axis, complex_type(real) if is_complex_type(given) else real), squared_abs, real)
    rows = Rows(squares, axis, keepdims and bool(call.inputs[0].shape))
    epilogue = _Variance(result, real.dtype.type(max(0, rows.length - ddof)), is_root)
    return reduce_rows(call, rows, add, out, epilogue=epilogue, if_empty=result.dtype.type(np.nan))


class _Variance(Epilogue):
    def __init__(self, dtype: Scalar, degrees_of_freedom: Number, is_root: bool) -> None:
        super().__init__(dtype)
        self.degrees_of_freedom, self.is_root = degrees_of_freedom, is_root

    def result(self, aggregate: Number) -> object:
        variance = aggregate / self.degrees_of_freedom
        return cast(math.sqrt(variance) if self.is_root else variance, self.dtype)
