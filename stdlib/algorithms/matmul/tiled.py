"""The product of large matrices: a group for each tile of the result, with its operands staged in shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.builtins.tiles import assume_aligned
from shoal.dsl.intrinsics import assume
from shoal.dsl.language import barrier, group_id
from shoal.dsl.types import Const
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.matmul.epilogue import Delivery, deliver, matrices_of, split
from shoal.stdlib.collectives.mma import accumulators, tile_loads
from shoal.stdlib.collectives.mma.layouts import Panel, Total
from shoal.stdlib.collectives.mma.tile_loads import INSIDE, NEAREST, ZERO


@dataclass(frozen=True)
class Side:
    """One operand. It is passed with the axis along which its panel's lines run last."""

    panel: Panel
    is_deep: bool  # that axis is the summed one
    is_wide: bool  # it is aligned for whole vectors


@dataclass(frozen=True)
class Tiling:
    total: Total
    left: Side
    right: Side
    stages: int  # 2 saves a barrier at each step
    band: int  # the rows of tiles that are worked on together, so that their operands stay in the cache
    delivery: Delivery


def _oriented(side: Side, outer: Any, deep: Any) -> tuple[Any, Any]:
    return (outer, deep) if side.is_deep else (deep, outer)


def _fetch(side: Side, x: Any, outer: int, depth: int, edge: int) -> tuple[Any, ...]:
    return tile_loads.fetch_all(
        side.panel, x, _oriented(side, outer, depth), _oriented(side, NEAREST, edge), side.is_wide
    )


def _tile(rows: int, columns: int, plan: Tiling) -> tuple[int, int, int]:
    """The group's layer, and its first row and column."""
    height, width = plan.total.shape
    down, across = (rows - 1) // height + 1, (columns - 1) // width + 1
    layer, number = split(group_id(), down * across)
    band, place = split(number, plan.band * across)
    column, row = split(place, min(plan.band, down - band * plan.band))
    return layer, (band * plan.band + row) * height, column * width


@kernel
def multiply_tiles(a: Any, b: Any, out: Any, finish: Any, piece: int, plan: Const[Tiling]) -> None:
    """Each layer sums `piece` products, a whole number of steps. The last step goes first, as only it may be ragged."""
    left, right, total = plan.left, plan.right, plan.total
    rows, depth = _oriented(left, *a.shape[-2:])
    columns = _oriented(right, *b.shape[-2:])[0]
    layer, row, column = _tile(rows, columns, plan)
    number, some_a, some_b = matrices_of(a, b, layer)
    x = assume_aligned(some_a, total.engine.run) if left.is_wide else some_a
    y = assume_aligned(some_b, total.engine.run) if right.is_wide else some_b
    step = left.panel.shape[1]
    first = assume(number * piece, low=0, multiple_of=step)
    whole_steps = (min(piece, depth - first) - 1) // step

    lefts, rights = (
        tile_loads.allocate(left.panel, "lefts", plan.stages),
        tile_loads.allocate(right.panel, "rights", plan.stages),
    )
    sums = accumulators.zeroed(total)
    last = first + whole_steps * step
    from_x = _fetch(left, x, row, last, ZERO)
    tile_loads.write_all(left.panel, lefts, 0, from_x)
    from_y = _fetch(right, y, column, last, ZERO)
    tile_loads.write_all(right.panel, rights, 0, from_y)
    done = 0
    while True:
        barrier()
        now, following = done % plan.stages, (done + 1) % plan.stages
        has_more = done < whole_steps
        if has_more:  # these loads are under way while the products are worked out
            from_x = _fetch(left, x, row, first + done * step, INSIDE)
            from_y = _fetch(right, y, column, first + done * step, INSIDE)
        operands = (left.panel, lefts, now * left.panel.size), (right.panel, rights, now * right.panel.size)
        accumulators.multiply_add(total, sums, *operands)
        if not has_more:
            break
        if plan.stages == 1:
            barrier()
        tile_loads.write_all(left.panel, lefts, following * left.panel.size, from_x)
        tile_loads.write_all(right.panel, rights, following * right.panel.size, from_y)
        done += 1

    def take(i: int, j: int, values: tuple[Any, ...]) -> None:
        if i < rows - row:
            deliver(plan.delivery, finish, out, layer * rows + row + i, column + j, columns, values)

    accumulators.visit(total, sums, take)
