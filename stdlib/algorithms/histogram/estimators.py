"""NumPy's estimators for the number of a histogram's bins. They work from statistics that the device computes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.scalars import F32, F64, kind_of
from shoal.runtime.array.arrays import Array
from shoal.stdlib.algorithms.reduce import numpy_api
from shoal.stdlib.algorithms.reduce.variance import deviations
from shoal.stdlib.algorithms.scan.select import copy_if
from shoal.stdlib.algorithms.sort.api import sort
from shoal.stdlib.core.hints import NumPyArray
from shoal.stdlib.core.views import Input, Map, element_of

_Histogram: TypeAlias = Callable[[Input, int, Sequence[float]], tuple[Array, Array]]  # which is above this module


class _Sample:
    """The values that lie within the histogram's range. Each rule gives a bin's width."""

    def __init__(self, values: Input, ends: Sequence[float], extent: Any, histogram: _Histogram) -> None:
        self.values, self.ends, self.extent, self.count = values, ends, extent, values.size
        self.histogram = histogram

    def sqrt(self) -> Any:
        return self.extent / np.sqrt(self.count)

    def sturges(self) -> Any:
        return self.extent / (np.log2(self.count) + 1)

    def rice(self) -> Any:
        return self.extent / (2 * self.count ** (1 / 3))

    def scott(self) -> Any:
        return self._moment(2) ** 0.5 * float(self.extent) * (24 * math.sqrt(math.pi) / self.count) ** (1 / 3)

    def doane(self) -> Any:
        n = self.count
        if n < 3:
            return 0
        skew, its_error = self._moment(3) / self._moment(2) ** 1.5, math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
        return self.extent / (1 + np.log2(n) + np.log2(1 + abs(skew) / its_error))

    def fd(self) -> Any:
        ordered, quartiles = sort(self.values), []
        for share in (0.25, 0.75):
            place, fraction = divmod(share * (self.count - 1), 1)
            quartiles.append(np.quantile(ordered[int(place) : int(place) + 2].numpy(), [fraction])[0])
        return 2 * (quartiles[1] - quartiles[0]) * self.count ** (-1 / 3)

    def auto(self) -> Any:
        return min(self.sturges(), max(self.fd(), self.sqrt() / 2))

    def stone(self) -> Any:
        def risk(bins: int) -> Any:
            shares = self.histogram(self.values, bins, self.ends)[0].numpy() / self.count
            return (2 - (self.count + 1) * (shares @ shares)) / (self.extent / bins)

        return self.extent / min(range(1, max(100, math.isqrt(self.count)) + 1), key=risk)

    def _moment(self, power: int) -> float:
        """About the mean, in units of the extent, so that no power overflows."""
        real = F64 if element_of(self.values) is F64 else F32
        unit = real.dtype.type(self.extent)
        powers = Map(deviations(self.values, None, real), lambda deviation: (deviation / unit) ** power, real)
        return float(numpy_api.mean(powers))


_RULES: dict[str, Callable[[_Sample], Any]] = {
    name: getattr(_Sample, name) for name in ("auto", "doane", "fd", "rice", "scott", "sqrt", "stone", "sturges")
}


def _gap(low: float, high: float) -> Any:
    return high - low if isinstance(low, np.floating) else np.uint64(int(high) - int(low))


def estimated_bins(rule: str, values: Input, extremes: NumPyArray, limits: Any, histogram: _Histogram) -> int:
    """`extremes` is an array of the least and greatest values. It is empty if there are none, or there are `limits`."""
    if rule not in _RULES:
        raise ValueError(f"bins must be a count, an array of edges or one of {', '.join(_RULES)}, not {rule!r}")
    np.histogram_bin_edges(extremes, 1, limits)  # which refuses a range that is backwards or not finite
    ends = tuple(extremes) if limits is None else tuple(limits)
    if limits is not None:
        if ends[0] == ends[1]:
            ends = ends[0] - 0.5, ends[1] + 0.5
        values = _within(values, *ends)
    if not values.size:
        return 1
    extent = _gap(*ends) if limits is None else _gap(numpy_api.min(values), numpy_api.max(values))
    if not extent or not (width := _RULES[rule](_Sample(values, ends, extent, histogram))):
        return 1
    span = extent if limits is None else float(ends[1]) - float(ends[0])
    return math.ceil(span / (width if kind_of(extremes.dtype) == "f" else max(width, 1)))


def _within(values: Input, low: float, high: float) -> Any:
    dtype = element_of(values).dtype
    if kind_of(dtype) != "f":
        low, high = max(math.ceil(low), np.iinfo(dtype).min), min(math.floor(high), np.iinfo(dtype).max)
        low, high = (low, high) if low <= high else (1, 0)
    with np.errstate(over="ignore"):
        first, last = dtype.type(low), dtype.type(high)
    return copy_if(values, lambda value: first <= value <= last)
