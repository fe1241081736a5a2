"""Finds data races and reads of uninitialised memory in one launch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shoal.backends.sim.batch import Batch, LaneMask
from shoal.backends.sim.clock import Clock
from shoal.backends.sim.element_names import name_element
from shoal.backends.sim.shadow_memory import ShadowMemory
from shoal.dsl.diagnostics import RaceError
from shoal.dsl.ir.nodes import ATOMICS, Access, Memory, Var
from shoal.dsl.ir.numpy_semantics import Values

_WRITE, _READ, _ATOMIC_WRITE, _ATOMIC_READ = "write", "read", "atomic update", "atomic read"
_MODES = dict.fromkeys(ATOMICS, _ATOMIC_WRITE) | {"store": _WRITE, "load": _READ, "atomic_load": _ATOMIC_READ}
_BYTE_STORES = ("atomic_and", "atomic_or")
_CONFLICTS = {
    _WRITE: (_WRITE, _READ, _ATOMIC_WRITE, _ATOMIC_READ),
    _READ: (_WRITE, _ATOMIC_WRITE),
    _ATOMIC_WRITE: (_WRITE, _READ),
    _ATOMIC_READ: (_WRITE,),
}


@dataclass
class AccessSummary:
    """How a kernel uses one memory."""

    cell_size: int  # of its narrowest access: races need tracking no finer than this
    packs_bytes: bool  # narrow elements go by way of the word that holds them, whose other bytes may be unwritten
    modes: set[str] = field(default_factory=set)


def summarize_accesses(accesses: Sequence[Access], packs_bytes: bool) -> dict[Memory, AccessSummary]:
    usages: dict[Memory, AccessSummary] = {}
    for access in accesses:
        if access.memory.space != "local":
            is_buffer = access.memory.space == "buffer"
            usage = usages.setdefault(access.memory, AccessSummary(access.element.size, packs_bytes and is_buffer))
            usage.cell_size = min(usage.cell_size, access.element.size)
            usage.modes.add(_MODES[access.kind])
    return usages


class Sanitizer:
    def __init__(self, usages: dict[Memory, AccessSummary], first: Batch, params: Mapping[Var, Values]) -> None:
        """No later batch may be larger than the first."""
        self.clock = Clock(first.group_size, first.subgroup_size)
        self._usages = usages
        self._batch = first
        self._params = params
        # Only for the modes that could race with another that the kernel uses.
        self._shadows = {
            memory: {
                mode: ShadowMemory(
                    self.clock, len(first.storage[memory].data) // usage.cell_size, memory.space == "shared"
                )
                for mode in usage.modes
                if usage.modes.intersection(_CONFLICTS[mode])
            }
            for memory, usage in usages.items()
        }

    def start_batch(self, batch: Batch) -> None:
        for memory, shadows in self._shadows.items():
            if memory.space == "buffer":
                for shadow in shadows.values():
                    shadow.flush_pending()  # while the clock still knows the last batch's barriers
        self._batch = batch
        self.clock.start_batch(batch)

    def check(self, access: Access, lanes: LaneMask, elements: Values, width: int, needs_contents: bool) -> None:
        """Called before each access, with the position in storage of each lane's first element, or one for all."""
        shadows, storage = self._shadows[access.memory], self._batch.storage[access.memory]
        if shadows or storage.written is not None:
            codes = lanes.pick(self.clock.codes)
            if not elements.ndim:  # the two outermost lanes stand for all
                codes = codes[:: max(1, len(codes) - 1)]
                elements = elements.repeat(len(codes))
            if width > 1:
                elements, codes = (elements[:, None] + np.arange(width)).ravel(), codes.repeat(width)
            mode, size = _MODES[access.kind], access.element.size
            if mode in shadows:
                self._check_races(access, shadows, elements, codes)
            packs_bytes = self._usages[access.memory].packs_bytes
            if not needs_contents or (packs_bytes and access.kind in _BYTE_STORES):
                storage.mark_elements(elements, size)
            elif (position := storage.first_unwritten(elements, size, wholly=packs_bytes)) is not None:
                stamp = self.clock.tick(access) + int(codes[position])
                place = name_element(access, int(elements[position]) * size, self._params)
                raise RaceError(f"read of uninitialised memory at {place}\n{self._describe(stamp)}")
        if access.order != "relaxed":
            self.clock.order_everything()

    def _check_races(self, access: Access, shadows: dict[str, ShadowMemory], cells: Values, codes: Values) -> None:
        mode, cell_size = _MODES[access.kind], self._usages[access.memory].cell_size
        if (split := access.element.size // cell_size) > 1:
            cells, codes = (cells[:, None] * split + np.arange(split)).ravel(), codes.repeat(split)
        time = self.clock.tick(access)
        conflict = None
        for other in _CONFLICTS[mode]:
            if other in shadows and (conflict := shadows[other].conflict(cells, codes)):
                break
        else:
            if mode is _WRITE:
                conflict = shadows[mode].add_exclusive(cells, codes, time)
            else:
                shadows[mode].add(cells, codes, time)
        if conflict:
            position, earlier = conflict
            place = name_element(access, int(cells[position]) * cell_size, self._params)
            raise RaceError(
                f"data race on {place}: nothing orders these two accesses\n"
                f"{self._describe(earlier)}\n{self._describe(time + int(codes[position]))}"
            )

    def _describe(self, stamp: int) -> str:
        access, group, thread = self.clock.explain(stamp)
        blamed, *callers = access.span.blamed().chain()
        lines = [f"{_MODES[access.kind]} by {self._batch.names.describe(group, thread)}", blamed.show()]
        return "\n".join(lines + [f"called from\n{caller.show()}" for caller in callers if not caller.internal])
