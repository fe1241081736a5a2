"""Functional programming: the routines that call a user's function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from shoal.dsl.front.defaults import DefaultTypes
from shoal.dsl.front.source import keep_source
from shoal.dsl.language import global_id
from shoal.dsl.scalars import F32, F64, I64
from shoal.dsl.types import i64
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.runtime.jit.result_types import result_type as kernel_result_type
from shoal.stdlib.algorithms.elementwise.ufuncs import by_position
from shoal.stdlib.core.element_ops import cast
from shoal.stdlib.core.hints import ArrayLike
from shoal.stdlib.core.operations import ON_THE_HOST
from shoal.stdlib.core.operator_traits import is_tuple
from shoal.stdlib.numpy.creation import empty, zeros
from shoal.stdlib.numpy.functions import asarray, implements, on_own_device, plain, scalar
from shoal.stdlib.numpy.joining import stack
from shoal.stdlib.numpy.manipulation import broadcast_arrays, expand_dims, moveaxis
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.promotion import default_int


@implements("apply_along_axis")
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: object, **named: object) -> ndarray:
    """As `numpy.apply_along_axis`. It calls the function from Python for each row, so `axis=` is far quicker."""
    x = asarray(arr)
    axis = normalize_axis_index(axis, x.ndim)
    rows = moveaxis(x, axis, -1)
    results = stack([func1d(rows[index], *args, **named) for index in np.ndindex(rows.shape[:-1])])
    own = range(1 - results.ndim, 0)
    return moveaxis(results.reshape(rows.shape[:-1] + results.shape[1:]), own, range(axis, axis + len(own)))


@implements("apply_over_axes")
def apply_over_axes(func: Callable[..., Any], a: ArrayLike, axes: Any) -> ndarray:
    x = asarray(a)
    for axis in np.ravel(axes).tolist():
        result = asarray(func(x, axis % x.ndim))
        x = result if result.ndim == x.ndim else expand_dims(result, axis % x.ndim)
    return x


@implements("piecewise")
def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: object, **named: object) -> ndarray:
    points = asarray(x)
    masks = asarray(condlist, bool)
    conditions = list(masks if masks.ndim > points.ndim else masks[None])
    if len(funclist) == len(conditions) + 1:
        conditions.append(~stack(conditions).any(0))
    elif len(funclist) != len(conditions):
        raise ValueError(f"{len(conditions)} conditions take as many functions or one more, not {len(funclist)}")
    result = zeros(points.shape, points.dtype)
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(points[condition], *args, **named) if callable(piece) else piece
    return result


@implements("vectorize")
def vectorize(
    pyfunc: Callable[..., object] | None = None,
    otypes: Any = None,
    doc: str | None = None,
    excluded: Collection[object] | None = None,
    cache: bool = False,
    signature: str | None = None,
) -> Callable[..., Any]:
    """As `numpy.vectorize`, for a function that is kernel code. It is compiled, and runs as one kernel."""
    if excluded or signature:
        raise TypeError(f"on a device, vectorize takes no excluded or signature: {ON_THE_HOST}")
    if pyfunc is None:
        return functools.partial(vectorize, otypes=otypes)
    if inspect.isfunction(pyfunc):
        keep_source(pyfunc)

    @functools.wraps(pyfunc)
    @on_own_device
    def call(*args: ArrayLike, **named: ArrayLike) -> object:
        return _vectorized(by_position(len(args), tuple(named))(pyfunc), [*args, *named.values()], otypes)

    return call


def _vectorized(function: Callable[..., object], args: Sequence[ArrayLike], otypes: Any) -> object:
    """NumPy gives the function Python's numbers, so its `int` and `float` have the default types here."""
    operands = broadcast_arrays(*args)
    given, device = [x.dtype for x in operands], operands[0].device
    real = F64 if "f64" in device.features else F32
    found = kernel_result_type(function, *given, device=device, defaults=DefaultTypes(real, I64))
    items = found.items if is_tuple(found) else (found,)
    results = [empty(operands[0].shape, dtype) for dtype in otypes or [x.dtype for x in items]]
    inputs = [plain(x, default_int() if x.dtype.kind in "iu" and x.itemsize < 8 else None) for x in operands]
    launch = _apply.options(default_float=real.dtype, default_int=i64)
    launch[operands[0].size](function, tuple(x._array.reshape(-1) for x in results), *(x.reshape(-1) for x in inputs))
    return tuple(map(scalar, results)) if is_tuple(found) else scalar(results[0])


@kernel
def _apply(function: Callable[..., Any], outputs: tuple[Array, ...], *inputs: Array) -> None:
    found = function(*[x[global_id()] for x in inputs])
    for output, value in zip(outputs, found if isinstance(found, tuple) else (found,)):  # noqa: B905
        output[global_id()] = cast(value, output.dtype)
