"""Kernel code: a group's sums on plain threads. Each holds squares of 4 x 4, which take turns across the tile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal.dsl.intrinsics import local_index, operation, type_of
from shoal.dsl.language import local, unroll
from shoal.stdlib.collectives.mma import tile_loads
from shoal.stdlib.collectives.mma.layouts import QUAD, Panel, Total


def add_product(a: Any, b: Any, total: Any) -> Any:
    return operation("native_fma", a, b, total) if type_of(total).kind == "f" else a * b + total


def dot(a: Any, b: Any, total: Any) -> Any:
    return total if len(a) == 0 else dot(a[1:], b[1:], add_product(a[0], b[0], total))


def allocate(total: Total) -> Any:
    return local(total.engine.sums, total.each)


def fill(total: Total, sums: Any, value: Any) -> None:
    for k in unroll(total.each):
        sums[k] = value


def _place(total: Total) -> tuple[int, int, bool]:
    """The thread's row and column among the teams, and whether it holds anything."""
    thread, (rows, columns) = local_index(), total.teams
    if rows % 4 or columns % 8:
        return thread // columns, thread % columns, thread < rows * columns
    # 32 threads cover 4 x 8, in pairs that share a row or a column: shared memory serves such a pair as one.
    patch, patches = thread // 32, columns // 8
    row = patch // patches * 4 + (thread >> 3 & 2) + (thread >> 1 & 1)
    return row, patch % patches * 8 + (thread >> 1 & 6) + (thread & 1), thread < rows * columns


def _factors(
    panel: Panel, cells: Any, base: int, is_deep: bool, own: int, teams: int, blocks: int, quad: int
) -> tuple[tuple[Any, ...], ...]:
    """For each of four steps along the summed axis, the thread's elements. If `is_deep`, the lines run that way."""
    stride = panel.lines // QUAD * panel.pitch
    first, apart = (
        (base + own * panel.pitch + quad, teams * panel.pitch) if is_deep else (base + own + quad * panel.pitch, teams)
    )
    found = [
        [tile_loads.read(panel, cells, first + (b * apart + k * stride)) for k in range(QUAD)] for b in range(blocks)
    ]
    return tuple(
        tuple(square[k][step] if is_deep else square[step][k] for square in found for k in range(QUAD))
        for step in range(QUAD)
    )


def _after(held: tuple[Any, ...], lefts: tuple[Any, ...], rights: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(lefts) == 0:
        return held
    count = len(rights[0])
    added = tuple(add_product(lefts[0][k // count], rights[0][k % count], held[k]) for k in range(len(held)))
    return _after(added, lefts[1:], rights[1:])


def multiply_add(total: Total, sums: Any, left: tuple[Panel, Any, int], right: tuple[Panel, Any, int]) -> None:
    row, column, is_active = _place(total)
    quads = left[0].shape[1] // QUAD
    if is_active:
        for quad in unroll(quads) if total.engine.unrolls else range(quads):
            lefts = _factors(*left, not left[0].is_transposed, row, total.teams[0], total.blocks[0], quad)
            rights = _factors(*right, right[0].is_transposed, column, total.teams[1], total.blocks[1], quad)
            for k, value in enumerate(_after(tuple(sums[k] for k in range(total.each)), lefts, rights)):
                sums[k] = value


def visit(total: Total, sums: Any, take: Callable[[int, int, tuple[Any, ...]], None]) -> None:
    row, column, is_active = _place(total)
    if is_active:
        for i in unroll(total.blocks[0] * QUAD):
            for j in unroll(total.blocks[1]):
                values = tuple(sums[(i * total.blocks[1] + j) * QUAD + k] for k in range(QUAD))
                down = i // QUAD * total.teams[0] * QUAD + i % QUAD
                take(row * QUAD + down, column * QUAD + j * total.teams[1] * QUAD, values)
