"""The compiler's interface to array arguments: array types, stored arrays and lazy views."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shoal.dsl.types import ValueType

WIDEST_ACCESS = 16  # bytes


@dataclass(frozen=True, eq=False)
class ArrayType:
    """An array's specialisation key. There is one instance of each, so compare with `is`."""

    element: ValueType
    ndim: int
    unit: int  # the bytes in which offset and strides are counted
    layout: str  # "contiguous" in C order, "rows" if only the last axis is, or "strided"
    start: str  # the offset is "zero", "aligned" for the widest access, or "any"; or see `scalar_type`


_array_type = functools.cache(ArrayType)


def scalar_type(element: ValueType) -> ArrayType:
    """The type of an array with no axes that stands in for a number: a kernel gets its element, and not the array."""
    return _array_type(element, 0, element.size, "contiguous", "scalar")


def is_device_scalar(value: object) -> bool:
    return isinstance(value, StoredArray) and value._array_type.start == "scalar"


def describe(
    element: ValueType, shape: Sequence[int], strides: Sequence[int], offset: int
) -> tuple[ArrayType, tuple[int, ...]]:
    """An array's type and its descriptor (offset, shape, strides), from strides and an offset in bytes."""
    unit, contiguous, span = element.size, True, element.size
    if 0 in shape:
        offset = 0
    else:
        for size, stride in zip(reversed(shape), reversed(strides), strict=True):
            if size > 1:
                contiguous &= stride == span
                if stride % unit:
                    unit = element.dtype.alignment
            span *= size
    if offset % unit:
        unit = element.dtype.alignment
    layout = "contiguous" if contiguous else "rows" if strides[-1] == element.size else "strided"
    start = "zero" if offset == 0 else "any" if offset % WIDEST_ACCESS else "aligned"
    descriptor = (offset // unit, *shape, *[stride // unit for stride in strides])
    return _array_type(element, len(shape), unit, layout, start), descriptor


class StoredArray:
    """The base of `Array`: an array whose elements are in a device buffer."""

    __slots__ = ()
    _array_type: ArrayType
    _descriptor: tuple[int, ...]  # the offset, the shape and the strides
    _storage: Any  # one object for all arrays that share the buffer

    def _apply(self, function: Any, operands: tuple[Any, ...]) -> Any:
        """On the host: `function` at each position of the operands, of which this array is one."""
        raise NotImplementedError


class LazyArray:
    """The base of lazy views, whose methods compute their elements. The compiler checks indices, and inlines those.

    Among its attributes, arrays and typed scalars are run-time values; the rest are compile-time.
    """

    __slots__ = ()
    shape: tuple[int, ...]

    def _at(self, *index: int) -> Any:
        raise NotImplementedError

    def _run(self, first: int, count: int) -> tuple[Any, ...]:
        """`count` consecutive elements of a one-dimensional array."""
        return tuple(self._at(first + k) for k in range(count))
