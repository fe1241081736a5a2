"""Kernel code for a group's sums, on whichever engine has them.

An operand is a panel, its shared array, and the index at which it starts there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shoal.dsl.builtins.tiles import on_tile
from shoal.stdlib.collectives.mma import cooperative_matrix, ptx_mma, simt
from shoal.stdlib.collectives.mma.layouts import Panel, Total

_ENGINES: dict[str, Any] = {"threads": simt, "ptx": ptx_mma, "cooperative": cooperative_matrix}


def zeroed(total: Total) -> Any:
    sums = _ENGINES[total.engine.name].allocate(total)
    fill(total, sums, total.engine.sums(0))
    return sums


def fill(total: Total, sums: Any, value: Any) -> None:
    if total.engine.name == "threads":
        simt.fill(total, sums, value)
    else:
        for tiles in sums:
            for tile in tiles:
                on_tile("tile_fill", tile, value)


def multiply_add(total: Total, sums: Any, left: tuple[Panel, Any, int], right: tuple[Panel, Any, int]) -> None:
    _ENGINES[total.engine.name].multiply_add(total, sums, left, right)


def visit(total: Total, sums: Any, take: Callable[[int, int, tuple[Any, ...]], None]) -> None:
    """Calls `take` with the row, the first column and the values of each run of up to four that the thread holds."""
    _ENGINES[total.engine.name].visit(total, sums, take)
