"""Averages, variances and correlations, with their forms that ignore NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.scalars import float_info, kind_of
from shoal.stdlib.algorithms.reduce import numpy_api as library
from shoal.stdlib.algorithms.reduce import variance
from shoal.stdlib.core.hints import ArrayLike, Axes, DTypeLike
from shoal.stdlib.numpy.functions import Out, asarray, axes_of, implements, into, reduced, scalar
from shoal.stdlib.numpy.joining import concatenate
from shoal.stdlib.numpy.manipulation import with_rank
from shoal.stdlib.numpy.matrices import diagonal
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.promotion import INT32, as_dtype, default_float, inexact_type, result_type


def _counted(x: ndarray, where: ArrayLike, ignores_nan: bool) -> Any:
    """The mask of the elements that count, or True for all."""
    if not ignores_nan or kind_of(x.dtype) not in "fc":
        return where if where is True else asarray(where)._broadcast(x.shape)
    return x == x if where is True else (x == x) & where


def _mean(name: str, ignores_nan: bool) -> Callable[..., ndarray]:
    @implements(name)
    def mean(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
    ) -> ndarray:
        x = asarray(a)
        wanted, mask = inexact_type(x) if dtype is None else as_dtype(dtype), _counted(x, where, ignores_nan)
        if wanted.kind != "c":
            return into(out, reduced(library.mean, x, axis, keepdims, dtype=wanted, where=mask), "unsafe")
        total = x.sum(axis, wanted, keepdims=keepdims, where=mask)
        return into(out, total / _count(x, mask, axis, keepdims, total.real.dtype), "unsafe")

    return mean


def _count(x: ndarray, mask: Any, axis: Axes, keepdims: bool, real: np.dtype[Any]) -> Any:
    if mask is True:
        return math.prod(x.shape[k] for k in axes_of(x, axis))
    return mask.sum(axis, INT32, keepdims=keepdims).astype(real)


mean, nanmean = _mean("mean", False), _mean("nanmean", True)


def _spread(name: str, is_root: bool, ignores_nan: bool) -> Callable[..., ndarray]:
    @implements(name)
    def spread(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
        mean: ArrayLike | None = None,
        correction: float | None = None,
    ) -> ndarray:
        if ddof and correction is not None:
            raise ValueError("ddof and correction are one thing: give only one")
        x, lost = asarray(a), ddof if correction is None else correction
        wanted, mask = inexact_type(x) if dtype is None else as_dtype(dtype), _counted(x, where, ignores_nan)
        if mask is True and mean is None and "c" not in (x.dtype.kind, wanted.kind):
            function = variance.std if is_root else variance.var
            return into(out, reduced(function, x, axis, keepdims, dtype=wanted, ddof=float(lost)), "unsafe")
        x = asarray(x, result_type(wanted, np.float32, 1j if x.dtype.kind == "c" else 0))
        deviations = x - (x.mean(axis, keepdims=True, where=mask) if mean is None else asarray(mean))
        squares = deviations.real**2 + deviations.imag**2 if x.dtype.kind == "c" else deviations**2
        freedom = asarray(_count(x, mask, axis, keepdims, squares.dtype) - lost, squares.dtype)
        result = squares.sum(axis, keepdims=keepdims, where=mask) / (
            np.where(freedom > 0, freedom, np.nan if ignores_nan else 0)
        )
        return into(out, scalar(asarray(result**0.5 if is_root else result, float_info(wanted).dtype)), "unsafe")

    return spread


var, std = _spread("var", False, False), _spread("std", True, False)
nanvar, nanstd = _spread("nanvar", False, True), _spread("nanstd", True, True)


def aligned_weights(weights: ArrayLike, x: ndarray, axis: Axes) -> ndarray:
    """Weights of the shape of `x`, or of its axes `axis`, with their axes where those of `x` are."""
    given, axes = asarray(weights), axes_of(x, axis)
    if given.shape == x.shape:
        return given
    if axis is None:
        raise TypeError(f"a has shape {x.shape} and weights has {given.shape}, so axis must say which axes they share")
    if given.shape != tuple(x.shape[k] for k in axes):
        raise ValueError(f"weights has shape {given.shape}, which isn't that of axis {axis} of {x.shape}")
    given = given.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    return given.reshape([size if k in axes else 1 for k, size in enumerate(x.shape)])


@implements("average")
def average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike | None = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    x = asarray(a)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        total = asarray(_count(x, True, axis, keepdims, result.dtype), result.dtype) if returned else result
    else:
        given = aligned_weights(weights, x, axis)
        given = asarray(given, result_type(x, given, inexact_type(x)))
        total = given.sum(axis, keepdims=keepdims)
        if (total == 0).any():
            raise ZeroDivisionError("the weights sum to zero")
        result = (x * given).sum(axis, keepdims=keepdims) / total
    return (result, scalar(total._broadcast(result.shape).copy())) if returned else result


@implements("cov")
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> ndarray:
    given = [asarray(each) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given):
        raise ValueError(f"m and y have at most two axes, not shape {' and '.join(str(x.shape) for x in given)}")
    wanted = result_type(*given, default_float()) if dtype is None else as_dtype(dtype)
    variables = [with_rank(asarray(x if rowvar else x.T, wanted), 2) for x in given]
    x = concatenate(variables) if y is not None else variables[0]
    lost, real = int(not bias) if ddof is None else ddof, float_info(wanted).dtype
    factors = [asarray(each, real) for each in (fweights, aweights) if each is not None]
    if any(each.shape != x.shape[1:] or (each < 0).any() for each in factors):
        raise ValueError(f"fweights and aweights must be {x.shape[1]} numbers, none of them negative")
    if not factors:
        centred = x - mean(x, 1, keepdims=True)
        return scalar((centred @ centred.T.conj() / max(x.shape[1] - lost, 0)).squeeze())
    weights = factors[0] * factors[1] if len(factors) == 2 else factors[0]
    total, centred = weights.sum(), x - average(x, 1, weights, keepdims=True)
    freedom = total - (lost if aweights is None else lost * (weights * factors[-1]).sum() / total)
    return scalar((centred @ (centred * weights).T.conj() / freedom.clip(min=0)).squeeze())


@implements("corrcoef")
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> ndarray:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = diagonal(covariance).real ** 0.5
    result = covariance / deviations[:, None] / deviations
    for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
        part.clip(-1, 1, out=part)  # rounding can take them just past
    return result
