"""Sums, products and extremes, their running forms, and those that ignore NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.scalars import kind_of
from shoal.stdlib.algorithms.reduce import numpy_api as library
from shoal.stdlib.core.hints import ArrayLike, Axes, DTypeLike
from shoal.stdlib.numpy import ufunc_methods
from shoal.stdlib.numpy.creation import full
from shoal.stdlib.numpy.functions import Out, asarray, flat_or_along, implements, into, reduced
from shoal.stdlib.numpy.joining import concatenate
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.promotion import BOOL, as_dtype
from shoal.stdlib.numpy.searching import where as choose

_Function = Callable[..., ndarray]


def _nan_as(a: ArrayLike, replacement: int | None) -> ndarray:
    x = asarray(a)
    return x if replacement is None or kind_of(x.dtype) not in "fc" else choose(x != x, replacement, x)


def _total(name: str, function: Callable[..., Any], on_masks: Callable[..., Any], nan: int | None = None) -> _Function:
    @implements(name)
    def total(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        keepdims: bool = False,
        initial: object = None,
        where: ArrayLike = True,
    ) -> ndarray:
        x = _nan_as(a, nan)
        wanted = as_dtype(dtype) if dtype is not None else None if out is None else out.dtype
        if wanted is not None and (wanted == BOOL or x.dtype.kind == "c"):
            x = asarray(x, wanted)
        if wanted is not None and wanted == BOOL:
            initial = function is library.prod if initial is None else initial
            return into(out, reduced(on_masks, x, axis, keepdims, initial=initial, where=where), "unsafe")
        return into(out, reduced(function, x, axis, keepdims, dtype=wanted, initial=initial, where=where), "unsafe")

    return total


sum = _total("sum", library.sum, library.max)
prod = _total("prod", library.prod, library.min)
nansum = _total("nansum", library.sum, library.max, 0)
nanprod = _total("nanprod", library.prod, library.min, 1)


def _extreme(names: tuple[str, ...], function: Callable[..., Any], ignoring_nan: np.ufunc | None = None) -> _Function:
    @implements(*names)
    def extreme(
        a: ArrayLike,
        axis: Axes = None,
        out: Out = None,
        keepdims: bool = False,
        initial: object = None,
        where: ArrayLike = True,
    ) -> ndarray:
        x = asarray(a)
        if ignoring_nan and kind_of(x.dtype) == "f":
            return into(out, ufunc_methods.reduce(ignoring_nan, x, axis, None, keepdims, initial, where))
        return into(out, reduced(function, x, axis, keepdims, initial=initial, where=where))

    return extreme


amin, amax = _extreme(("min", "amin"), library.min), _extreme(("max", "amax"), library.max)
nanmin, nanmax = _extreme(("nanmin",), library.min, np.fmin), _extreme(("nanmax",), library.max, np.fmax)


@implements("ptp")
def ptp(a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: bool = False) -> ndarray:
    x = asarray(a)
    return into(out, amax(x, axis, keepdims=keepdims) - amin(x, axis, keepdims=keepdims))


def _running(name: str, ufunc: np.ufunc, nan: int | None = None) -> _Function:
    @implements(name)
    def running(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: Out = None) -> ndarray:
        dtype = out.dtype if dtype is None and out is not None else dtype
        return into(out, ufunc_methods.accumulate(ufunc, *flat_or_along(_nan_as(a, nan), axis), dtype), "unsafe")

    return running


cumsum, cumprod = _running("cumsum", np.add), _running("cumprod", np.multiply)
nancumsum, nancumprod = _running("nancumsum", np.add, 0), _running("nancumprod", np.multiply, 1)


def _cumulative(name: str, running: _Function, identity: int) -> _Function:
    @implements(name)
    def cumulative(
        x: ArrayLike,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        include_initial: bool = False,
    ) -> ndarray:
        array = asarray(x)
        if axis is None and array.ndim > 1:
            raise ValueError(f"{name} needs an axis for an array of shape {array.shape}")
        result, along = flat_or_along(running(array, axis, dtype), axis)
        if include_initial:
            first = full((*result.shape[:along], 1, *result.shape[along + 1 :]), identity, result.dtype)
            result = concatenate([first, result], along)
        return into(out, result, "unsafe")

    return cumulative


cumulative_sum = _cumulative("cumulative_sum", cumsum, 0)
cumulative_prod = _cumulative("cumulative_prod", cumprod, 1)
