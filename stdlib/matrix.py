"""Tiles that a whole group works on, inside a kernel: `f16` summed in `f32`, and `i8` in `i32`.

They use tensor cores on a device with the feature "matrix". Every thread of the group makes each call, with the same
arguments. `at` is the row and column of an array at which a tile starts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal.dsl.builtins.tiles import as_tile, assume_aligned, is_aligned, unit_axis
from shoal.dsl.intrinsics import assume, convert, group_threads, static, target
from shoal.dsl.language import barrier
from shoal.dsl.language import store as store_run
from shoal.dsl.types import u32
from shoal.stdlib.collectives.mma import accumulators, checks, tile_loads
from shoal.stdlib.collectives.mma.layouts import QUAD

__all__ = ["accumulator", "fill", "load", "multiply_add", "store"]


def accumulator(dtype: Any, shape: tuple[int, int]) -> Any:
    """A tile of `f32` or `i32` sums, all zero, in the threads' registers."""
    total = static(checks.accumulator, target(), group_threads(), dtype, shape)
    return as_tile(shape, (total, accumulators.zeroed(total)))


def fill(total: Any, value: Any) -> None:
    """Sets every sum of an accumulator."""
    form, sums = checks.as_accumulator(total, "matrix.fill")
    accumulators.fill(form, sums, convert(value, form.engine.sums))


def load(x: Any, at: tuple[int, int], shape: tuple[int, int]) -> Any:
    """An operand, in shared memory, from a two-dimensional array of `f16` or `i8`. Outside the array it is zero."""
    corner = checks.as_corner(x, at, "matrix.load")
    panel = static(checks.operand, target(), group_threads(), x.dtype, shape, unit_axis(x) == 0)
    source, (line, first) = (x.T, corner[::-1]) if panel.is_transposed else (x, corner)
    cells, run = tile_loads.allocate(panel, "tile"), panel.engine.run
    lines, length = source.shape
    if not (-panel.lines < line < lines and -panel.across * run < first < length and lines > 0 and length > 0):
        blank = (0,) * panel.engine.words
        tile_loads.write_all(panel, cells, 0, tuple(blank for _ in tile_loads.shares(panel)))
    elif is_aligned(source, run) and first % run == 0:
        place, edges = (line, assume(first, multiple_of=run)), (tile_loads.ZERO, tile_loads.ZERO)
        tile_loads.write_all(
            panel, cells, 0, tile_loads.fetch_all(panel, assume_aligned(source, run), place, edges, True)
        )
    else:
        tile_loads.gather_all(panel, cells, source, (line, first))
    return as_tile(shape, (panel, cells))


def multiply_add(total: Any, a: Any, b: Any) -> None:
    """Adds the product of two operands to an accumulator."""
    form, sums = checks.as_accumulator(total, "matrix.multiply_add")
    left, right = checks.as_operand(a), checks.as_operand(b)
    static(checks.check_product, form, left[0], right[0])
    barrier()
    accumulators.multiply_add(form, sums, (*left, 0), (*right, 0))
    barrier()  # in a loop, the next loads write the operands again


def store(out: Any, at: tuple[int, int], total: Any, epilogue: Callable[..., Any] | None = None) -> None:
    """Writes the part of an accumulator that is inside a two-dimensional array, or `epilogue(sum, row, column)`."""
    row, column = checks.as_corner(out, at, "matrix.store")
    form, sums = checks.as_accumulator(total, "matrix.store")

    def result(value: Any, i: int, j: int) -> Any:
        return value if epilogue is None else epilogue(value, i, j)

    def take_run(i: int, j: int, values: tuple[Any, ...]) -> None:
        if u32(row + i) < u32(out.shape[0]) and u32(column + j) < u32(out.shape[1]):
            results = tuple(result(value, row + i, column + j + k) for k, value in enumerate(values))
            store_run(assume_aligned(out, QUAD), (row + i, assume(column + j, multiple_of=len(values))), results)

    def take_each(i: int, j: int, values: tuple[Any, ...]) -> None:
        for k, value in enumerate(values):
            if u32(row + i) < u32(out.shape[0]) and u32(column + j + k) < u32(out.shape[1]):
                out[row + i, column + j + k] = result(value, row + i, column + j + k)

    is_wide = is_aligned(out, QUAD) and column % QUAD == 0
    accumulators.visit(form, sums, lambda i, j, values: take_run(i, j, values) if is_wide else take_each(i, j, values))
