"""Functional programming: the routines that call a user's function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from shoal.stdlib.algorithms.elementwise.ufuncs import elementwise
from shoal.stdlib.core.hints import ArrayLike
from shoal.stdlib.core.operations import ON_THE_HOST
from shoal.stdlib.numpy.creation import zeros
from shoal.stdlib.numpy.functions import asarray, implements, on_own_device, plain, scalar
from shoal.stdlib.numpy.joining import stack
from shoal.stdlib.numpy.manipulation import expand_dims, moveaxis
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.promotion import FLOAT32, INT32, DType, default_float, default_int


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
    compiled = elementwise(pyfunc)

    @functools.wraps(pyfunc)
    @on_own_device
    def call(*args: ArrayLike, **named: ArrayLike) -> object:
        operands, options = [plain(x) for x in args], {name: plain(x) for name, x in named.items()}
        found = compiled(*operands, **options)
        results = found if isinstance(found, tuple) else (found,)
        given = [x.dtype for x in (*operands, *options.values())]
        types = otypes or [_widened(result.dtype, given) for result in results]
        typed = tuple(scalar(asarray(result, dtype)) for result, dtype in zip(results, types, strict=True))
        return typed if isinstance(found, tuple) else typed[0]

    return call


def _widened(dtype: DType, given: Sequence[DType]) -> DType:
    """A result's type in NumPy. A kernel's Python numbers have 32 bits, where NumPy's have the default types."""
    if dtype in given or dtype not in (INT32, FLOAT32):
        return dtype
    return default_int() if dtype == INT32 else default_float()
