"""`bincount` and `histogram`: their arguments, and where the edges go."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shoal.dsl.scalars import BOOL, F32, F64, I32, U8, Scalar, kind_of, scalar_of
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.stdlib.algorithms.histogram.binning import BinRule, ValueAsBin
from shoal.stdlib.algorithms.histogram.dispatch import rule_for, uploaded
from shoal.stdlib.algorithms.histogram.kernels import accumulate_histogram
from shoal.stdlib.algorithms.reduce.api import reduce, transform_reduce
from shoal.stdlib.algorithms.transform.copies import as_result
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import empty, zeros
from shoal.stdlib.core.hints import ArrayLike, NumPyArray, OutLike, T
from shoal.stdlib.core.operands import LibraryCall, device_for
from shoal.stdlib.core.python_numbers import is_literal_sequence, meeting
from shoal.stdlib.core.shapes import checked_length, require_integers, require_one_axis
from shoal.stdlib.core.views import Broadcast, Input, Map, View, Zip, converted, element_of, flattened

_MAX_CACHED_BINS = 1 << 14


class _Binning(NamedTuple):
    edges: NumPyArray
    stored_edges: Array  # the same on the device, as `f32` in place of an `f64` that nobody asked for
    rule: BinRule | None
    reachable: slice


@cached_call
def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0, *, out: OutLike | None = None) -> Any:
    """As `np.bincount`. It waits for the largest value, unless the length of `out` says how many bins there are."""
    call = LibraryCall({"x": x} if weights is None else {"x": x, "weights": meeting(weights, out)}, out)
    require_one_axis(call.inputs[0], "x")
    values, amounts = _operands(call, "x")
    values, length = require_integers(values, "x"), checked_length(minlength, "minlength")
    element = I32 if amounts is None else F64 if element_of(amounts) is F64 else F32
    if out is not None:
        length = max(length, *getattr(out, "shape", ())[:1], 0)
    elif values.size:
        lowest, highest = map(int, _extremes(values))
        if lowest < 0:
            raise ValueError(f"x holds {lowest}, but no value may be negative")
        length = max(length, checked_length(highest + 1, "the largest value of x, plus one,"))
        if not call.on_host and isinstance(values, Array):  # with the length known, the rest can be replayed
            return bincount(values, amounts, out=empty(length, element, device=call.device))
    totals = _cleared(call, out, (length,), element)
    accumulate_histogram(values, amounts, ValueAsBin(np.int32(length)), totals, call)
    return call.finish(totals)


@cached_call
def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Sequence[float] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
    *,
    out: OutLike | None = None,
) -> tuple[Any, Any]:
    """As `np.histogram`: (counts, edges). It waits for the extremes of `a`, unless `range` or `bins` gives the ends."""
    if is_literal_sequence(a) and "f64" in device_for({"bins": bins, "weights": weights, "out": out}).features:
        a = meeting(a, bins, range)
    call = LibraryCall({"a": a} if weights is None else {"a": a, "weights": meeting(weights, out)}, out)
    values, amounts = _operands(call, "a")
    if isinstance(bins, str) and amounts is not None:
        raise TypeError(f"bins={bins!r} can't be combined with weights: give a count or the edges")
    binning = _binning(values, bins, range, call.device)
    shape = (len(binning.edges) - 1,)
    element = I32 if amounts is None else _scalar(amounts, "weights")
    summed = scalar_of(element.kind, max(32, element.bits))
    is_final = summed is element and not density
    totals = _cleared(call, out if is_final else None, shape, summed)
    if binning.rule is not None:
        reachable = totals if binning.reachable == slice(0, shape[0]) else totals[binning.reachable]
        accumulate_histogram(values, amounts, binning.rule, reachable, call)
    edges = binning.edges.copy() if call.on_host else binning.stored_edges.copy()
    if is_final:
        return call.finish(totals), edges
    if density:
        real = F64 if F64 in (element, element_of(values)) else F32
        return as_result(call, _densities(totals, binning.edges, real), out), edges
    return as_result(call, converted(totals, element), out), edges


def _cleared(call: LibraryCall, out: OutLike | None, shape: tuple[int, ...], element: Scalar) -> Array:
    if out is None:
        return zeros(shape, element, device=call.device)
    totals = call.output(out, shape, element)
    assert isinstance(totals, Array)
    totals[...] = 0
    return totals


def _scalar(source: Input, name: str) -> Scalar:
    if not isinstance(element := element_of(source), Scalar):
        raise TypeError(f"{name} must hold numbers, not {element}")
    return element


def _operands(call: LibraryCall, name: str) -> tuple[Input, Input | None]:
    """The flat values and weights, with truth values as bytes."""
    if call.inputs[-1].shape != call.inputs[0].shape:
        raise ValueError(f"{name} has shape {call.inputs[0].shape}, but weights has {call.inputs[1].shape}")
    flat = [
        flattened(converted(source, U8) if _scalar(source, label) is BOOL else source)
        for source, label in zip(call.inputs, (name, "weights"), strict=False)
    ]
    return flat[0], flat[1] if len(flat) > 1 else None


def _twice(value: T) -> tuple[T, T]:
    return value, value


def _widest(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    return min(a[0], b[0]), max(a[1], b[1])


def _extremes(values: Input) -> tuple[float, ...]:
    return tuple(transform_reduce(values, _twice, _widest))


def _extremes_as_array(values: Input) -> NumPyArray:
    return np.array(_extremes(values) if values.size else (), element_of(values).dtype)


def _binning(values: Input, bins: Any, limits: Sequence[float] | None, device: Device) -> _Binning:
    dtype = element_of(values).dtype
    if limits is not None and len(limits) != 2:
        raise ValueError(f"range must be a pair, (lowest, highest), not {limits!r}")
    if isinstance(bins, str):
        from shoal.stdlib.algorithms.histogram.estimators import estimated_bins

        extremes = _extremes_as_array(values) if limits is None else np.empty(0, dtype)
        count = estimated_bins(bins, values, extremes, limits, histogram)
        checked_length(count + 1, "the number of edges")
        return _binning_of(extremes, count, limits, device)
    if isinstance(bins, Array | View):
        bins = bins.numpy()
    if isinstance(bins, int | np.integer):
        checked_length(max(bins, 0) + 1, "the number of edges")
        if limits is None:
            return _binning_of(_extremes_as_array(values), bins, None, device)
        if bins <= _MAX_CACHED_BINS and all(map(np.isscalar, limits)):
            return _even_binning(dtype, bins, limits[0], limits[1], device)
    return _binning_of(np.empty(0, dtype), bins, limits, device)


@functools.lru_cache(maxsize=64, typed=True)
def _even_binning(dtype: np.dtype[Any], bins: int, lowest: float, highest: float, device: Device) -> _Binning:
    """Working out a rule can take longer than the counting does."""
    return _binning_of(np.empty(0, dtype), bins, (lowest, highest), device)


def _binning_of(extremes: NumPyArray, bins: Any, limits: Any, device: Device) -> _Binning:
    """NumPy places the edges, for which it needs no more of the data than its type and its extremes."""
    edges = np.histogram_bin_edges(extremes, bins, limits)
    if not len(edges) or kind_of(edges.dtype) not in "iuf" or np.isnan(edges).any():
        raise ValueError("bins must be a count, or at least one edge; edges are numbers other than NaN")
    is_asked = extremes.dtype == np.float64 or (getattr(bins, "dtype", None) == np.float64 and "f64" in device.features)
    with np.errstate(over="ignore"):
        stored = edges.astype(np.float32) if edges.dtype == np.float64 and not is_asked else edges
    return _Binning(edges, uploaded(stored, device), *rule_for(extremes.dtype, edges, device))


def _density(count: float, width: float, total: float) -> float:
    return count / total / width


def _densities(totals: Array, edges: NumPyArray, real: Scalar) -> Input:
    counts, total = converted(totals, real), empty((), real, device=totals.device)
    reduce(counts, out=total)
    widths = uploaded(np.diff(edges).astype(real.dtype), totals.device)
    return Map(Zip((counts, widths, Broadcast(total, totals.shape))), _density, real)
