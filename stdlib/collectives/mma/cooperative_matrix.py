"""Kernel code: a group's sums in cooperative matrices, whose layout only the driver knows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.builtins.tiles import move_tile, new_tile, on_tile, read_vector, shared_vectors
from shoal.dsl.language import bitcast, unroll
from shoal.dsl.types import u32
from shoal.stdlib.collectives.mma.layouts import QUAD, Panel, Total
from shoal.stdlib.collectives.mma.ptx_mma import subgroup_place


def allocate(total: Total) -> Any:
    (down, across), (m, n, _) = total.blocks, total.engine.shape
    return [[new_tile("total", total.engine.sums, m, n) for _ in range(across)] for _ in range(down)]


def _operand(role: str, panel: Panel, cells: Any, base: int, at: tuple[int, int], shape: tuple[int, int]) -> Any:
    tile = new_tile(role, panel.engine.operand, *shape)
    line, first = at[::-1] if panel.is_transposed else at
    move_tile(
        "load", tile, cells, base + line * panel.pitch + first // panel.engine.run, panel.pitch, panel.is_transposed
    )
    return tile


def multiply_add(total: Total, tiles: Any, left: tuple[Panel, Any, int], right: tuple[Panel, Any, int]) -> None:
    row, column, is_active = subgroup_place(total)
    (down, across), (m, n, k) = total.blocks, total.engine.shape
    if is_active:
        for depth in unroll(0, left[0].shape[1], k):
            rights = [_operand("right", *right, (depth, column + j * n), (k, n)) for j in range(across)]
            for i in unroll(down):
                factor = _operand("left", *left, (row + i * m, depth), (m, k))
                for j in unroll(across):
                    on_tile("tile_multiply", tiles[i][j], factor, rights[j])


def visit(total: Total, tiles: Any, take: Callable[[int, int, tuple[Any, ...]], None]) -> None:
    """One tile at a time goes through shared memory, where its layout is known."""
    row, column, is_active = subgroup_place(total)
    m, n, _ = total.engine.shape
    across, size = n // QUAD, m * n // QUAD
    passage = shared_vectors("passage", u32, total.teams[0] * total.teams[1] * size, QUAD)
    base, lane = lanes.id() * size, lanes.lane()
    if is_active:
        for i in unroll(total.blocks[0]):
            for j in unroll(total.blocks[1]):
                lanes.barrier()
                move_tile("store", tiles[i][j], passage, base, across, False)
                lanes.barrier()
                for first in unroll(0, size, total.engine.width):
                    values = tuple(
                        bitcast(word, total.engine.sums) for word in read_vector(passage, base + lane + first)
                    )
                    take(
                        row + lane // across + (i * m + first // across), column + lane % across * QUAD + j * n, values
                    )
