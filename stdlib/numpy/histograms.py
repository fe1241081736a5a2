"""Histograms, in one dimension and in several."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from shoal.dsl.scalars import kind_of
from shoal.runtime.array.interop.foreign_arrays import is_foreign
from shoal.runtime.device.error_ownership import any_on_device
from shoal.stdlib.algorithms.histogram import api as library
from shoal.stdlib.core.hints import ArrayLike
from shoal.stdlib.numpy.creation import along_axis, linspace
from shoal.stdlib.numpy.functions import as_indices, asarray, host_number, implements, plain
from shoal.stdlib.numpy.joining import stack
from shoal.stdlib.numpy.mathematics import diff
from shoal.stdlib.numpy.ndarray import ndarray, wrap
from shoal.stdlib.numpy.promotion import FLOAT64, INT32, default_float, has_double_default
from shoal.stdlib.numpy.searching import searchsorted


@implements("bincount")
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> ndarray:
    if weights is None:
        return as_indices(library.bincount(plain(x), None, minlength))
    return wrap(library.bincount(plain(x), plain(weights, default_float()), minlength))


@implements("histogram")
def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike | None = None
) -> tuple[ndarray, ndarray]:
    x, limits = plain(a), None if range is None else tuple(map(host_number, range))
    if not isinstance(bins, str):
        bins = np.asarray(bins) if np.ndim(bins) else operator.index(bins)
    if kind_of(x.dtype) != "f" and not np.ndim(bins) and has_double_default(x.device):
        # The library would round the edges to f32. NumPy's rules give integers bins that are at least 1 wide.
        bins = len(library.histogram(x, bins, limits)[0]) if isinstance(bins, str) and weights is None else bins
        x = plain(x, FLOAT64)
    totals, edges = library.histogram(x, bins, limits, weights=None if weights is None else plain(weights))
    counts = as_indices(totals) if weights is None else wrap(totals)
    if density:
        counts = counts / asarray(diff(edges), default_float()) / counts.sum()
    return counts, wrap(edges)


@implements("histogram_bin_edges")
def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None) -> ndarray:
    return histogram(a, bins, range, weights=weights)[1]


def _edges(x: ndarray, bins: Any, limits: Any) -> ndarray:
    if np.ndim(bins):
        edges = asarray(bins)
        if edges.ndim != 1 or (edges[1:] < edges[:-1]).any():
            raise ValueError("the edges of bins must have one axis, and must not decrease")
        return edges
    if operator.index(bins) < 1:
        raise ValueError(f"there must be at least one bin, not {bins}")
    low, high = (
        map(host_number, limits) if limits is not None else (x.min().item(), x.max().item()) if x.size else (0, 1)
    )
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise ValueError(f"the range, from {low} to {high}, must be finite and must not decrease")
    low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
    is_narrow = limits is None and x.size and kind_of(x.dtype) == "f"  # the extremes have the data's type
    if is_narrow:
        low, high = x.dtype.type(low), x.dtype.type(high)
    return asarray(linspace(low, high, operator.index(bins) + 1))


@implements("histogramdd")
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike | None = None
) -> tuple[ndarray, list[ndarray]]:
    points = asarray(sample)
    columns = list(points.T if hasattr(sample, "shape") and points.ndim == 2 else points.reshape(-1, points.shape[-1]))
    counts = bins if isinstance(bins, list | tuple) or np.ndim(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    if not len(counts) == len(limits) == len(columns):
        raise ValueError(f"bins and range need an entry for each of the {len(columns)} dimensions")
    edges = [_edges(*each) for each in zip(columns, counts, limits, strict=True)]
    # Each axis has two more bins, for what is below its edges and what is above.
    shape, flat = [len(each) + 1 for each in edges], asarray(0, INT32)
    for x, each in zip(columns, edges, strict=True):
        flat = flat * (len(each) + 1) + searchsorted(each, x, "right") - (x == each[-1, ...])
    totals = bincount(flat, weights, math.prod(shape)).reshape(shape)[(slice(1, -1),) * len(shape)].astype(float)
    if density:
        totals = totals / totals.sum()
        for axis, each in enumerate(edges):
            totals = totals / along_axis(diff(each), axis, len(edges))
    return totals, edges


@implements("histogram2d")
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[ndarray, ndarray, ndarray]:
    is_one_list_of_edges = (isinstance(bins, list | tuple) or np.ndim(bins)) and len(bins) > 2
    totals, edges = histogramdd(
        stack([x, y], 1), [bins, bins] if is_one_list_of_edges else bins, range, density, weights
    )
    return totals, edges[0], edges[1]


@implements("digitize")
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> ndarray:
    edges, side = asarray(bins), "left" if right else "right"
    if edges.ndim != 1:
        raise ValueError(f"bins must have one axis, not shape {edges.shape}")
    given = edges if any_on_device([bins]) or is_foreign(bins) else np.asarray(bins)  # the host's need no wait
    if not (given[1:] < given[:-1]).any():
        return searchsorted(edges, x, side)
    if (given[1:] > given[:-1]).any():
        raise ValueError("bins must be in increasing or in decreasing order")
    return len(edges) - searchsorted(edges[::-1], x, side)
