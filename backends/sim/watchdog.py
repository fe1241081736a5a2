"""Finds loops that can never end: those in which all the state that decides their exit repeats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from shoal.backends.lower.queries import writes
from shoal.backends.sim.batch import Batch, Frame
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.ir.nodes import Access, Break, For, If, Loop, Memory, Statement, Var
from shoal.dsl.ir.walk import blocks, defined, operands

FIRST_CHECK = 128  # iterations before the first check; the wait doubles after each
_PERIOD = 24  # iterations between the states compared, so a cycle is found if its length divides this


class Watchdog:
    """Made before the loop's body is compiled, when `slots` has just the variables that were born outside it."""

    def __init__(self, loop: Loop, slots: dict[Var, int]) -> None:
        self._loop = loop
        self._slots = slots
        self._born_outside = len(slots)

    def checks(self, frame: Frame) -> Iterator[int]:
        """Looks at one run of the loop between iterations, and yields how many to run before the next look."""
        batch: Batch = frame[0]
        slots, memories = self._watched

        def values() -> list[object]:
            active = batch.active
            return [active.count, *(active.pick(batch.per_lane(frame[slot])).tobytes() for slot in slots)]

        def contents() -> list[bytes]:
            return [batch.storage[memory].data.tobytes() for memory in memories]

        wait = FIRST_CHECK
        while True:
            earlier = values()
            yield _PERIOD
            if values() == earlier:  # only now is it worth copying memory
                earlier_contents = contents()
                yield _PERIOD
                if values() == earlier and contents() == earlier_contents:
                    raise DeviceError(
                        f"{batch.describe(batch.active.indices[0])} is in a loop that can make no progress: nothing"
                        f" that could end it changes\n{self._loop.span.blamed().show()}\n"
                        "hint: a thread may wait for another only at a barrier or a collective"
                    )
            wait *= 2
            yield wait

    @cached_property
    def _watched(self) -> tuple[list[int], list[Memory]]:
        """What the loop changes and its end depends on. A count of the spins, say, is not progress."""
        causes: dict[object, list[object]] = defaultdict(list)
        _find_causes(self._loop.body, self._loop, self._loop, causes)
        relevant: set[object] = set()
        pending: list[object] = [self._loop]
        while pending:
            effect = pending.pop()
            if effect in causes and effect not in relevant:
                relevant.add(effect)
                pending += causes[effect]
        outside = islice(self._slots.items(), self._born_outside)
        slots = [slot for variable, slot in outside if variable in relevant]
        return slots, [memory for memory in relevant if isinstance(memory, Memory)]


def _find_causes(
    body: Sequence[Statement], parent: Statement, loop: Statement, causes: dict[object, list[object]]
) -> None:
    """Notes what each variable, memory, branch and loop that `body` affects depends on."""
    for statement in body:
        inputs: list[object] = [parent, *operands(statement)]
        effects: list[object] = [*defined(statement)]
        if isinstance(statement, Access):
            inputs.append(statement.memory)
            if writes(statement):
                effects.append(statement.memory)
        elif isinstance(statement, Break):
            effects.append(loop)
        elif isinstance(statement, If | Loop | For):
            effects.append(statement)
            for block in blocks(statement):
                _find_causes(block, statement, loop if isinstance(statement, If) else statement, causes)
        if isinstance(statement, For):
            inputs.append(statement)
        for effect in effects:
            causes[effect] += inputs
