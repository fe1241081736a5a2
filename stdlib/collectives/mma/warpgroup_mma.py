"""Kernel code: MMA by PTX's `wgmma`. Each warpgroup holds bands of 64 rows, with all of the accumulator's columns.

The tensor cores read both operands from shared memory, in the swizzled panels of `dsl/ir/matrices.py`. A step's
products are still under way when `multiply_add` returns, so its stage may be written only after the next step's call.
"""

from __future__ import annotations

from shoal.dsl.builtins import lanes
from shoal.dsl.builtins.lanes import id as subgroup_id
from shoal.dsl.intrinsics import begin_products, describe_tile, new_tile, on_tile, wait_for_products
from shoal.dsl.ir.matrices import PANEL_VECTORS, WARPGROUP_SUBGROUPS
from shoal.dsl.language import unroll
from shoal.dsl.types import i32
from shoal.stdlib.collectives.mma import ptx_mma
from shoal.stdlib.collectives.mma.layouts import BLOCK, AccumulatorLayout, OperandLayout, SharedTile, Visitor
from shoal.stdlib.collectives.mma.ptx_mma import Fragment, Fragments

_PENDING_STEPS = 1

fill = ptx_mma.fill


def swizzled_index(layout: OperandLayout, own: int, further: int, vector: int) -> int:
    """Where a vector of line `own + further` lies. `further` is a constant, and is added last."""
    panel, place = vector // PANEL_VECTORS, (vector ^ own + further % PANEL_VECTORS) % PANEL_VECTORS
    return (panel * layout.lines + own) * PANEL_VECTORS + place + further * PANEL_VECTORS


def allocate(layout: AccumulatorLayout) -> Fragments:
    return [[new_tile("total", layout.atom.accumulator, BLOCK, layout.shape[1])] for _ in range(layout.blocks[0])]


def operand_tile(role: str, tile: SharedTile, at: tuple[int, int], columns: int) -> Fragment:
    layout, smem, base = tile
    line, first = at[::-1] if layout.is_column_major else at
    vector, pitch = first // layout.atom.vector_width, layout.lines * PANEL_VECTORS
    fragment: Fragment = new_tile(role, layout.atom.operand, BLOCK, columns)
    index = base + vector // PANEL_VECTORS * pitch + line * PANEL_VECTORS + vector % PANEL_VECTORS
    describe_tile(fragment, smem, index, pitch, layout.is_column_major)
    return fragment


def _first_row(layout: AccumulatorLayout, band: int) -> int:
    return (subgroup_id() // WARPGROUP_SUBGROUPS * layout.blocks[0] + band) * layout.atom.shape[0]


def multiply_add(layout: AccumulatorLayout, acc: Fragments, a: SharedTile, b: SharedTile) -> None:
    begin_products()
    for first_k in unroll(0, a[0].shape[1], BLOCK):
        right = operand_tile("right", b, (first_k, 0), layout.shape[1])
        for band in unroll(layout.blocks[0]):
            left = operand_tile("left", a, (_first_row(layout, band), first_k), BLOCK)
            on_tile("tile_multiply", acc[band][0], left, right)
    wait_for_products(_PENDING_STEPS)


def visit(layout: AccumulatorLayout, acc: Fragments, visitor: Visitor) -> None:
    """A lane has two adjacent sums in every eight. Neighbours swap pairs, so that a quad writes whole sectors."""
    wait_for_products(0)
    lane = lanes.lane()
    is_odd, row, column = lane & 1 != 0, subgroup_id() % WARPGROUP_SUBGROUPS * BLOCK + (lane >> 2), 2 * (lane & 2)
    for band in unroll(layout.blocks[0]):
        for half in unroll(2):
            for block in unroll(layout.shape[1] // BLOCK):
                first, total = 8 * block + 2 * half, acc[band][0]
                near, far = [[on_tile("mma_element", total, i32(k + j)) for j in (0, 1)] for k in (first, first + 4)]
                taken = [lanes.shuffle_xor(near[j] if is_odd else far[j], 1) for j in (0, 1)]
                sums = (*taken, *far) if is_odd else (*near, *taken)
                visitor(_first_row(layout, band) + row + 8 * half, column + 8 * (lane & 1) + block * BLOCK, sums)
