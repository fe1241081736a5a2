"""Kernel code for tiles in registers: packing, changes of layout, broadcasting and reductions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from shoal.dsl.intrinsics import (
    group_threads,
    local_index,
    operation,
    read_vector,
    scratch,
    static,
    target,
    type_of,
    uniform_load,
    write_vector,
)
from shoal.dsl.language import barrier, bitcast, shared
from shoal.dsl.types import f16, f32, u8, u16, u32
from shoal.stdlib.collectives.all_reduce import butterfly_all_reduce
from shoal.stdlib.collectives.matrix_tiles import layouts
from shoal.stdlib.collectives.matrix_tiles.layouts import Axis, TileType
from shoal.stdlib.collectives.mma.layouts import Vector
from shoal.stdlib.collectives.mma.tile_loads import packed_words
from shoal.stdlib.core.element_ops import tree_reduce
from shoal.stdlib.core.hints import BinaryOp, Number, ScalarType

Held: TypeAlias = tuple[TileType, Vector]  # a tile's type, and this thread's registers


def _lane_and_part(axis: Axis) -> tuple[int, int]:
    return local_index() // axis.lane_stride % axis.lanes, local_index() // axis.part_stride % axis.parts


def part_start(axis: Axis) -> int:
    return _lane_and_part(axis)[1] * (axis.size // axis.parts)


def origin(axis: Axis) -> int:
    """The thread's first position."""
    return part_start(axis) + _lane_and_part(axis)[0] * axis.run


def offset(axis: Axis, k: int) -> int:
    """How far the thread's `k`th position is from its first. Added last, it becomes a constant in the instruction."""
    return k // axis.run * (axis.run * axis.lanes) + k % axis.run


def offsets(axis: Axis, step: int = 1) -> tuple[int, ...]:
    """Host code: the `offset` of every `step`th element that a thread holds."""
    return tuple(offset(axis, k) for k in range(0, axis.per_thread, step))


def is_owner(of: TileType) -> bool:
    """Whether this thread is the first of those that hold the same elements."""
    if of.lines.lanes * of.lines.parts * of.along.lanes * of.along.parts == group_threads():
        return True
    line_lane, line_part = _lane_and_part(of.lines)
    lane, part = _lane_and_part(of.along)
    first = line_lane * of.lines.lane_stride + line_part * of.lines.part_stride
    return local_index() == first + lane * of.along.lane_stride + part * of.along.part_stride


def unpacked(of: TileType, registers: Vector) -> Vector:
    """The elements in some or all of a tile's registers."""
    if of.packing == 1:
        return registers
    field, bits, dtype = u16 if of.packing == 2 else u8, 32 // of.packing, of.dtype
    return tuple(bitcast(field(u32(word) >> shift), dtype) for word in registers for shift in range(0, 32, bits))


def held(like: TileType, values: Vector) -> Held:
    """The tile with this thread's elements, which decide its `dtype`."""
    of = static(layouts.with_dtype, like, type_of(values[0]))
    return of, values if of.packing == 1 else packed_words(values)


def converted(tile: Held, dtype: ScalarType) -> Held:
    of, registers = tile
    if dtype == of.dtype:
        return tile
    to = static(layouts.with_dtype, of, dtype)
    if of.dtype == f32 and to.packing == 2 and target().has("ptx_80"):
        name = "pack_f16" if dtype == f16 else "pack_bf16"
        return to, tuple(operation(name, registers[k], registers[k + 1]) for k in range(0, len(registers), 2))
    return held(of, tuple(dtype(value) for value in unpacked(of, registers)))


def _flat_indices(of: TileType, pitch: int) -> Sequence[int]:
    line_step, step = (1, pitch) if of.is_transposed else (pitch, 1)
    first, along = origin(of.lines) * line_step + origin(of.along) * step, static(offsets, of.along)
    return [first + (i * line_step + j * step) for i in static(offsets, of.lines) for j in along]


def redistributed(tile: Held, to: TileType) -> Held:
    """The tile in another layout. It passes through shared memory, in as many rounds as there is room for."""
    of, registers = tile
    if of == to:
        return tile
    word, pitch, room = static(layouts.exchange, target(), of)
    buffer, size = scratch("exchange", word, room, 1), of.shape[0] * pitch
    given, wanted = zip(_flat_indices(of, pitch), unpacked(of, registers)), _flat_indices(to, pitch)  # noqa: B905
    found = (word(0),) * len(wanted)
    for first in (0,) if size == room else range(0, size, room):
        barrier()
        if is_owner(of):
            for index, value in given:
                if size == room or u32(index - first) < room:
                    write_vector(buffer, index - first, (word(value),))
        barrier()
        found = tuple(
            read_vector(buffer, index - first)[0] if size == room or u32(index - first) < room else found[k]
            for k, index in enumerate(wanted)
        )
    return held(to, tuple(of.dtype(value) for value in found))


def standardized(tile: Held) -> Held:
    return redistributed(tile, static(layouts.standard, target(), group_threads(), tile[0].dtype, tile[0].shape))


def broadcast(tile: Held, whole: TileType) -> Vector:
    """The tile's element for each one that this thread holds of `whole`."""
    of, registers = redistributed(tile, static(layouts.restricted, whole, tile[0]))
    values, lines, length = unpacked(of, registers), whole.lines.per_thread, whole.along.per_thread
    if of.along.size == 1 and length > 1:
        values = tuple(value for value in values for _ in range(length))
    return values * lines if of.lines.size == 1 else values


def _folded(tile: Held, op: BinaryOp[Number], is_along: bool) -> Vector:
    """Reduces within the thread."""
    values, length = unpacked(*tile), tile[0].along.per_thread
    if is_along:
        return tuple(tree_reduce(op, values[first : first + length]) for first in range(0, len(values), length))
    return tuple(tree_reduce(op, values[first::length]) for first in range(length))


def reduced(tile: Held, op: BinaryOp[Number], axis: int) -> Held:
    """Reduces within each thread, then by shuffles, and if that leaves several results, through shared memory."""
    is_along = (axis == 1) != tile[0].is_transposed
    (stride, width), partial, gathered, result = static(layouts.reduction, target(), group_threads(), tile[0], is_along)
    totals = tuple(butterfly_all_reduce(total, op, stride, width) for total in _folded(tile, op, is_along))
    if partial.shape == result.shape:
        return held(result, totals)
    return held(result, _folded(redistributed(held(partial, totals), gathered), op, is_along))


def as_number(tile: Held) -> Number:
    """A tile's only element, which the compiler then knows to be uniform, so that it can decide about barriers."""
    value = unpacked(*tile)[0]
    cell = shared(type_of(value), 1)
    barrier()  # in a loop, the last number may still be being read
    if local_index() == 0:
        cell[0] = value
    barrier()
    number: Number = uniform_load(cell, 0)
    return number
