"""Kernel code for an accumulator tile, which picks the implementation by its MMA atom."""

from __future__ import annotations

from typing import TypeAlias

from shoal.stdlib.collectives.mma import cooperative_matrix, ptx_mma, simt, warpgroup_mma
from shoal.stdlib.collectives.mma.layouts import AccumulatorLayout, SharedTile, Visitor
from shoal.stdlib.core.hints import Number, Writable

Accumulator: TypeAlias = Writable[Number] | ptx_mma.Fragments
_IMPLEMENTATIONS = {"simt": simt, "ptx": ptx_mma, "warpgroup": warpgroup_mma, "cooperative": cooperative_matrix}


def zeroed(layout: AccumulatorLayout) -> Accumulator:
    acc: Accumulator = _IMPLEMENTATIONS[layout.atom.kind].allocate(layout)
    fill(layout, acc, layout.atom.accumulator(0))
    return acc


def fill(layout: AccumulatorLayout, acc: Accumulator, value: Number) -> None:
    _IMPLEMENTATIONS[layout.atom.kind].fill(layout, acc, value)


def multiply_add(layout: AccumulatorLayout, acc: Accumulator, a: SharedTile, b: SharedTile) -> None:
    _IMPLEMENTATIONS[layout.atom.kind].multiply_add(layout, acc, a, b)


def visit(layout: AccumulatorLayout, acc: Accumulator, visitor: Visitor) -> None:
    """Calls `visitor` for each vector of sums that this thread holds."""
    _IMPLEMENTATIONS[layout.atom.kind].visit(layout, acc, visitor)
