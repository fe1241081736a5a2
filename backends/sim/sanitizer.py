"""Finds data races and reads of uninitialised memory in one launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shoal.backends.sim.batch import Batch, Lanes
from shoal.backends.sim.clock import Clock
from shoal.backends.sim.history import History
from shoal.backends.sim.places import name_element
from shoal.dsl.diagnostics import RaceError
from shoal.dsl.ir.nodes import ATOMICS, Access, Memory, Var
from shoal.dsl.ir.numpy_semantics import Values

_WRITE, _READ, _ATOMIC_WRITE, _ATOMIC_READ = "write", "read", "atomic update", "atomic read"
_MANNERS = dict.fromkeys(ATOMICS, _ATOMIC_WRITE) | {"store": _WRITE, "load": _READ, "atomic_load": _ATOMIC_READ}
_BYTE_STORES = ("atomic_and", "atomic_or")
_CONFLICTS = {
    _WRITE: (_WRITE, _READ, _ATOMIC_WRITE, _ATOMIC_READ),
    _READ: (_WRITE, _ATOMIC_WRITE),
    _ATOMIC_WRITE: (_WRITE, _READ),
    _ATOMIC_READ: (_WRITE,),
}


@dataclass
class Usage:
    """How a kernel uses one memory."""

    cell_size: int  # of its narrowest access: races need tracking no finer than this
    packs_bytes: bool  # narrow elements go by way of the word that holds them, whose other bytes may be unwritten
    manners: set[str] = field(default_factory=set)


def survey(accesses: Sequence[Access], packs_bytes: bool) -> dict[Memory, Usage]:
    usages: dict[Memory, Usage] = {}
    for access in accesses:
        if access.memory.space != "local":
            is_buffer = access.memory.space == "buffer"
            usage = usages.setdefault(access.memory, Usage(access.element.size, packs_bytes and is_buffer))
            usage.cell_size = min(usage.cell_size, access.element.size)
            usage.manners.add(_MANNERS[access.kind])
    return usages


class Sanitizer:
    def __init__(self, usages: dict[Memory, Usage], first: Batch, params: Mapping[Var, Values]) -> None:
        """No later batch may be larger than the first."""
        self.clock = Clock(first.group_size, first.subgroup_size)
        self._usages = usages
        self._batch = first
        self._params = params
        # Only for the manners that could race with another that the kernel uses.
        self._histories = {
            memory: {
                manner: History(
                    self.clock, len(first.storage[memory].data) // usage.cell_size, memory.space == "shared"
                )
                for manner in usage.manners
                if usage.manners.intersection(_CONFLICTS[manner])
            }
            for memory, usage in usages.items()
        }

    def start_batch(self, batch: Batch) -> None:
        for memory, histories in self._histories.items():
            if memory.space == "buffer":
                for history in histories.values():
                    history.file_pending()  # while the clock still knows the last batch's barriers
        self._batch = batch
        self.clock.start_batch(batch)

    def check(self, access: Access, lanes: Lanes, elements: Values, width: int, needs_contents: bool) -> None:
        """Called before each access, with the position in storage of each lane's first element, or one for all."""
        histories, storage = self._histories[access.memory], self._batch.storage[access.memory]
        if histories or storage.written is not None:
            codes = lanes.pick(self.clock.codes)
            if not elements.ndim:  # the two outermost lanes stand for all
                codes = codes[:: max(1, len(codes) - 1)]
                elements = elements.repeat(len(codes))
            if width > 1:
                elements, codes = (elements[:, None] + np.arange(width)).ravel(), codes.repeat(width)
            manner, size = _MANNERS[access.kind], access.element.size
            if manner in histories:
                self._check_races(access, histories, elements, codes)
            packs_bytes = self._usages[access.memory].packs_bytes
            if not needs_contents or (packs_bytes and access.kind in _BYTE_STORES):
                storage.mark_elements(elements, size)
            elif (position := storage.first_unwritten(elements, size, wholly=packs_bytes)) is not None:
                stamp = self.clock.tick(access) + int(codes[position])
                place = name_element(access, int(elements[position]) * size, self._params)
                raise RaceError(f"read of uninitialised memory at {place}\n{self._describe(stamp)}")
        if access.order != "relaxed":
            self.clock.order_everything()

    def _check_races(self, access: Access, histories: dict[str, History], cells: Values, codes: Values) -> None:
        manner, cell_size = _MANNERS[access.kind], self._usages[access.memory].cell_size
        if (split := access.element.size // cell_size) > 1:
            cells, codes = (cells[:, None] * split + np.arange(split)).ravel(), codes.repeat(split)
        time = self.clock.tick(access)
        conflict = None
        for other in _CONFLICTS[manner]:
            if other in histories and (conflict := histories[other].conflict(cells, codes)):
                break
        else:
            if manner is _WRITE:
                conflict = histories[manner].add_exclusive(cells, codes, time)
            else:
                histories[manner].add(cells, codes, time)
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
        lines = [f"{_MANNERS[access.kind]} by {self._batch.names.describe(group, thread)}", blamed.show()]
        return "\n".join(lines + [f"called from\n{caller.show()}" for caller in callers if not caller.internal])
