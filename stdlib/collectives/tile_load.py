"""Vector loads, the striped arrangement of a tile, and the sizes that go with them.

A thread loads `vector_width` consecutive elements at once. A stripe is one such vector for each of `width` lanes, side
by side in memory, so that its load is coalesced. A thread that makes several `loads` has a vector in as many stripes.
"""

from __future__ import annotations

import functools
from typing import Any

from shoal.dsl.arguments import WIDEST_ACCESS, ArrayType
from shoal.dsl.intrinsics import assume
from shoal.dsl.language import load
from shoal.dsl.scalars import I32
from shoal.dsl.types import ValueType, leaves
from shoal.runtime.array.arrays import Array
from shoal.stdlib.core.hints import Readable, T

MAX_VECTOR_WIDTH = 8


def max_vector_width(operand: Any) -> int:
    """How many elements of an input, an output or a tuple of them fill one access: a power of two, 1 if strided."""
    vector_width, pending = MAX_VECTOR_WIDTH, [operand]
    for part in pending:
        if type(part) is tuple:
            pending += part
        elif type(part) is Array:
            vector_width = min(vector_width, _elements_per_access(part._array_type))
        elif part._is_aligned_with_sources:
            pending += part._sources
        else:
            return 1
    return vector_width


def vector_width_for(accesses: int, widest: int) -> int:
    """The width of a vector that takes several accesses. Without wide ones, only single elements are coalesced."""
    return 1 if widest == 1 else min(accesses * widest, MAX_VECTOR_WIDTH)


@functools.cache
def _elements_per_access(array_type: ArrayType) -> int:
    if not array_type.ndim:  # one value for all positions
        return MAX_VECTOR_WIDTH
    if array_type.layout != "contiguous" or array_type.start == "any" or WIDEST_ACCESS % array_type.element.size:
        return 1
    return WIDEST_ACCESS // array_type.element.size


@functools.cache
def registers_for(element: ValueType) -> int:
    """The number of 32-bit registers that a value takes."""
    return sum(max(1, scalar.size // 4) for scalar, _ in leaves(element))


@functools.cache
def fitting_threads(threads: int, width: int, value: ValueType, shared_bytes: int) -> int:
    """A group size: `threads`, halved until shared memory has ample room for a value from each subgroup."""
    while threads > width and (threads // width + 2) * 4 * registers_for(value) > shared_bytes // 2:
        threads //= 2
    return threads


def load_vector(source: Readable[T], first: int, vector_width: int) -> tuple[T, ...]:
    """Kernel code: the elements from `first`, which the caller knows to be a multiple of `vector_width`."""
    if vector_width == 1:
        return (source[first],)
    return tuple(load(source, assume(first, low=0, multiple_of=vector_width), vector_width))


def striped(first: int, lane: int, width: int, loads: int, vector_width: int) -> tuple[int, ...]:
    """Kernel code: the index of this lane's vector in each of `loads` full stripes, which start at `first`."""
    # Constants that are added last, and can't overflow, become offsets in the instructions and need no registers.
    stripe = width * vector_width
    own = assume(first + lane * vector_width, low=0, high=I32.highest - (loads - 1) * stripe, multiple_of=vector_width)
    return tuple(own + k * stripe for k in range(loads))


def load_striped(
    source: Readable[T], first: int, lane: int, width: int, loads: int, vector_width: int
) -> tuple[tuple[T, ...], ...]:
    """Kernel code: this lane's vector from each stripe."""
    return tuple(load_vector(source, at, vector_width) for at in striped(first, lane, width, loads, vector_width))
