"""NumPy's routines for sums, products, differences, statistics and closeness."""

from __future__ import annotations

import operator

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from shoal.dsl.scalars import F32, U64, Scalar
from shoal.dsl.types import is_number_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import scalars_in
from shoal.runtime.jit.specializations import common_device, devices_in
from shoal.stdlib.algorithms.elementwise.array_operators import operate, require_fit
from shoal.stdlib.algorithms.histogram.api import bincount, histogram
from shoal.stdlib.algorithms.indexing.gather_api import concatenate
from shoal.stdlib.algorithms.indexing.where_api import single_type
from shoal.stdlib.algorithms.matmul.api import matmul
from shoal.stdlib.algorithms.reduce import numpy_api as reductions
from shoal.stdlib.algorithms.reduce.variance import std, var
from shoal.stdlib.algorithms.scan.api import cumsum
from shoal.stdlib.core.broadcast_map import is_weak, unchanged
from shoal.stdlib.core.creation import asarray
from shoal.stdlib.core.element_ops import cast
from shoal.stdlib.core.hints import ArrayLike, DTypeLike, NumPyArray, OutLike
from shoal.stdlib.core.operations import OPERATIONS, Operation, implements
from shoal.stdlib.core.python_numbers import bound_for, meeting, together
from shoal.stdlib.core.views import Broadcast, Input, element_of
from shoal.stdlib.numpy.manipulation import on_one_device, slice_along
from shoal.stdlib.numpy.ufunc_methods import accumulate

OPERATIONS |= {
    np.sum: Operation(reductions.sum),
    np.prod: Operation(reductions.prod),
    np.mean: Operation(reductions.mean),
    np.min: Operation(reductions.min),
    np.amin: Operation(reductions.min),
    np.max: Operation(reductions.max),
    np.amax: Operation(reductions.max),
    np.any: Operation(reductions.any),
    np.all: Operation(reductions.all),
    np.array_equal: Operation(reductions.array_equal),
    np.cumsum: Operation(cumsum),
    np.bincount: Operation(bincount),
    np.histogram: Operation(histogram),
    np.matmul: Operation(matmul),
}
implements(np.var)(var)
implements(np.std)(std)


@implements(np.dot)
def _dot(a: ArrayLike, b: ArrayLike, out: OutLike | None = None) -> object:
    if single_type(a) or single_type(b):
        return operate(operator.mul, a, b, out=out, name="dot")
    a, b = on_one_device((a, b))
    if b.ndim > 2 and a.ndim > 1:
        raise TypeError("on an Array, dot takes a b of at most two axes: for batches, use matmul")
    return matmul(a, b, out) if a.ndim and b.ndim else operate(operator.mul, a, b, out=out, name="dot")


@implements(np.outer)
def _outer(a: ArrayLike, b: ArrayLike, out: OutLike | None = None) -> object:
    a, b = on_one_device((a, b))
    return operate(operator.mul, a.reshape(a.size, 1), b.reshape(b.size), out=out, name="multiply")


@implements(np.cumprod)
def _cumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | NumPyArray | None = None
) -> object:
    a = asarray(bound_for(a, dtype if out is None else out))
    return accumulate(np.multiply, a.ravel() if axis is None else a, axis or 0, dtype, out)


@implements(np.diff)
def _diff(a: ArrayLike, n: int = 1, axis: int = -1, prepend: object = None, append: object = None) -> Array:
    if n < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    a, prepend, append = together((a, prepend, append))
    x = asarray(a, device=common_device(devices_in((a, prepend, append))))
    axis = normalize_axis_index(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        x = asarray(concatenate([*_padding(prepend, x, axis), x, *_padding(append, x, axis)], axis))
    difference = operator.ne if x.dtype == np.bool_ else operator.sub
    for _ in range(n):
        x = operate(difference, slice_along(x, axis, slice(1, None)), slice_along(x, axis, slice(-1)), name="diff")
    return x


def _padding(given: object, a: Array, axis: int) -> list[Input]:
    """What `diff` puts at one end, if anything. A Python number keeps all the digits that the array has room for."""
    if given is None:
        return []
    stored = asarray(given, a.dtype if type(given) in (int, float) and a.dtype.kind == "f" else None, device=a.device)
    return [stored if stored.ndim else Broadcast(stored, (*a.shape[:axis], 1, *a.shape[axis + 1 :]))]


@implements(np.clip)
def _clip(
    a: object,
    a_min: object = None,
    a_max: object = None,
    out: OutLike | None = None,
    *,
    min: object = None,
    max: object = None,
) -> object:
    a_min, a_max = min if a_min is None else a_min, max if a_max is None else a_max
    if isinstance(a, Input) and isinstance(element := element_of(a), Scalar) and element.is_int:
        # A bound beyond the type's range limits nothing, so it needn't fit.
        a_min = None if type(a_min) is int and a_min <= element.lowest else a_min
        a_max = None if type(a_max) is int and a_max >= element.highest else a_max
    if a_min is None and a_max is None:
        return operate(unchanged, a, out=out, name="clip")
    if a_min is None or a_max is None:
        function, bound = (np.minimum, a_max) if a_min is None else (np.maximum, a_min)
        return operate(function, a, bound, out=out, name="clip")
    # Each number is widened for all three operands at once, and not only for the other one of its own step.
    a, a_min, a_max = (meeting(x, a, a_min, a_max) if is_weak(x) else x for x in (a, a_min, a_max))
    if scalars_in((a_min, a_max)) <= scalars_in([a]) and float not in (type(a_min), type(a_max)):
        require_fit(a_min, a)
        require_fit(a_max, a)
    return operate(_clipped, a, a_min, a_max, out=out, name="clip")


def _clipped(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@implements(np.isclose)
def _isclose(a: ArrayLike, b: ArrayLike, rtol: object = 1e-5, atol: object = 1e-8, equal_nan: bool = False) -> object:
    stored = on_one_device((a, b))
    if not all(is_number_type(element_of(x)) for x in stored):
        raise TypeError(f"a and b must hold numbers, not {stored[0].dtype} and {stored[1].dtype}")
    floats = [x.dtype for x in stored if x.dtype.kind in "fc"]
    if not floats:
        return operate(_integers_are_close, *stored, rtol, atol, bool(equal_nan), name="isclose")
    common, device = np.result_type(np.float32, *floats), stored[0].device
    a, b = (asarray(x, common, device=device) for x in stored)
    rtol, atol = (np.finfo(common).dtype.type(x) if np.isscalar(x) else x for x in (rtol, atol))
    return operate(_floats_are_close, a, b, rtol, atol, bool(equal_nan), name="isclose")


@implements(np.allclose)
def _allclose(a: ArrayLike, b: ArrayLike, rtol: object = 1e-5, atol: object = 1e-8, equal_nan: bool = False) -> bool:
    return bool(reductions.all(asarray(_isclose(a, b, rtol, atol, equal_nan))))


def _floats_are_close(a: float, b: float, rtol: float, atol: float, equal_nan: bool) -> object:
    is_near = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)
    return is_near | (a == b) | (equal_nan & np.isnan(a) & np.isnan(b))


def _integers_are_close(a: int, b: int, rtol: float, atol: float, equal_nan: bool) -> object:
    gap = cast(a, U64) - cast(b, U64) if a > b else cast(b, U64) - cast(a, U64)  # exact, unlike a difference of floats
    return cast(gap, F32) <= atol + rtol * abs(cast(b, F32))
