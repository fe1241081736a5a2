"""On the host: chooses the quickest rule that is exact for given edges, and works out its constants."""

from __future__ import annotations

import contextvars
from typing import Any

import numpy as np

from shoal.dsl.scalars import float_info, kind_of
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.stdlib.algorithms.histogram.binning import NO_BIN, BinRule, EstimateRule, KeyRange, SearchRule, ShiftRule
from shoal.stdlib.core.creation import asarray
from shoal.stdlib.core.hints import NumPyArray


class _Keys:
    """Keys that count up from zero, for the type in which a kernel looks at the values."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = np.dtype(f"{kind_of(dtype)}{max(dtype.itemsize, 4)}")
        self.unsigned = np.dtype(f"u{self.dtype.itemsize}")
        self.bias = self.unsigned.type(0 if dtype.kind == "u" else 1 << 8 * self.dtype.itemsize - 1)
        limits = (-np.inf, np.inf) if kind_of(dtype) == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        self.limits = np.array(limits, self.dtype)
        self.lowest, self.highest = self.of(self.limits)

    def _folded(self, bits: NumPyArray) -> NumPyArray:
        return np.where(bits >= self.bias, bits ^ ~self.bias, bits) if kind_of(self.dtype) == "f" else bits

    def of(self, values: NumPyArray) -> NumPyArray:
        keys: NumPyArray = self._folded(values.view(self.unsigned)) ^ self.bias
        return keys

    def values(self, keys: NumPyArray) -> NumPyArray:
        return self._folded(keys ^ self.bias).view(self.dtype)

    def last_where(self, compare: np.ufunc, edges: NumPyArray) -> NumPyArray:
        """For each edge, the last key whose value, in the edges' type, compares so. The lowest key has to."""
        low, high = self.limits.astype(edges.dtype)
        if kind_of(self.dtype) != "f" and kind_of(edges.dtype) == "f":
            high = np.nextafter(high, 0)  # it may have been rounded up out of range
        # A cast lands within a few keys, or within 2^11 where 64-bit integers are compared as f64.
        reach = 1 << (12 if self.dtype.itemsize == 8 and kind_of(self.dtype) != "f" else 2)
        keys = self.of(np.clip(edges, low, high).astype(self.dtype))
        keys -= np.minimum(keys - self.lowest, reach)
        for step in (reach >> k for k in range(reach.bit_length())):
            trial = keys + np.minimum(self.highest - keys, step)
            keys = np.where(compare(self.values(trial).astype(edges.dtype), edges), trial, keys)
        return keys


def uploaded(table: NumPyArray, device: Device) -> Array:
    """A table that follows from a call's arguments alone. Its upload is hidden from `record`, which keeps the array."""
    return contextvars.Context().run(asarray, table, device=device)


def rule_for(dtype: np.dtype[Any], edges: NumPyArray, device: Device) -> tuple[BinRule | None, slice]:
    """The rule for the bins that a value of `dtype` can fall in, and which those are. None, if there are none."""
    keys = _Keys(dtype)
    with np.errstate(all="ignore"):
        edges = edges.astype(np.result_type(keys.dtype, edges.dtype))
        lowest, highest = keys.limits.astype(edges.dtype)
        first = max(int(np.searchsorted(edges[:-1], lowest, "right")) - 1, 0)
        stop = int(np.searchsorted(edges[:-1], highest, "right"))
        if stop <= first or edges[-1] < lowest:
            return None, slice(0)
        lefts = edges[first:stop]
        starts = np.where(lefts <= lowest, keys.lowest, keys.last_where(np.less, lefts) + 1).astype(keys.unsigned)
        end = keys.last_where(np.less_equal, edges[-1:])[0]
        if end < starts[0]:
            return None, slice(0)
        starts = starts[starts <= end]
        key_range = KeyRange(starts[0] ^ keys.bias, end - starts[0], np.uint32(len(starts) - 1))
        offsets = starts - starts[0]
        rule: BinRule | None = _shift(keys, key_range, offsets)
        if rule is None:
            table = uploaded(offsets, device)
            width = (float(edges[-1]) - float(edges[0])) / (len(edges) - 1)
            rule = _estimate(keys, key_range, starts, table, width) or SearchRule(key_range, table)
    return rule, slice(first, first + len(starts))


def _shift(keys: _Keys, key_range: KeyRange, offsets: NumPyArray) -> ShiftRule | None:
    shift = int(offsets[1]).bit_length() - 1 if len(offsets) > 1 else 31
    if kind_of(keys.dtype) == "f" or not 0 <= shift < 32 or int(key_range.size) >> shift >= NO_BIN:
        return None
    return ShiftRule(key_range, np.uint32(shift)) if np.array_equal(offsets, np.arange(len(offsets)) << shift) else None


def _estimate(keys: _Keys, key_range: KeyRange, starts: NumPyArray, table: Array, width: float) -> EstimateRule | None:
    """Measures how far each bin's first and last values are from where even spacing puts them."""
    is_float, bins = kind_of(keys.dtype) == "f", len(starts)
    real = float_info(keys.dtype if is_float else np.float32)
    fraction_bits = 30 - (bins + 2).bit_length()
    unit, tiny, largest = 2.0**fraction_bits, float(real.tiny), float(real.max)
    if not (width > 0 and tiny < unit / width < largest and fraction_bits > 0):
        return None
    scale, origin = real.dtype.type(unit / width), keys.values(starts[:1])[0]

    def position(at: NumPyArray) -> NumPyArray:
        distance = keys.values(at).astype(np.float64) - float(origin) if is_float else at - starts[0]
        return np.where(distance < largest, distance * (float(scale) / unit), np.inf)

    ends = np.append(starts[1:] - 1, starts[0] + key_range.size)
    used = np.flatnonzero(np.append(starts[1:] > starts[:-1], True))
    # What the device can be out by: its roundings, values flushed to zero, and the truncation.
    slack = (bins + 2) * 4 * float(real.eps) + 4 * tiny / width + 2 / unit
    bias = max(float(np.max(used - position(starts[used]))), 0.0) + slack
    margin = float(np.max(position(ends[used]) - used - 1)) + bias + slack
    if not (margin < 1 and bias < 2):
        return None
    rest = real.dtype.type(bias * unit), np.uint32(fraction_bits), np.uint32(max(0, np.ceil(margin * unit)))
    return EstimateRule(key_range, table, origin if is_float else None, scale, *rest)
