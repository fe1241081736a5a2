"""How tiles are read: lanes take turns at runs of consecutive elements, so that each row of runs is one wide load."""

from __future__ import annotations

import functools
from typing import Any

from shoal.dsl.arguments import WIDEST_ACCESS, ArrayType
from shoal.dsl.intrinsics import assume
from shoal.dsl.language import load
from shoal.dsl.scalars import I32
from shoal.dsl.types import ValueType, leaves
from shoal.runtime.array.arrays import Array

MAX_VECTOR_WIDTH = 8


def max_vector_width(operand: Any) -> int:
    """How many elements fill one wide access of a source, a sink or a tuple of them: a power of two, 1 if strided."""
    run, pending = MAX_VECTOR_WIDTH, [operand]
    for part in pending:
        if type(part) is tuple:
            pending += part
        elif type(part) is Array:
            run = min(run, _run_of(part._array_type))
        elif part._is_aligned_with_sources:
            pending += part._sources
        else:
            return 1
    return run


def run_of_loads(loads: int, widest: int) -> int:
    """A run of several wide loads. Without wide loads, only runs of one are coalesced."""
    return 1 if widest == 1 else min(loads * widest, MAX_VECTOR_WIDTH)


@functools.cache
def _run_of(kind: ArrayType) -> int:
    if kind.layout != "contiguous" or kind.start == "any" or WIDEST_ACCESS % kind.element.size:
        return 1
    return WIDEST_ACCESS // kind.element.size


@functools.cache
def registers_for(element: ValueType) -> int:
    """The 32-bit registers that a value takes."""
    return sum(max(1, scalar.size // 4) for scalar, _ in leaves(element))


@functools.cache
def fitting_threads(threads: int, width: int, value: ValueType, shared_bytes: int) -> int:
    """A group size, halved until shared memory has ample room for a value from each subgroup."""
    while threads > width and (threads // width + 2) * 4 * registers_for(value) > shared_bytes // 2:
        threads //= 2
    return threads


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def load_vector(source: Any, first: int, run: int) -> tuple[Any, ...]:
    """In a kernel: `run` elements from `first`, which the caller knows to be a multiple of `run`."""
    if run == 1:
        return (source[first],)
    return tuple(load(source, assume(first, low=0, multiple_of=run), run))


def striped(first: int, lane: int, width: int, rows: int, run: int) -> tuple[int, ...]:
    """In a kernel: where this lane's runs start, among `rows * width * run` elements from `first` that all exist."""
    # Constants that are added last, and can't overflow, become offsets in the instructions and need no registers.
    own = assume(first + lane * run, low=0, high=I32.highest - (rows - 1) * width * run, multiple_of=run)
    return tuple(own + row * width * run for row in range(rows))


def load_striped(source: Any, first: int, lane: int, width: int, rows: int, run: int) -> tuple[Any, ...]:
    """In a kernel: the runs at those places, as a tuple of tuples."""
    return tuple(load_vector(source, place, run) for place in striped(first, lane, width, rows, run))
