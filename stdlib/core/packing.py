"""Lays several arrays out in one buffer, so that a kernel binds them as one."""

from __future__ import annotations

import math
from collections.abc import Iterator

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.scalars import U8
from shoal.dsl.types import ValueType
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.hints import (
    Shape,
)
from shoal.stdlib.core.operator_traits import is_tuple
from shoal.stdlib.core.outputs import Output
from shoal.stdlib.core.views import Input


def column_types(element: ValueType) -> list[ValueType]:
    """The types of the arrays that hold such elements: a tuple has one array for each item."""
    if is_tuple(element):
        return [column for item in element.items for column in column_types(item)]
    return [element]


def nest(element: ValueType, arrays: Iterator[Array]) -> Output:
    """Arranges one array for each of `column_types(element)` as an output."""
    if is_tuple(element):
        return tuple(nest(item, arrays) for item in element.items)
    return next(arrays)


def rebuilt(source: Input, arrays: Iterator[Array]) -> Input:
    """The same input, over other arrays."""
    if isinstance(source, Array):
        return next(arrays)
    return source._over(tuple(rebuilt(inner, arrays) for inner in source._sources), source.shape)


def carve(wanted: list[tuple[Shape, ValueType]], device: Device) -> list[Array]:
    """Arrays of these shapes and types, in as few buffers as the device allows."""
    limit = min(device.limits.max_array_bytes, 2**31 - WIDEST_ACCESS)
    arrays: list[Array] = []
    while len(arrays) < len(wanted):
        slots, end = [], 0
        for shape, element in wanted[len(arrays) :]:
            size = math.prod(shape) * element.size
            if end + size > limit or not size:
                break
            slots.append((end, size, shape, element))
            end += size + -size % WIDEST_ACCESS
        if not slots:
            arrays.append(empty(*wanted[len(arrays)], device=device))
            continue
        block = empty((end,), U8, device=device)
        arrays += [block[at : at + size].view(element).reshape(shape) for at, size, shape, element in slots]
    return arrays
