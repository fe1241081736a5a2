"""Kernel code: MMA by PTX's `mma.sync` and `ldmatrix`. Each subgroup holds a rectangle of 16 x 16 blocks.

An operand's block is 16 rows or columns by 32 bytes of K, in four registers: one for each half of either. The halves
of 16 rows or columns are the first and last eight for `f16`. For `i8` they are the even and the odd ones, because
`ldmatrix` transposes only pairs of bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NewType, TypeAlias

from shoal.dsl.builtins import lanes
from shoal.dsl.builtins.lanes import id as subgroup_id
from shoal.dsl.intrinsics import load_fragments, new_tile, on_tile
from shoal.dsl.language import byte_permute, unroll
from shoal.dsl.types import bf16, i32
from shoal.stdlib.collectives.mma.layouts import BLOCK, AccumulatorLayout, SharedTile, Visitor
from shoal.stdlib.core.hints import Number, ScalarType

Fragment = NewType("Fragment", object)  # a tensor core's matrix, spread over a subgroup's registers
Fragments: TypeAlias = list[list[Fragment]]

_HALF = BLOCK // 2
_EVEN_BYTES, _ODD_BYTES = 0x6420, 0x7531


def subgroup_corner(layout: AccumulatorLayout) -> tuple[int, int, bool]:
    """The subgroup's first row and column in the accumulator, and whether it holds anything."""
    (rows, columns), (height, width), own = layout.grid, layout.shape, subgroup_id()
    return own // columns * (height // rows), own % columns * (width // columns), own < rows * columns


def instruction(operand: ScalarType) -> str:
    return "mma_bf16" if operand == bf16 else "mma"


def allocate(layout: AccumulatorLayout) -> Fragments:
    down, across = layout.blocks
    return [[new_tile("total", layout.atom.accumulator, BLOCK, _HALF) for _ in range(2 * across)] for _ in range(down)]


def fill(layout: AccumulatorLayout, acc: Fragments, value: Number) -> None:
    for fragments in acc:
        for fragment in fragments:
            on_tile("tile_fill", fragment, value)


def load_block(tile: SharedTile, is_a: bool, first: int, block: int, step: int) -> Sequence[Sequence[int]]:
    """A block's registers, by half of its rows or columns and then by half of K.

    `block` and `step` are constants. Added last, they become offsets in the instruction, so all blocks share the one
    register that holds `own`.
    """
    layout, smem, base = tile
    lane, pitch = lanes.lane(), layout.pitch
    row, low, high = lane & 7, lane >> 3 & 1, lane >> 4
    # `mma` wants consecutive registers, which for A go through the rows first and for B through K.
    half, k_half = (low, high) if is_a else (high, low)
    is_k_major, is_bytes = layout.is_column_major != is_a, layout.atom.operand.itemsize == 1
    if is_k_major:
        own = (first + (2 * row + half if is_bytes else row + _HALF * half)) * pitch + k_half
        words = load_fragments(smem, base + own + (block * BLOCK * pitch + 2 * step), False)
    elif not is_bytes:
        own = (row + _HALF * k_half) * pitch + first // _HALF + half
        words = load_fragments(smem, base + own + (step * BLOCK * pitch + 2 * block), True)
    else:
        own = (high * BLOCK + (row >> 1) * 4 + low * 2 + (row & 1)) * pitch + first // BLOCK
        pairs = load_fragments(smem, base + own + (step * 2 * BLOCK * pitch + block), True)
        return [[byte_permute(pairs[k], pairs[k + 1], picks) for k in (0, 2)] for picks in (_EVEN_BYTES, _ODD_BYTES)]
    return (words[::2], words[1::2]) if is_a else (words[:2], words[2:])


def multiply_add(layout: AccumulatorLayout, acc: Fragments, a: SharedTile, b: SharedTile) -> None:
    row, column, is_active = subgroup_corner(layout)
    down, across = layout.blocks
    if is_active:
        for step in unroll(a[0].shape[1] // layout.atom.shape[2]):
            b_blocks = [load_block(b, False, column, j, step) for j in range(across)]
            for i in unroll(down):
                upper, lower = load_block(a, True, row, i, step)
                a_words = upper[0], lower[0], upper[1], lower[1]
                for j in unroll(2 * across):
                    on_tile(instruction(a[0].element), acc[i][j], *a_words, *b_blocks[j // 2][j % 2])


def visit(layout: AccumulatorLayout, acc: Fragments, visitor: Visitor) -> None:
    """In an accumulator fragment, each quad of lanes holds a row of either half, two columns to a lane."""
    row, column, is_active = subgroup_corner(layout)
    quad, member = lanes.lane() >> 2, lanes.lane() & 3
    if is_active:
        for i in unroll(layout.blocks[0]):
            for half in unroll(2):
                pairs = [[on_tile("mma_element", fragment, i32(2 * half + k)) for k in (0, 1)] for fragment in acc[i]]
                if layout.atom.operand.itemsize == 1:
                    for j in unroll(layout.blocks[1]):
                        even, odd = pairs[2 * j : 2 * j + 2]
                        sums = even[0], odd[0], even[1], odd[1]
                        visitor(row + 2 * quad + (i * BLOCK + half), column + 4 * member + j * BLOCK, sums)
                else:
                    for j, pair in enumerate(pairs):
                        visitor(row + quad + (i * BLOCK + half * _HALF), column + 2 * member + j * _HALF, tuple(pair))
