"""How a kernel uses its memories, and which of its barriers have to order buffers as well, which is slow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from shoal.dsl.ir.nodes import Access, Break, For, If, Kernel, Loop, Memory, Op, Statement
from shoal.dsl.scalars import Scalar

_BARRIERS = ("barrier", "subgroup_barrier")


@dataclass(slots=True)
class Use:
    is_written: bool = False
    has_atomics: bool = False
    is_exchanged: bool = False  # threads may pass data through this buffer, at a barrier or by memory orders
    elements: set[Scalar | None] = field(default_factory=set)  # None for an address that isn't a whole element's
    # For each (writes, relies on barriers), how many barriers may come before such an access, at least and at most.
    extents: dict[tuple[bool, bool], tuple[int, int]] = field(default_factory=dict)


class Traffic:
    def __init__(self, kernel: Kernel) -> None:
        self.uses: dict[Memory, Use] = {buffer: Use() for buffer in kernel.buffers}
        self.has_orders = False
        self._barriers = 0
        self._pending: list[tuple[Use, tuple[bool, bool]]] = []  # accesses whose extent isn't known yet
        self._visit(kernel.body, in_loop=False)
        self._settle(self._barriers)
        changes = [0] * (self._barriers + 1)
        for memory in kernel.buffers:
            use = self.uses[memory]
            use.is_exchanged = use.is_written and self.has_orders
            for (writes, relies), (first, _) in use.extents.items():
                for (later_writes, later_relies), (_, last) in use.extents.items():
                    if first < last and (writes or later_writes) and (relies or later_relies):
                        use.is_exchanged = True
                        changes[first] += 1
                        changes[last] -= 1
        # A release also publishes what other threads wrote before a barrier.
        self.orders_buffers = [self.has_orders or depth > 0 for depth in accumulate(changes)]  # for each barrier

    def arrays(self, space: str) -> list[Memory]:
        return [memory for memory in self.uses if memory.space == space]

    def _visit(self, body: Sequence[Statement], in_loop: bool) -> None:
        for statement in body:
            if type(statement) is Op:
                if statement.name in _BARRIERS:
                    if not in_loop:
                        self._settle(self._barriers)
                    self._barriers += 1
                elif statement.name == "fence":
                    self.has_orders = True
            elif type(statement) is Access:
                self._access(statement)
            elif type(statement) is If:
                self._visit(statement.then, in_loop)
                self._visit(statement.otherwise, in_loop)
            elif isinstance(statement, Loop | For):
                before = self._barriers
                if not in_loop:
                    self._settle(before)
                self._visit(statement.body, in_loop=True)
                if not in_loop:
                    self._settle(before)
            elif type(statement) is Break:
                return

    def _access(self, access: Access) -> None:
        use = self.uses.get(access.memory) or self.uses.setdefault(access.memory, Use())
        writes, is_atomic = not access.kind.endswith("load"), access.kind.startswith("atomic")
        use.is_written |= writes
        use.has_atomics |= is_atomic
        self.has_orders |= access.order != "relaxed"
        if access.memory.space == "buffer":
            size = access.element.size
            use.elements.add(None if access.stride % size or access.offset % size else access.element)
            # The atomics in Shoal's own code talk to other groups, and never count on a barrier to order them.
            self._pending.append((use, (writes, not (is_atomic and access.span.internal))))

    def _settle(self, first: int) -> None:
        for use, kind in self._pending:
            use.extents[kind] = use.extents.get(kind, (first, 0))[0], self._barriers
        self._pending.clear()
