"""Liveness analysis of buffers: the bytes that are read before any step writes them must be saved in the export."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from shoal.backends.interface import BUFFER_ALIGNMENT
from shoal.export.plans import Plans
from shoal.export.steps import Region, Step
from shoal.export.write_coverage import must_write
from shoal.runtime.array.dtypes import HostArray
from shoal.runtime.array.layout import Layout
from shoal.runtime.array.transfers import download
from shoal.runtime.device.memory_pool import Storage

UNUSED, WRITTEN, READ = 0, 1, 2  # the first access to a byte
_MIN_GAP = 64  # blocks of zeros that are worth a new piece


class BufferUsage:
    """One buffer: its number in the export, the size that it needs there, and the first access to each byte."""

    def __init__(self, storage: Storage, number: int) -> None:
        self.storage, self.number = storage, number
        self.size = BUFFER_ALIGNMENT
        self.first_access = np.zeros(storage.size, np.uint8)
        self.accessed = np.zeros(storage.size, np.bool_)
        self.is_input = np.zeros(storage.size, np.bool_)

    def access_region(self, layout: Layout) -> None:
        self.reach(layout)
        within(self.accessed, layout)[...] = True

    def reach(self, layout: Layout) -> None:
        end = layout.extent()[1]
        self.size = max(self.size, end + -end % BUFFER_ALIGNMENT)

    def note_first_access(self, layout: Layout, access: int) -> None:
        first_access = within(self.first_access, layout)
        first_access[first_access == UNUSED] = access

    def contents(self) -> HostArray:
        data = np.empty(self.storage.size, np.uint8)
        download(self.storage, 0, data)
        return data

    def weights(self) -> Iterator[tuple[int, bytes]]:
        """Where each piece goes, and its bytes. A new buffer is zeroed, so runs of zeros are left out."""
        wanted = (self.first_access == READ) & ~self.is_input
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


def analyze_buffers(
    steps: Sequence[Step], fresh: Collection[Storage], outputs: Sequence[Region]
) -> dict[Storage, BufferUsage]:
    """`fresh` storages were allocated while recording, so they held nothing before their first write."""
    usages: dict[Storage, BufferUsage] = {}
    for step in steps:
        written = {region.storage for region in (*step.discards, *step.writes)}
        for storage, layout in (*step.discards, *step.reads, *step.writes):
            if storage not in usages:
                usages[storage] = BufferUsage(storage, len(usages))
                if storage in fresh and storage in written:
                    usages[storage].first_access[:] = WRITTEN
            usages[storage].access_region(layout)
        for storage, layout in step.discards:
            usages[storage].note_first_access(layout, WRITTEN)
        for storage, layout in step.reads:
            usages[storage].note_first_access(layout, READ)
        for storage, layout in step.writes:
            if step.issued[0].launch:
                _note_stores(step, usages[storage], layout)
            else:
                usages[storage].note_first_access(layout, WRITTEN)
    for storage, layout in outputs:
        if storage in usages:
            usages[storage].access_region(layout)
            usages[storage].note_first_access(layout, READ)
    return usages


def add_planned_buffers(usages: dict[Storage, BufferUsage], plans: Plans) -> None:
    """Adds the planners' storages. A plan needs the same of the recording's as the recorded steps do."""
    count, known = len(usages), set(usages)
    for step in itertools.chain(*plans.steps.values()):
        for storage, layout in (*step.reads, *step.writes):
            if storage in plans.recorded:
                usages[storage] = usages[plans.recorded[storage]]
            elif storage not in usages:
                usages[storage], count = BufferUsage(storage, count), count + 1
            usages[storage].reach(layout)
            if not (storage in known or storage in plans.recorded or storage in plans.scratch):
                usages[storage].note_first_access(layout, READ)


def _note_stores(step: Step, usage: BufferUsage, layout: Layout) -> None:
    if (within(usage.first_access, layout) == UNUSED).any():
        written = must_write(step, usage.storage)
        if written is not None:
            usage.first_access[written & (usage.first_access == UNUSED)] = WRITTEN
