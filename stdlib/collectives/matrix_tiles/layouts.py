"""Which thread holds which element of a tile. Host code, whose results kernels read at compile time."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import Literal

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.ir.matrices import SUM_TYPES
from shoal.dsl.scalars import F16, F32, I8, I32, Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import public_type, value_type
from shoal.stdlib.collectives.mma.layouts import BLOCK, QUAD, MmaAtom, atom_for
from shoal.stdlib.core.hints import DTypeLike, ScalarType

_MAX_EXCHANGE_BYTES = 8 << 10


@dataclass(frozen=True)
class Axis:
    """How the positions along one axis are dealt to threads.

    Each of the `parts` is a stretch of the axis, in which `lanes` threads take turns to take `run` adjacent positions.
    A thread's lane and part are digits of its index, with these strides. Threads whose digits agree hold copies.
    """

    size: int
    run: int = 1
    lanes: int = 1  # a power of two
    lane_stride: int = 1
    parts: int = 1
    part_stride: int = 1

    @property
    def per_thread(self) -> int:
        return self.size // (self.lanes * self.parts)


BROADCAST = Axis(1)


@dataclass(frozen=True)
class TileType:
    """A thread holds its elements line by line. The lines are rows, or if it `is_transposed`, columns."""

    dtype: ScalarType
    lines: Axis
    along: Axis
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return (self.along.size, self.lines.size) if self.is_transposed else (self.lines.size, self.along.size)

    @property
    def per_thread(self) -> int:
        return self.lines.per_thread * self.along.per_thread

    @property
    def packing(self) -> int:
        """The elements in a register. The narrow types that tensor cores take are packed into `u32`s."""
        element = scalar_type(self.dtype)
        return 4 // element.size if element in SUM_TYPES and self.along.run * element.size >= 4 else 1


def scalar_type(dtype: DTypeLike | ScalarType) -> Scalar:
    element = value_type(dtype)
    assert isinstance(element, Scalar)
    return element


def with_dtype(of: TileType, dtype: ScalarType) -> TileType:
    return replace(of, dtype=dtype)


def transposed(of: TileType) -> TileType:
    return replace(of, is_transposed=not of.is_transposed)


def mma_kind(target: Target, threads: int) -> Literal["ptx", "cooperative", "simt"]:
    if not target.tile_shapes or threads % target.subgroup_size:
        return "simt"
    return "ptx" if target.has("ptx_80") else "cooperative"


def _floor_power_of_two(n: int) -> int:
    return 1 << n.bit_length() - 1


def _largest_divisor(n: int, limit: int) -> int:
    return max(divisor for divisor in range(1, limit + 1) if n % divisor == 0)


@functools.cache
def standard(target: Target, threads: int, dtype: ScalarType, shape: tuple[int, int]) -> TileType:
    """The layout of a product's result. It deals rows by their number alone, so that tiles of one height line up."""
    rows, columns = (max(size, BLOCK) for size in shape)
    if (kind := mma_kind(target, threads)) == "simt":  # a squarish grid of threads, each with squares of 4 x 4
        usable = _floor_power_of_two(threads)
        down = math.gcd(rows // QUAD, usable // _floor_power_of_two(math.isqrt(usable)))
        across = usable // down
        lines, along = Axis(rows, QUAD, down, across), Axis(columns, QUAD, math.gcd(across, columns // QUAD))
    else:  # subgroups take whole rows if there are enough, so that a row's reduction is a few shuffles
        width = target.subgroup_size
        down = _largest_divisor(rows // BLOCK, threads // width)
        across = _largest_divisor(columns // BLOCK, threads // width // down)
        if kind == "ptx":  # as `mma.sync` holds both its sums and its left operand
            lines, along = Axis(rows, 1, 8, 4), Axis(columns, 2, 4)
        else:  # whole vectors of `f16`, in which cooperative matrices pass through shared memory
            lines, along = Axis(rows, 1, width // 2), Axis(columns, BLOCK // 2, 2, width // 2)
        lines = replace(lines, parts=down, part_stride=width)
        along = replace(along, parts=across, part_stride=width * down)
    return TileType(dtype, BROADCAST if shape[0] == 1 else lines, BROADCAST if shape[1] == 1 else along)


@functools.cache
def coalesced(threads: int, dtype: ScalarType, shape: tuple[int, int], is_transposed: bool) -> TileType:
    """The layout in which neighbouring threads have neighbouring vectors of a line, for loads."""
    element, usable = scalar_type(dtype), _floor_power_of_two(threads)
    lines, length = shape[::-1] if is_transposed else shape
    run = WIDEST_ACCESS // element.size if element in SUM_TYPES else QUAD
    across = math.gcd(usable, length // run)
    down = math.gcd(usable // across, lines)
    return TileType(dtype, Axis(lines, 1, down, across), Axis(length, run, across), is_transposed)


def sum_atom(target: Target, threads: int, dtype: ScalarType) -> MmaAtom:
    """What holds sums of `f32` or `i32`."""
    return atom_for(target, F16 if scalar_type(dtype) is F32 else I8, threads)


def sums(target: Target, threads: int, dtype: ScalarType, shape: tuple[int, int]) -> TileType:
    """The layout of an accumulator. It is the standard one, except that `ptx_mma` interleaves products of bytes."""
    of = standard(target, threads, dtype, shape)
    if scalar_type(dtype) is I32 and mma_kind(target, threads) == "ptx":
        return replace(of, lines=replace(of.lines, run=2), along=replace(of.along, run=4))
    return of


def restricted(whole: TileType, part: TileType) -> TileType:
    """The layout in which `part` broadcasts against `whole` within each thread."""
    lines, length = part.shape[::-1] if whole.is_transposed else part.shape
    axes = BROADCAST if lines == 1 else whole.lines, BROADCAST if length == 1 else whole.along
    return TileType(part.dtype, *axes, whole.is_transposed)


def common(target: Target, threads: int, shape: tuple[int, int], types: tuple[TileType, ...]) -> TileType:
    """The layout for elementwise work: one that the operands have already, or else the standard one."""
    for whole in types:
        if whole.shape == shape and all(restricted(whole, part) == part for part in types):
            return whole
    return standard(target, threads, types[0].dtype, shape)


def reduction(
    target: Target, threads: int, of: TileType, is_along: bool
) -> tuple[tuple[int, int], TileType, TileType, TileType]:
    """The steps of a reduction along the lines, or across them, once each thread has reduced its own elements.

    They are the stride and width of the shuffles, the layout of the partial results that remain, the layout in which
    each thread has all of those for its lines, and that of the result.
    """
    axis, width = of.along if is_along else of.lines, 1 if threads % target.subgroup_size else target.subgroup_size
    is_shuffled = axis.lanes * axis.lane_stride <= width
    lanes = 1 if is_shuffled else axis.lanes
    count = lanes * axis.parts
    steps = replace(axis, size=count, run=1, lanes=lanes), Axis(count, count), BROADCAST
    partial, gathered, result = (replace(of, along=step) if is_along else replace(of, lines=step) for step in steps)
    return (axis.lane_stride, axis.lane_stride * axis.lanes if is_shuffled else 1), partial, gathered, result


def exchange_bytes(target: Target) -> int:
    return min(_MAX_EXCHANGE_BYTES, target.limits.max_shared_bytes // 8)


def exchange(target: Target, of: TileType) -> tuple[ScalarType, int, int]:
    """How a tile passes through shared memory: the type of a word, the pitch of a row, and the words at a time."""
    element, (rows, columns) = scalar_type(of.dtype), of.shape
    word, pitch = element if element.size >= 4 else F32 if element.is_float else I32, columns | 1
    return public_type(word), pitch, min(rows * pitch, exchange_bytes(target) // word.size)
