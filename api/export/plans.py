"""Plans: a recording's steps for one kind of browser, with the library's calls made again on a planning device.

The library picks its algorithms and tiles by the device, so its recorded commands suit only the one that recorded them.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from shoal.dsl.diagnostics import ShoalError
from shoal.dsl.target import Target
from shoal.export.planner import Planner
from shoal.export.steps import Step, steps_of
from shoal.export.targets import GPUS, SOFTWARE
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.graph.call_log import LoggedCall, snapshot_with_arrays
from shoal.runtime.graph.snapshots import snapshot

_log = logging.getLogger("shoal")


@dataclass
class Plans:
    """The steps for each target, in a browser's order of preference."""

    steps: dict[Target, list[Step]]
    recorded: dict[Storage, Storage] = field(default_factory=dict)  # for the planners' storages that stand for one
    scratch: set[Storage] = field(default_factory=set)  # those that the steps write. All others are constant tables.


def plan(
    steps: Sequence[Step], calls: Sequence[LoggedCall], fresh: Collection[Storage], ports: Collection[Storage]
) -> Plans:
    """`fresh` storages were allocated while recording, and `ports` are those of the inputs and outputs."""
    return _Replanner(steps, fresh, ports).plans(calls)


def uses_subgroups(steps: Sequence[Step]) -> bool:
    return any(build.shader.subgroup_size > 1 for step in steps if (build := step.issued[0].build))


class _Replanner:
    def __init__(self, steps: Sequence[Step], fresh: Collection[Storage], ports: Collection[Storage]) -> None:
        self._planners = {target: Planner(target) for target in (SOFTWARE, *GPUS)}
        self._plans, self._fresh = Plans({target: [] for target in self._planners}), fresh
        self._steps: dict[int, Step] = {}  # by the position of their first command
        self._last_use: dict[Storage, float] = {}
        self._count = 0
        for step in steps:
            self._steps[self._count] = step
            self._last_use |= {region.storage: self._count for region in (*step.reads, *step.writes)}
            self._count += len(step.issued)
        self._last_use |= dict.fromkeys(ports, self._count)

    def plans(self, calls: Sequence[LoggedCall]) -> Plans:
        self._add(range(self._count), calls)
        return self._plans

    def _add(self, commands: range, calls: Sequence[LoggedCall]) -> None:
        done = commands.start
        for call in calls:
            self._keep(range(done, call.commands.start))
            if by_target := self._replanned(call):
                self._keep(sorted(call.earlier))
                for target, steps in by_target.items():
                    self._plans.steps[target] += steps
            else:
                self._add(call.commands, call.inner)
            done = call.commands.stop
        self._keep(range(done, commands.stop))

    def _recorded(self, positions: Sequence[int]) -> Iterator[Step]:
        return (self._steps[position] for position in positions if position in self._steps)

    def _keep(self, positions: Sequence[int]) -> None:
        for steps in self._plans.steps.values():
            steps += self._recorded(positions)

    def _replanned(self, call: LoggedCall) -> Mapping[Target, list[Step]] | None:
        """The call's steps for each target, or None if it has to stay as it was recorded."""
        own = self._recorded([position for position in call.commands if position not in call.earlier])
        made = {region.storage for step in own for region in step.writes if region.storage in self._fresh}
        made -= {array._storage for array in (*call.operands, *call.results)}
        if any(self._last_use[storage] >= call.commands.stop for storage in made):
            return None  # later commands use something of the call's that a new plan wouldn't make
        found: dict[Target, list[Step]] = {}
        for target, planner in self._planners.items():
            if (steps := self._call_on(planner, call)) is None:
                continue
            found[target] = steps
            if target is not SOFTWARE and not uses_subgroups(steps):  # so they serve all that are left
                return {each: found.get(each, steps) for each in self._planners}
        return None

    def _call_on(self, planner: Planner, call: LoggedCall) -> list[Step] | None:
        args, named = snapshot(call.arguments, planner.stand_in)
        target = planner.device._target
        try:
            with planner.capture() as graph:
                results = snapshot_with_arrays(call.function(*args, **named))[1]
        except (ShoalError, ValueError, MemoryError) as error:  # as when it needs what browsers lack
            _log.debug("%s has no plan for subgroups of %d: %s", call.function.__name__, target.subgroup_size, error)
            return None
        finally:
            # What another call wrote is missing from any plan that goes without that call's steps.
            stands_alone = self._plans.scratch.isdisjoint(graph.storages())
            self._plans.scratch |= graph.fresh & graph.written()
        recorded, fits = dict(planner.recorded), stands_alone and len(results) == len(call.results)
        for new, old in zip(results, call.results, strict=False):
            is_same = recorded.setdefault(new._storage, old._storage) is old._storage
            fits &= is_same and new._layout == old._layout and new._storage.size <= old._storage.size
        if not fits or any(recorded[own] not in self._last_use for own in graph.storages() & recorded.keys()):
            return None
        self._plans.recorded |= recorded
        return [replace(step, planned_for=target) for step in steps_of(graph.commands, {})]
