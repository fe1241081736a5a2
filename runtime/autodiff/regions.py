"""The bytes of a storage that hold active floats, and their type."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shoal.dsl.arguments import ArrayType
from shoal.dsl.scalars import U8, Scalar
from shoal.dsl.types import leaves


class Region(NamedTuple):
    """Scalars of one type, `period` bytes apart: the first starts at `low`, and the last ends at `high`."""

    scalar: Scalar
    period: int
    low: int
    high: int

    def overlaps(self, other: Region) -> bool:
        if self.high <= other.low or other.high <= self.low:
            return False
        period = math.gcd(self.period, other.period)
        gap = (other.low - self.low) % period
        return gap < self.scalar.size or period - gap < other.scalar.size

    def clipped(self, low: int, high: int) -> Region | None:
        """The scalars that lie wholly in that range of bytes."""
        first = self.low + max(0, -((self.low - low) // self.period)) * self.period
        last = self.high - max(0, -((high - self.high) // self.period)) * self.period
        return self._replace(low=first, high=last) if first < last else None

    def shifted(self, distance: int) -> Region:
        return self._replace(low=self.low + distance, high=self.high + distance)

    @property
    def length(self) -> int:
        return (self.high - self.low - self.scalar.size) // self.period + 1


def byte_range(offset: int, size: int) -> Region:
    return Region(U8, 1, offset, offset + size)


@functools.lru_cache(4096)
def regions_of(array_type: ArrayType, descriptor: tuple[int, ...]) -> tuple[Region, ...]:
    """Regions that cover each scalar of an array. They may also cover gaps that its strides leave."""
    element, rank, unit = array_type.element, array_type.ndim, array_type.unit
    shape, strides = descriptor[1 : 1 + rank], descriptor[1 + rank :]
    if 0 in shape:
        return ()
    reaches = [(size - 1) * stride * unit for size, stride in zip(shape, strides, strict=True)]
    low = descriptor[0] * unit + sum(min(0, reach) for reach in reaches)
    last = low + sum(map(abs, reaches))
    period = math.gcd(*[stride * unit for size, stride in zip(shape, strides, strict=True) if size > 1]) or element.size
    own = leaves(element)
    first = own[0][0]
    if period == element.size == len(own) * first.size and all(scalar is first for scalar, _ in own):
        return (Region(first, first.size, low, last + element.size),)
    return tuple(Region(scalar, period, low + offset, last + offset + scalar.size) for scalar, offset in own)


def joined(regions: Sequence[Region], added: Iterable[Region]) -> tuple[Region, ...]:
    """Both, with those that continue one another made one, so that writing a trajectory row by row leaves one."""
    for new in added:
        if new in regions:
            continue
        others = []
        for old in regions:
            is_aligned = old[:2] == new[:2] and (old.low - new.low) % new.period == 0
            if is_aligned and max(old.low, new.low) - min(old.high, new.high) < new.period:
                new = new._replace(low=min(old.low, new.low), high=max(old.high, new.high))
            else:
                others.append(old)
        regions = (*others, new)
    return tuple(regions)


def without(regions: Sequence[Region], low: int, high: int) -> tuple[Region, ...]:
    """What is left when that range of bytes is overwritten."""
    parts = [part for old in regions for part in (old.clipped(old.low, low), old.clipped(high, old.high))]
    return tuple(part for part in parts if part)
