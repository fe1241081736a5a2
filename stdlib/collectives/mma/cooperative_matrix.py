"""Kernel code: MMA by cooperative matrices (`VK_KHR_cooperative_matrix`), whose layout only the driver knows."""

from __future__ import annotations

from shoal.dsl.builtins import lanes
from shoal.dsl.builtins.lanes import id as subgroup_id
from shoal.dsl.intrinsics import move_tile, new_tile, on_tile, read_vector, shared_vectors
from shoal.dsl.language import bitcast, unroll
from shoal.dsl.types import u32
from shoal.stdlib.collectives.mma import ptx_mma
from shoal.stdlib.collectives.mma.layouts import QUAD, AccumulatorLayout, SharedTile, Visitor
from shoal.stdlib.collectives.mma.ptx_mma import Fragment, Fragments, subgroup_corner

fill = ptx_mma.fill


def allocate(layout: AccumulatorLayout) -> Fragments:
    (down, across), (m, n, _) = layout.blocks, layout.atom.shape
    return [[new_tile("total", layout.atom.accumulator, m, n) for _ in range(across)] for _ in range(down)]


def load_fragment(role: str, tile: SharedTile, at: tuple[int, int], shape: tuple[int, int]) -> Fragment:
    layout, smem, base = tile
    fragment: Fragment = new_tile(role, layout.atom.operand, *shape)
    line, first = at[::-1] if layout.is_column_major else at
    index = base + line * layout.pitch + first // layout.atom.vector_width
    move_tile("load", fragment, smem, index, layout.pitch, layout.is_column_major)
    return fragment


def multiply_add(layout: AccumulatorLayout, acc: Fragments, a: SharedTile, b: SharedTile) -> None:
    row, column, is_active = subgroup_corner(layout)
    (down, across), (m, n, k) = layout.blocks, layout.atom.shape
    if is_active:
        for first_k in unroll(0, a[0].shape[1], k):
            b_fragments = [load_fragment("right", b, (first_k, column + j * n), (k, n)) for j in range(across)]
            for i in unroll(down):
                a_fragment = load_fragment("left", a, (row + i * m, first_k), (m, k))
                for j in unroll(across):
                    on_tile("tile_multiply", acc[i][j], a_fragment, b_fragments[j])


def visit(layout: AccumulatorLayout, acc: Fragments, visitor: Visitor) -> None:
    """One fragment at a time is staged in shared memory, where its layout is known."""
    row, column, is_active = subgroup_corner(layout)
    atom, (m, n, _) = layout.atom, layout.atom.shape
    across, size = n // QUAD, m * n // QUAD
    staging = shared_vectors("staging", u32, layout.grid[0] * layout.grid[1] * size, QUAD)
    base, lane = subgroup_id() * size, lanes.lane()
    if is_active:
        for i in unroll(layout.blocks[0]):
            for j in unroll(layout.blocks[1]):
                lanes.barrier()
                move_tile("store", acc[i][j], staging, base, across, False)
                lanes.barrier()
                for first in unroll(0, size, atom.threads):
                    sums = tuple(bitcast(word, atom.accumulator) for word in read_vector(staging, base + lane + first))
                    own_row = row + lane // across + (i * m + first // across)
                    visitor(own_row, column + lane % across * QUAD + j * n, sums)
