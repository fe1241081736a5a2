"""Order statistics: sort each row, and interpolate at a fractional rank (Hyndman and Fan, 1996)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.scalars import kind_of
from shoal.stdlib.core.hints import ArrayLike, Axes, NumPyArray
from shoal.stdlib.numpy.creation import full
from shoal.stdlib.numpy.functions import Out, asarray, axes_of, implements, into, mapped, scalar
from shoal.stdlib.numpy.indexing import take_along_axis
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.promotion import INT32, default_float, inexact_type, result_type
from shoal.stdlib.numpy.searching import argsort, sort, where
from shoal.stdlib.numpy.statistics import aligned_weights


def _continuous(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


# The rank of quantile `q` among `n` elements, counted from 0. These work on NumPy's arrays and on the device's alike.
_WHOLE_RANKS: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
_RANKS = _WHOLE_RANKS | {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _continuous(0, 1),
    "hazen": _continuous(0.5, 0.5),
    "weibull": _continuous(0, 0),
    "median_unbiased": _continuous(1 / 3, 1 / 3),
    "normal_unbiased": _continuous(3 / 8, 3 / 8),
}


def _between(low: float, high: float, fraction: float) -> float:
    """From the nearer end, so that each end is exact and the result is monotonic."""
    return low + (high - low) * fraction if fraction < 0.5 else high - (high - low) * (1 - fraction)


def _middle(low: float, high: float, fraction: float) -> float:
    return (low + high) / 2 if fraction else low


def _as_rows(x: ndarray, axes: tuple[int, ...]) -> ndarray:
    kept = [k for k in range(x.ndim) if k not in axes]
    return x.transpose([*kept, *axes]).reshape(math.prod(x.shape[k] for k in kept), math.prod(x.shape[k] for k in axes))


def _quantiles(
    x: ndarray,
    q: NumPyArray,
    axis: Axes,
    keepdims: bool,
    method: str,
    ignores_nan: bool,
    real: np.dtype[Any],
    interpolate: Callable[..., float] = _between,
    weights: ArrayLike | None = None,
) -> ndarray:
    axes = axes_of(x, axis)
    shape = (*q.shape, *(1 if k in axes else size for k, size in enumerate(x.shape) if keepdims or k not in axes))
    if not x.size:
        return scalar(full(shape, np.nan, real))
    rows, levels = _as_rows(x, axes), q.reshape(1, -1)
    has_nan = kind_of(x.dtype) == "f"
    if weights is not None:
        ordered, count = _by_weight(
            rows, _as_rows(aligned_weights(weights, x, axis)._broadcast(x.shape), axes), ignores_nan
        )
        rank = ((count[:, None] < asarray(levels)[..., None]) | (count[:, None] == 0)).sum(-1)
        result = take_along_axis(ordered, rank, 1)
    else:
        ordered = sort(rows, 1)
        n: Any = rows.shape[1]
        if ignores_nan and has_nan:
            n = (rows == rows).sum(1, keepdims=True)
        rank = _RANKS[method](n, asarray(levels) if isinstance(n, ndarray) else levels)
        rank = np.maximum(np.minimum(rank, n - 1), 0)
        below = np.floor(rank).astype(INT32)
        result = take_along_axis(ordered, below, 1)
        if method not in _WHOLE_RANKS:
            above = take_along_axis(ordered, np.maximum(np.minimum(below + 1, n - 1), 0), 1)
            result = mapped(interpolate, asarray(result, real), asarray(above, real), asarray(rank - below, real))
    if has_nan and not ignores_nan:
        result = where(ordered[:, -1:] != ordered[:, -1:], np.nan, result)
    return scalar(result.T.reshape(shape))


def _by_weight(rows: ndarray, weights: ndarray, ignores_nan: bool) -> tuple[ndarray, ndarray]:
    """The sorted rows, and their cumulative distributions."""
    if (weights < 0).any():
        raise ValueError("weights must not be negative")
    order = argsort(rows, 1)
    totals = take_along_axis(where(rows == rows, weights, 0) if ignores_nan else weights, order, 1).cumsum(1, float)
    return take_along_axis(rows, order, 1), totals / totals[:, -1:]


def _quantile_function(name: str, whole: int, ignores_nan: bool) -> Callable[..., ndarray]:
    @implements(name)
    def quantile(
        a: ArrayLike,
        q: Any,
        axis: Axes = None,
        out: Out = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
    ) -> ndarray:
        x, given = asarray(a), np.asarray(q)
        if x.dtype.kind == "c":
            raise TypeError(f"{name} needs real numbers, not {x.dtype}")
        if method not in _RANKS or (weights is not None and method != "inverted_cdf"):
            raise ValueError(
                f"method must be one of {', '.join(_RANKS)}, and with weights inverted_cdf, not {method!r}"
            )
        if not ((given >= 0) & (given <= whole)).all():
            raise ValueError(f"q must be from 0 to {whole}, not {given}")
        real = inexact_type(x)
        if type(q) not in (int, float):
            real = result_type(real, given.dtype if given.dtype in (np.float16, np.float32) else default_float())
        levels = given.astype(np.float64) / whole
        return into(out, _quantiles(x, levels, axis, keepdims, method, ignores_nan, real, weights=weights))

    return quantile


quantile, nanquantile = _quantile_function("quantile", 1, False), _quantile_function("nanquantile", 1, True)
percentile, nanpercentile = _quantile_function("percentile", 100, False), _quantile_function("nanpercentile", 100, True)


def _median_function(name: str, ignores_nan: bool) -> Callable[..., ndarray]:
    @implements(name)
    def median(
        a: ArrayLike, axis: Axes = None, out: Out = None, overwrite_input: bool = False, keepdims: bool = False
    ) -> ndarray:
        x = asarray(a)
        return into(out, _quantiles(x, np.array(0.5), axis, keepdims, "linear", ignores_nan, inexact_type(x), _middle))

    return median


median, nanmedian = _median_function("median", False), _median_function("nanmedian", True)
