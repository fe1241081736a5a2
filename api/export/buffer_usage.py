"""Follows each buffer through the steps, to find the bytes that are read before anything writes them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from shoal.backends.interface import BUFFER_ALIGNMENT
from shoal.export.steps import Region, Step
from shoal.export.write_coverage import surely_written
from shoal.runtime.array.dtypes import HostArray
from shoal.runtime.array.layout import Layout
from shoal.runtime.array.transfers import download
from shoal.runtime.device.memory_pool import Storage

UNTOUCHED, WRITTEN, NEEDED = 0, 1, 2  # what first happens to a byte
_MIN_GAP = 64  # blocks of zeros that are worth a new piece


class Usage:
    """One buffer: its number in the export, the size that it needs there, and the fate of each byte."""

    def __init__(self, storage: Storage, number: int) -> None:
        self.storage, self.number = storage, number
        self.size = BUFFER_ALIGNMENT
        self.fates = np.zeros(storage.size, np.uint8)
        self.reached = np.zeros(storage.size, np.bool_)
        self.given = np.zeros(storage.size, np.bool_)  # by the module's caller

    def reach(self, layout: Layout) -> None:
        end = layout.extent()[1]
        self.size = max(self.size, end + -end % BUFFER_ALIGNMENT)
        within(self.reached, layout)[...] = True

    def settle(self, layout: Layout, fate: int) -> None:
        fates = within(self.fates, layout)
        fates[fates == UNTOUCHED] = fate

    def contents(self) -> HostArray:
        data = np.empty(self.storage.size, np.uint8)
        download(self.storage, 0, data)
        return data

    def weights(self) -> Iterator[tuple[int, bytes]]:
        """Where each piece goes, and its bytes. A new buffer is zeroed, so runs of zeros are left out."""
        wanted = (self.fates == NEEDED) & ~self.given
        if not wanted.any():
            return
        blocks = (self.contents() * wanted).reshape(-1, BUFFER_ALIGNMENT)
        used = np.flatnonzero(blocks.view(np.uint64).any(axis=1))
        for run in np.split(used, np.flatnonzero(np.diff(used) > _MIN_GAP) + 1):
            if len(run):
                yield int(run[0]) * BUFFER_ALIGNMENT, blocks[run[0] : run[-1] + 1].tobytes()


def within(per_byte: HostArray, layout: Layout) -> HostArray:
    """The entries for an array's bytes."""
    if not layout.size:
        return per_byte[:0]
    shape = [size if stride else 1 for size, stride in zip(layout.shape, layout.strides, strict=True)]
    return np.ndarray((*shape, layout.element.size), per_byte.dtype, per_byte, layout.offset, (*layout.strides, 1))


def follow(steps: Sequence[Step], fresh: Collection[Storage], outputs: Sequence[Region]) -> dict[Storage, Usage]:
    """`fresh` storages were allocated while recording, so they held nothing before their first write."""
    usages: dict[Storage, Usage] = {}
    for step in steps:
        written = {region.storage for region in (*step.discards, *step.writes)}
        for storage, layout in (*step.discards, *step.reads, *step.writes):
            if storage not in usages:
                usages[storage] = Usage(storage, len(usages))
                if storage in fresh and storage in written:
                    usages[storage].fates[:] = WRITTEN
            usages[storage].reach(layout)
        for storage, layout in step.discards:
            usages[storage].settle(layout, WRITTEN)
        for storage, layout in step.reads:
            usages[storage].settle(layout, NEEDED)
        for storage, layout in step.writes:
            if step.issued[0].launch:
                _settle_stores(step, usages[storage], layout)
            else:
                usages[storage].settle(layout, WRITTEN)
    for storage, layout in outputs:
        if storage in usages:
            usages[storage].reach(layout)
            usages[storage].settle(layout, NEEDED)
    return usages


def _settle_stores(step: Step, usage: Usage, layout: Layout) -> None:
    if (within(usage.fates, layout) == UNTOUCHED).any():
        written = surely_written(step, usage.storage)
        if written is not None:
            usage.fates[written & (usage.fates == UNTOUCHED)] = WRITTEN
