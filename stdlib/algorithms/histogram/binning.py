"""Rules that find a value's bin exactly as NumPy's comparisons with the edges would, without NumPy's `f64`.

Each value has a key: an unsigned integer that orders as the values do, with NaNs outside the infinities. The host turns
every edge into the first key that reaches it, so the device compares only integers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from shoal.dsl.intrinsics import operation, require, type_of
from shoal.dsl.language import bitcast
from shoal.dsl.types import bf16, f16, f32, f64, i32, i64, u32, u64
from shoal.stdlib.core.hints import Number

NO_BIN = 0xFFFFFFFF


class BinRule(Protocol):
    def bin_of(self, value: Number) -> u32:
        """In kernel code: the value's bin, or `NO_BIN`."""


def _key(value: Number) -> int:
    """A value's key, apart from a constant bias, which cancels when `KeyRange.low` is subtracted."""
    given = type_of(value)
    if given in (f16, bf16):
        return _key(f32(value))
    if given in (f32, f64):
        signed, unsigned, top = (i32, u32, 31) if given == f32 else (i64, u64, 63)
        bits = bitcast(value, signed)
        return unsigned(bits ^ bits >> top & (1 << top) - 1)
    return u64(value) if given in (i64, u64) else u32(value)


@dataclass(frozen=True)
class KeyRange:
    """The keys that fall in some bin."""

    low: Any
    size: Any  # the last offset from `low`
    last_bin: Any


@dataclass(frozen=True)
class ShiftRule:
    """For integers in bins of a width that is a power of two."""

    key_range: KeyRange
    shift: Any

    def bin_of(self, value: Number) -> u32:
        offset = _key(value) - self.key_range.low
        return (
            min(u32(offset >> (self.shift & 31)), self.key_range.last_bin)
            if offset <= self.key_range.size
            else u32(NO_BIN)
        )


@dataclass(frozen=True)
class EstimateRule:
    """For bins of about one width. A position in fixed point gives the bin, and the table settles it near an edge."""

    key_range: KeyRange
    starts: Any
    origin: Any  # None for integers, whose offset serves
    scale: Any
    bias: Any  # keeps the position from ever falling short of the true bin
    fraction_bits: Any
    margin: Any  # a fraction below this may belong to the bin before

    def bin_of(self, value: Number) -> u32:
        offset, found = _key(value) - self.key_range.low, u32(NO_BIN)
        if offset <= self.key_range.size:
            distance = f32(offset) if self.origin is None else value - self.origin
            position = u32(operation("native_to_int", distance * self.scale + self.bias, to=i32))
            shift = self.fraction_bits & 31
            found = position >> shift
            if position & (u32(1) << shift) - 1 < self.margin:
                found = min(found, self.key_range.last_bin)
                found -= u32(offset < self.starts[found])
        return found


@dataclass(frozen=True)
class SearchRule:
    """Finds a bin by binary search, which works for any edges."""

    key_range: KeyRange
    starts: Any

    def bin_of(self, value: Number) -> u32:
        offset, found, left = _key(value) - self.key_range.low, u32(0), self.key_range.last_bin + 1
        while left > 1:
            half = left >> 1
            found += half if self.starts[found + half] <= offset else 0
            left -= half
        return found if offset <= self.key_range.size else u32(NO_BIN)


@dataclass(frozen=True)
class CheckedBins:
    """For `scatter`, whose values are bins that have been checked, or -1."""

    def bin_of(self, value: Number) -> u32:
        return u32(value)


@dataclass(frozen=True)
class ValueAsBin:
    """For `bincount`, where a value is its own bin. One that is out of range is reported."""

    bins: Any

    def bin_of(self, value: Number) -> u32:
        inside = 0 <= value < self.bins
        require(inside, "value", f"x holds {value}, but there are bins only from 0 to below {self.bins}")
        return u32(value) if inside else u32(NO_BIN)
