"""The product of large matrices on a CPU: one thread for each tile, in plain loops that its compiler vectorises."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import group_id, shared, unroll
from shoal.dsl.types import Const
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.matmul.epilogue import Delivery, deliver, matrices_of, split
from shoal.stdlib.collectives.mma.simt import dot


@dataclass(frozen=True)
class Caching:
    tile: tuple[int, int, int]  # the rows, columns and products that stay in the cache
    held: tuple[int, int]  # the rows and products of the left operand that stay in registers
    a_is_deep: bool  # the summed axis is its last
    b_is_deep: bool
    sums: Any
    delivery: Delivery


def _rounded_up(count: int, step: int) -> int:
    return (count + step - 1) // step * step


def _pack(panel: Any, x: Any, at: tuple[int, int], counts: tuple[int, int], padded: tuple[int, int]) -> None:
    """Copies a rectangle in the order of the source, and extends it with zeros."""
    for i in range(padded[0]):
        copied = counts[1] if i < counts[0] else 0
        for j in range(copied):
            panel[i, j] = panel.dtype(x[at[0] + i, at[1] + j])
        for j in range(copied, padded[1]):
            panel[i, j] = panel.dtype(0)


def _pack_along(panel: Any, x: Any, is_transposed: bool, *pairs: tuple[int, int]) -> None:
    if is_transposed:
        _pack(panel.T, x, *(pair[::-1] for pair in pairs))
    else:
        _pack(panel, x, *pairs)


@kernel(group_size=1)
def multiply_serially(a: Any, b: Any, out: Any, finish: Any, piece: int, plan: Const[Caching]) -> None:
    """Each layer sums `piece` products."""
    (tall, wide, deep), (few, short) = plan.tile, plan.held
    rows, depth = a.shape[-2:] if plan.a_is_deep else (a.shape[-1], a.shape[-2])
    columns = b.shape[-2] if plan.b_is_deep else b.shape[-1]
    rest, across = split(group_id(), (columns - 1) // wide + 1)
    layer, down = split(rest, (rows - 1) // tall + 1)
    number, x, y = matrices_of(a, b, layer)
    row, column = down * tall, across * wide
    height, width = assume(min(tall, rows - row), 1, tall), assume(min(wide, columns - column), 1, wide)
    padded_height = _rounded_up(height, few)

    sums = shared(plan.sums, (tall, wide))
    lefts, rights = shared(plan.sums, (tall, deep)), shared(plan.sums, (deep, wide))
    for i in range(padded_height):
        for j in range(width):
            sums[i, j] = 0
    length = min(piece, depth - number * piece)
    for done in range(0, length, deep):
        first, count = number * piece + done, assume(min(deep, length - done), 1, deep)
        padded = _rounded_up(count, short)
        _pack_along(lefts, x, not plan.a_is_deep, (row, first), (height, count), (padded_height, padded))
        _pack_along(rights, y, plan.b_is_deep, (first, column), (count, width), (padded, width))
        for i in range(0, padded_height, few):
            for k in range(0, padded, short):
                factors = [[lefts[i + r, k + s] for s in range(short)] for r in range(few)]
                for j in range(width):
                    others = [rights[k + s, j] for s in range(short)]
                    for r in unroll(few):
                        sums[i + r, j] = dot(factors[r], others, sums[i + r, j])
    for i in range(height):
        for j in range(width):
            deliver(plan.delivery, finish, out, layer * rows + row + i, column + j, columns, (sums[i, j],))
