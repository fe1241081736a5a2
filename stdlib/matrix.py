"""Tiles that a whole group works on, inside a kernel: `f16` summed in `f32`, and `i8` in `i32`.

They use tensor cores on a device with the feature "matrix". Every thread of the group makes each call, with the same
arguments. `at` is the row and column of an array at which a tile starts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from shoal.dsl.builtins.tiles import as_tile
from shoal.dsl.intrinsics import assume, assume_aligned, convert, group_threads, is_aligned, static, target, unit_axis
from shoal.dsl.language import barrier
from shoal.dsl.language import store as store_vector
from shoal.dsl.types import u32
from shoal.stdlib.collectives.mma import accumulators, checks, tile_loads
from shoal.stdlib.collectives.mma.layouts import QUAD, Vector
from shoal.stdlib.collectives.mma.tile_loads import ZERO_FILL
from shoal.stdlib.core.hints import DTypeLike, Number, Writable

__all__ = ["accumulator", "fill", "load", "multiply_add", "store"]


class _Tile(Protocol):
    """An accumulator or an operand. A kernel can only pass it around, and ask for its shape."""

    shape: tuple[int, int]


def accumulator(dtype: DTypeLike, shape: tuple[int, int]) -> _Tile:
    """A tile of `f32` or `i32` sums, all zero, in the threads' registers."""
    layout = static(checks.accumulator, target(), group_threads(), dtype, shape)
    tile: _Tile = as_tile(shape, (layout, accumulators.zeroed(layout)))
    return tile


def fill(total: _Tile, value: Number) -> None:
    """Sets every sum of an accumulator."""
    layout, acc = checks.as_accumulator(total, "matrix.fill")
    accumulators.fill(layout, acc, convert(value, layout.atom.accumulator))


def load(x: Any, at: tuple[int, int], shape: tuple[int, int]) -> _Tile:
    """An operand, in shared memory, from a two-dimensional array of `f16` or `i8`. Outside the array it is zero."""
    corner = checks.as_corner(x, at, "matrix.load")
    layout = static(checks.operand, target(), group_threads(), x.dtype, shape, unit_axis(x) == 0)
    source, (line, first) = (x.T, corner[::-1]) if layout.is_column_major else (x, corner)
    smem, width = tile_loads.allocate(layout, "tile"), layout.atom.vector_width
    lines, length = source.shape
    if not (
        -layout.lines < line < lines and -layout.line_vectors * width < first < length and lines > 0 and length > 0
    ):
        zeros = (0,) * layout.atom.vector_words
        tile_loads.write(layout, smem, 0, tuple(zeros for _ in tile_loads.thread_slots(layout)))
    elif is_aligned(source, width) and first % width == 0:
        start, edges = (line, assume(first, multiple_of=width)), (ZERO_FILL, ZERO_FILL)
        tile_loads.write(layout, smem, 0, tile_loads.fetch(layout, assume_aligned(source, width), start, edges, True))
    else:
        tile_loads.copy_unaligned(layout, smem, source, (line, first))
    tile: _Tile = as_tile(shape, (layout, smem))
    return tile


def multiply_add(total: _Tile, a: _Tile, b: _Tile) -> None:
    """Adds the product of two operands to an accumulator."""
    layout, acc = checks.as_accumulator(total, "matrix.multiply_add")
    left, right = checks.as_operand(a), checks.as_operand(b)
    static(checks.check_product, layout, left[0], right[0])
    barrier()
    accumulators.multiply_add(layout, acc, (*left, 0), (*right, 0))
    barrier()  # in a loop, the next loads write the operands again


def store(out: Writable[Any], at: tuple[int, int], total: _Tile, epilogue: Callable[..., Number] | None = None) -> None:
    """Writes the part of an accumulator that is inside a two-dimensional array, or `epilogue(sum, row, column)`."""
    row, column = checks.as_corner(out, at, "matrix.store")
    layout, acc = checks.as_accumulator(total, "matrix.store")

    def result(value: Number, i: int, j: int) -> Number:
        return value if epilogue is None else epilogue(value, i, j)

    def store_whole(i: int, j: int, sums: Vector) -> None:
        if u32(row + i) < u32(out.shape[0]) and u32(column + j) < u32(out.shape[1]):
            results = tuple(result(value, row + i, column + j + k) for k, value in enumerate(sums))
            store_vector(assume_aligned(out, QUAD), (row + i, assume(column + j, multiple_of=len(sums))), results)

    def store_each(i: int, j: int, sums: Vector) -> None:
        for k, value in enumerate(sums):
            if u32(row + i) < u32(out.shape[0]) and u32(column + j + k) < u32(out.shape[1]):
                out[row + i, column + j + k] = result(value, row + i, column + j + k)

    is_whole = is_aligned(out, QUAD) and column % QUAD == 0
    accumulators.visit(layout, acc, lambda i, j, sums: store_whole(i, j, sums) if is_whole else store_each(i, j, sums))
