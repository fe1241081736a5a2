"""Kernel code: MMA without tensor cores, by outer products. Threads hold 4 x 4 squares, interleaved across the tile."""

from __future__ import annotations

from collections.abc import Sequence

from shoal.dsl.intrinsics import local_index, operation, type_of
from shoal.dsl.language import local, unroll
from shoal.stdlib.collectives.mma import tile_loads
from shoal.stdlib.collectives.mma.layouts import QUAD, AccumulatorLayout, SharedTile, Vector, Visitor
from shoal.stdlib.core.hints import Number, Writable


def fma(a: Number, b: Number, acc: Number) -> Number:
    return operation("native_fma", a, b, acc) if type_of(acc).kind == "f" else a * b + acc


def dot(a: Sequence[Number], b: Sequence[Number], acc: Number) -> Number:
    """`acc` plus the dot product, as a chain of FMAs."""
    return acc if len(a) == 0 else dot(a[1:], b[1:], fma(a[0], b[0], acc))


def allocate(layout: AccumulatorLayout) -> Writable[Number]:
    acc: Writable[Number] = local(layout.atom.accumulator, layout.per_thread)
    return acc


def fill(layout: AccumulatorLayout, acc: Writable[Number], value: Number) -> None:
    for k in unroll(layout.per_thread):
        acc[k] = value


def _thread_position(layout: AccumulatorLayout) -> tuple[int, int, bool]:
    """The thread's row and column in the grid, and whether it holds anything."""
    thread, (rows, columns) = local_index(), layout.grid
    if rows % 4 or columns % 8:
        return thread // columns, thread % columns, thread < rows * columns
    # 32 threads cover 4 x 8, in pairs that share a row or a column: shared memory serves such a pair as one.
    patch, patches = thread // 32, columns // 8
    row = patch // patches * 4 + (thread >> 3 & 2) + (thread >> 1 & 1)
    return row, patch % patches * 8 + (thread >> 1 & 6) + (thread & 1), thread < rows * columns


def _load_fragment(tile: SharedTile, is_a: bool, own: int, threads: int, blocks: int, quad: int) -> Sequence[Vector]:
    """The thread's part of a column of A or a row of B, for each of four consecutive values of K."""
    layout, smem, base = tile
    is_k_major, pitch = layout.is_column_major != is_a, layout.pitch
    stride = layout.lines // QUAD * pitch
    first, apart = (base + own * pitch + quad, threads * pitch) if is_k_major else (base + own + quad * pitch, threads)
    squares = [
        [tile_loads.read(layout, smem, first + (b * apart + k * stride)) for k in range(QUAD)] for b in range(blocks)
    ]
    return tuple(
        tuple(square[i][k] if is_k_major else square[k][i] for square in squares for i in range(QUAD))
        for k in range(QUAD)
    )


def _add_outer_products(sums: Vector, a: Sequence[Vector], b: Sequence[Vector]) -> Vector:
    if len(a) == 0:
        return sums
    width = len(b[0])
    added = tuple(fma(a[0][k // width], b[0][k % width], sums[k]) for k in range(len(sums)))
    return _add_outer_products(added, a[1:], b[1:])


def multiply_add(layout: AccumulatorLayout, acc: Writable[Number], a: SharedTile, b: SharedTile) -> None:
    row, column, is_active = _thread_position(layout)
    quads = a[0].shape[1] // QUAD
    if is_active:
        for quad in unroll(quads) if layout.atom.unrolls else range(quads):
            a_fragment = _load_fragment(a, True, row, layout.grid[0], layout.blocks[0], quad)
            b_fragment = _load_fragment(b, False, column, layout.grid[1], layout.blocks[1], quad)
            sums = tuple(acc[k] for k in range(layout.per_thread))
            for k, value in enumerate(_add_outer_products(sums, a_fragment, b_fragment)):
                acc[k] = value


def visit(layout: AccumulatorLayout, acc: Writable[Number], visitor: Visitor) -> None:
    row, column, is_active = _thread_position(layout)
    if is_active:
        for i in unroll(layout.blocks[0] * QUAD):
            for j in unroll(layout.blocks[1]):
                sums = tuple(acc[(i * layout.blocks[1] + j) * QUAD + k] for k in range(QUAD))
                down = i // QUAD * layout.grid[0] * QUAD + i % QUAD
                visitor(row * QUAD + down, column * QUAD + j * layout.grid[1] * QUAD, sums)
