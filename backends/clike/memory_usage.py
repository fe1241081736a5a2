"""How a kernel uses its memories, and which of its barriers have to order buffers as well, which is slow.

A barrier has to if an access that can come before it conflicts with one that can come after. All threads that meet at
a barrier took the same branches to get there, so the other arms of those don't count.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from shoal.dsl.ir.nodes import Access, Break, Call, For, If, Kernel, Loop, Memory, Op, Statement
from shoal.dsl.scalars import Scalar

_BARRIERS = ("barrier", "subgroup_barrier")

# A set of accesses has four bits for each buffer. Two accesses conflict if one writes and one relies on barriers.
_ANY, _WRITES, _RELIES, _WRITES_AND_RELIES = range(4)
_BITS = 4


@dataclass(slots=True)
class Use:
    first_bit: int = 0
    is_written: bool = False
    has_atomics: bool = False
    is_exchanged: bool = False  # threads may pass data through this buffer, at a barrier or by memory orders
    elements: set[Scalar | None] = field(default_factory=set)  # None for an address that isn't a whole element's


@dataclass(slots=True)
class _Region:
    """Some statements: a run without barriers, one barrier, or a branch or loop that holds some."""

    accesses: int = 0
    barrier: int | None = None
    arms: tuple[list[_Region], ...] = ()
    repeats: bool = False


def _propagate(regions: Iterable[_Region], reaching: int, at_barriers: list[int], step: int) -> None:
    """Notes the accesses that reach each barrier, going forwards if `step` is 1 and backwards if it is -1."""
    for region in regions:
        if region.barrier is not None:
            at_barriers[region.barrier] = reaching
        for arm in region.arms:
            _propagate(arm[::step], reaching | region.accesses if region.repeats else reaching, at_barriers, step)
        reaching |= region.accesses


class MemoryUsage:
    """`uses` has each memory's `Use`, and `orders_buffers` says of each barrier whether it needs a buffer fence."""

    def __init__(self, kernel: Kernel) -> None:
        self.uses = {buffer: Use(_BITS * k) for k, buffer in enumerate(kernel.buffers)}
        self.has_orders = False
        self.calls = 0
        self._barriers = 0
        regions = self._visit(kernel.body)
        before, after = [0] * self._barriers, [0] * self._barriers
        _propagate(regions, 0, before, 1)
        _propagate(reversed(regions), 0, after, -1)
        first_bits = sum(1 << _BITS * k for k in range(len(kernel.buffers)))
        exchanged = 0
        self.orders_buffers: list[bool] = []  # for each barrier, in program order
        for early, late in zip(before, after, strict=True):
            conflicts = 0
            for kind in range(_BITS):
                conflicts |= early >> kind & late >> _WRITES_AND_RELIES - kind & first_bits
            exchanged |= conflicts
            # A release also publishes what other threads wrote before a barrier.
            self.orders_buffers.append(self.has_orders or conflicts != 0)
        for buffer in kernel.buffers:
            use = self.uses[buffer]
            use.is_exchanged = bool(exchanged >> use.first_bit & 1) or (use.is_written and self.has_orders)

    def arrays(self, space: str) -> list[Memory]:
        return [memory for memory in self.uses if memory.space == space]

    def _visit(self, body: Sequence[Statement]) -> list[_Region]:
        regions = [_Region()]
        for statement in body:
            if type(statement) is Op:
                if statement.name in _BARRIERS:
                    regions += _Region(barrier=self._barriers), _Region()
                    self._barriers += 1
                elif statement.name == "fence":
                    self.has_orders = True
            elif type(statement) is Access:
                regions[-1].accesses |= self._access(statement)
            elif type(statement) is If:
                self._add_compound(regions, (statement.then, statement.otherwise), repeats=False)
            elif isinstance(statement, Loop | For):
                self._add_compound(regions, (statement.body,), repeats=True)
            elif type(statement) is Call:
                self.calls += 1
            elif type(statement) is Break:
                break
        return regions

    def _add_compound(self, regions: list[_Region], blocks: Sequence[list[Statement]], repeats: bool) -> None:
        barriers, accesses = self._barriers, 0
        arms = tuple(map(self._visit, blocks))
        for arm in arms:
            for region in arm:
                accesses |= region.accesses
        if self._barriers == barriers:
            regions[-1].accesses |= accesses
        else:
            regions += _Region(accesses, None, arms, repeats), _Region()

    def _access(self, access: Access) -> int:
        use = self.uses.get(access.memory) or self.uses.setdefault(access.memory, Use())
        writes, is_atomic = not access.kind.endswith("load"), access.kind.startswith("atomic")
        use.is_written |= writes
        use.has_atomics |= is_atomic
        self.has_orders |= access.order != "relaxed"
        if access.memory.space != "buffer":
            return 0
        size = access.element.size
        use.elements.add(None if access.stride % size or access.offset % size else access.element)
        # The atomics in Shoal's own code talk to other groups, and never count on a barrier to order them.
        relies = not (is_atomic and access.span.internal)
        kinds = 1 << _ANY | writes << _WRITES | relies << _RELIES | (writes and relies) << _WRITES_AND_RELIES
        return kinds << use.first_bit
