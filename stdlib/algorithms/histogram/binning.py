"""Rules that find a value's bin exactly as NumPy's comparisons with the edges would, without NumPy's `f64`.

Each value has a key: an unsigned integer that orders as the values do, with NaNs outside the infinities. The host turns
every edge into the first key that reaches it, so the device compares only integers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.intrinsics import operation, require, type_of
from shoal.dsl.language import bitcast
from shoal.dsl.types import f16, f32, f64, i32, i64, u32, u64
from shoal.stdlib.algorithms.histogram.kernels import NOWHERE


def _key(value: Any) -> Any:
    """In a kernel: the key, but for a constant that `Span.low` shares."""
    given = type_of(value)
    if given == f16:
        return _key(f32(value))
    if given in (f32, f64):
        signed, unsigned, top = (i32, u32, 31) if given == f32 else (i64, u64, 63)
        bits = bitcast(value, signed)
        return unsigned(bits ^ bits >> top & (1 << top) - 1)
    return u64(value) if given in (i64, u64) else u32(value)


@dataclass(frozen=True)
class Span:
    """The keys that fall in some bin."""

    low: Any
    size: Any  # the last offset from `low`
    last_bin: Any


@dataclass(frozen=True)
class Shift:
    """For integers in bins of a width that is a power of two."""

    span: Span
    shift: Any

    def bin_of(self, value: Any) -> u32:
        offset = _key(value) - self.span.low
        return min(u32(offset >> (self.shift & 31)), self.span.last_bin) if offset <= self.span.size else u32(NOWHERE)


@dataclass(frozen=True)
class Estimate:
    """For bins of about one width. A position in fixed point gives the bin, and the table settles it near an edge."""

    span: Span
    starts: Any
    origin: Any  # None for integers, whose offset serves
    scale: Any
    lead: Any  # keeps the position from ever falling short of the true bin
    fraction_bits: Any
    doubt: Any  # a fraction below this may belong to the bin before

    def bin_of(self, value: Any) -> u32:
        offset, found = _key(value) - self.span.low, u32(NOWHERE)
        if offset <= self.span.size:
            distance = f32(offset) if self.origin is None else value - self.origin
            position = u32(operation("native_to_int", distance * self.scale + self.lead, to=i32))
            shift = self.fraction_bits & 31
            found = position >> shift
            if position & (u32(1) << shift) - 1 < self.doubt:
                found = min(found, self.span.last_bin)
                found -= u32(offset < self.starts[found])
        return found


@dataclass(frozen=True)
class Search:
    """For any bins."""

    span: Span
    starts: Any

    def bin_of(self, value: Any) -> u32:
        offset, found, left = _key(value) - self.span.low, u32(0), self.span.last_bin + 1
        while left > 1:
            half = left >> 1
            found += half if self.starts[found + half] <= offset else 0
            left -= half
        return found if offset <= self.span.size else u32(NOWHERE)


@dataclass(frozen=True)
class Given:
    """For `scatter`, whose values are bins that have been checked, or -1."""

    def bin_of(self, value: int) -> u32:
        return u32(value)


@dataclass(frozen=True)
class Itself:
    """For `bincount`."""

    bins: Any

    def bin_of(self, value: Any) -> u32:
        inside = 0 <= value < self.bins
        require(inside, "value", f"x holds {value}, but there are bins only from 0 to below {self.bins}")
        return u32(value) if inside else u32(NOWHERE)
