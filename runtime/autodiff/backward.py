"""The backward pass: each step's reverse, last first, with versions recomputed one segment at a time."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Sequence

from shoal.dsl.scalars import kind_of
from shoal.dsl.types import Aggregate, leaves
from shoal.runtime.array.arrays import Array, view_of
from shoal.runtime.array.layout import Layout, contiguous
from shoal.runtime.array.transfers import WORD, clear
from shoal.runtime.array.upcalls import upcalls
from shoal.runtime.autodiff.steps import Cell, Step, Version, copy_of
from shoal.runtime.device.memory_pool import Storage, size_class


def accumulate(total: Array, term: Array) -> None:
    """`total += term`, for the floats of any element type."""
    element = total._layout.element
    if isinstance(element, Aggregate) and element.dtype.names:
        for name in element.dtype.names:
            accumulate(total[name], term[name])
    elif kind_of(element.dtype.base) in "fc":
        upcalls.operate(operator.add, total, term, out=total)


class BackwardPass:
    """A cell's *shadow* is a storage of the same layout, with the adjoints of its floats. Having none means zero."""

    def __init__(self, steps: list[Step], segments: Sequence[int]) -> None:
        """It empties `steps` as it goes, which frees the checkpoints that it has passed."""
        self.shadows: dict[Cell, Storage] = {}
        self._steps, self._segments = steps, segments
        self._recomputed: dict[Version, Storage] = {}

    def run(self) -> None:
        steps, shadows = self._steps, self.shadows
        while steps:
            step = steps[-1]
            if step.reverse and any(cell in shadows for cell in step.outputs):
                if not all(map(self._has, step.needs)):
                    self._recompute()
                step.reverse(self)
            for cell in step.activated:
                shadows.pop(cell, None)
            for version in steps.pop().writes:
                self._recomputed.pop(version, None)

    def contents(self, version: Version) -> Storage:
        return version.kept or self._recomputed.get(version) or version.cell.allocate()

    def shadow(self, cell: Cell) -> Storage:
        if cell not in self.shadows:
            shadow = self.shadows[cell] = cell.allocate()
            clear(shadow, 0, cell.used)
        return self.shadows[cell]

    def add(self, cell: Cell, layout: Layout, adjoint: Array, is_spare: bool = False) -> None:
        size = layout.size * layout.element.size
        is_whole = (
            layout == contiguous(layout.element, layout.shape) and size_class(size) == cell.size and not size % WORD
        )
        if is_whole and cell not in self.shadows and all(scalar.is_float for scalar, _ in leaves(layout.element)):
            is_taken = is_spare and adjoint._layout == layout and adjoint._storage.size == cell.size
            shadow = self.shadows[cell] = adjoint._storage if is_taken else cell.allocate()
            if is_taken:
                shadow.evaluate()  # or it would keep alive what it is computed from
            else:
                view_of(shadow, layout)[...] = adjoint
            clear(shadow, size, cell.used - size)
        elif size:
            accumulate(view_of(self.shadow(cell), layout), adjoint)

    def _has(self, version: Version) -> bool:
        return version.is_blank or version.kept is not None or version in self._recomputed

    def _recompute(self) -> None:
        """Replays those steps of the present segment whose results its adjoints need."""
        start = self._segments[bisect.bisect_right(self._segments, len(self._steps) - 1) - 1]
        segment = self._steps[start:]
        needed = {version for step in segment for version in step.needs if not self._has(version)}
        last_readers: dict[Version, Step] = {}
        replayed = []
        for step in reversed(segment):
            if any(version in needed or version in last_readers for version in step.writes):
                replayed.append(step)
                for version in step.reads:
                    if not self._has(version):
                        last_readers.setdefault(version, step)
        for step in reversed(replayed):
            storages = {version.cell: self.contents(version) for version in step.reads}
            spent = [v for v in step.reads if last_readers.get(v) is step and v not in needed]
            spare = {version.cell for version in spent}
            for version in spent:
                self._recomputed.pop(version, None)
            for cell in (version.cell for version in step.writes):
                if cell in storages and cell not in spare:
                    storages[cell] = copy_of(storages[cell])
            for cell in (cell for _, cells in step.commands for cell in cells if cell not in storages):
                storages[cell] = cell.allocate()
            step.replay(storages)
            for version in step.writes:
                if version in needed or version in last_readers:
                    self._recomputed[version] = storages[version.cell]
