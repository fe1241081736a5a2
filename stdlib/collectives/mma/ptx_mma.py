"""Kernel code: a group's sums on PTX's `mma.sync`. Each subgroup holds a rectangle of 16 x 16 blocks.

An operand's block is 16 rows or columns by 32 bytes of the summed axis, in four registers: one for each half of either.
The halves of 16 rows or columns are the first and last eight for `f16`. For `i8` they are the even and the odd ones,
because `ldmatrix` transposes only pairs of bytes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.builtins.tiles import load_fragments, new_tile, on_tile
from shoal.dsl.language import byte_permute, unroll
from shoal.dsl.types import i32
from shoal.stdlib.collectives.mma.layouts import BLOCK, Panel, Total

_HALF = BLOCK // 2
_EVEN_BYTES, _ODD_BYTES = 0x6420, 0x7531


def subgroup_place(total: Total) -> tuple[int, int, bool]:
    """The subgroup's first row and column, and whether it holds anything."""
    (rows, columns), own = total.teams, lanes.id()
    return own // columns * (total.shape[0] // rows), own % columns * (total.shape[1] // columns), own < rows * columns


def allocate(total: Total) -> Any:
    down, across = total.blocks
    return [[new_tile("total", total.engine.sums, BLOCK, _HALF) for _ in range(2 * across)] for _ in range(down)]


def _block(panel: Panel, cells: Any, base: int, is_deep: bool, first: int, block: int, step: int, is_left: bool) -> Any:
    """A block's registers, by half of its rows or columns and then by half of the summed axis."""
    lane, pitch = lanes.lane(), panel.pitch
    row, low, high = lane & 7, lane >> 3 & 1, lane >> 4
    # `mma` wants consecutive registers, which for A go through the rows first and for B through the summed axis.
    half, depth = (low, high) if is_left else (high, low)
    is_bytes = panel.engine.operand.itemsize == 1
    if is_deep:
        own = (first + (2 * row + half if is_bytes else row + _HALF * half)) * pitch + depth
        found = load_fragments(cells, base + own + (block * BLOCK * pitch + 2 * step), False)
    elif not is_bytes:
        own = (row + _HALF * depth) * pitch + first // _HALF + half
        found = load_fragments(cells, base + own + (step * BLOCK * pitch + 2 * block), True)
    else:
        own = (high * BLOCK + (row >> 1) * 4 + low * 2 + (row & 1)) * pitch + first // BLOCK
        pairs = load_fragments(cells, base + own + (step * 2 * BLOCK * pitch + block), True)
        return [[byte_permute(pairs[k], pairs[k + 1], picks) for k in (0, 2)] for picks in (_EVEN_BYTES, _ODD_BYTES)]
    return (found[::2], found[1::2]) if is_left else (found[:2], found[2:])


def multiply_add(total: Total, tiles: Any, left: tuple[Panel, Any, int], right: tuple[Panel, Any, int]) -> None:
    row, column, is_active = subgroup_place(total)
    down, across = total.blocks
    if is_active:
        for step in unroll(left[0].shape[1] // total.engine.shape[2]):
            rights = [_block(*right, right[0].is_transposed, column, j, step, False) for j in range(across)]
            for i in unroll(down):
                upper, lower = _block(*left, not left[0].is_transposed, row, i, step, True)
                for j in unroll(2 * across):
                    on_tile("mma", tiles[i][j], upper[0], lower[0], upper[1], lower[1], *rights[j // 2][j % 2])


def visit(total: Total, tiles: Any, take: Callable[[int, int, tuple[Any, ...]], None]) -> None:
    row, column, is_active = subgroup_place(total)
    group, member = lanes.lane() >> 2, lanes.lane() & 3
    if is_active:
        for i in unroll(total.blocks[0]):
            for half in unroll(2):
                pairs = [[on_tile("mma_element", tile, i32(2 * half + k)) for k in (0, 1)] for tile in tiles[i]]
                if total.engine.operand.itemsize == 1:
                    for j in unroll(total.blocks[1]):
                        even, odd = pairs[2 * j : 2 * j + 2]
                        values = even[0], odd[0], even[1], odd[1]
                        take(row + 2 * group + (i * BLOCK + half), column + 4 * member + j * BLOCK, values)
                else:
                    for j, pair in enumerate(pairs):
                        take(row + group + (i * BLOCK + half * _HALF), column + 2 * member + j * _HALF, tuple(pair))
