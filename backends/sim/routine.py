"""Turns the statements of a kernel or function into closures, once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shoal.backends.sim import control
from shoal.backends.sim.access import access_step
from shoal.backends.sim.arithmetic import arithmetic_step
from shoal.backends.sim.batch import Batch, Frame, Step
from shoal.backends.sim.cooperation import cooperation_step
from shoal.backends.sim.debugger import breakpoint_step
from shoal.backends.sim.matrices import (
    TILE_OPERATIONS,
    async_operation_step,
    async_store_step,
    fragments_step,
    tile_access_step,
    tile_operation_step,
)
from shoal.backends.sim.slots import BlockScope, Slots
from shoal.backends.sim.watchdog import Watchdog
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.ir.matrices import ASYNC, ASYNC_OPERATIONS, FRAGMENT_FORMS, TILE_FORMS
from shoal.dsl.ir.nodes import Access, Atom, Break, Breakpoint, Call, For, Function, If, Loop, Op, Statement, Var
from shoal.dsl.ir.numpy_semantics import Values
from shoal.dsl.ir.operations import OPERATIONS


class Routine:
    """`callees` collects the functions compiled so far, so that each is compiled once."""

    def __init__(self, function: Function, callees: dict[Function, Routine]) -> None:
        slots = Slots(function.params, function.body, function.results)
        self._params, self._steps = _Compiler(slots, callees).block(slots.root, function.params, function.body)
        self._results = [slots.of(result) for result in function.results]
        self._template = slots.template

    def __call__(self, batch: Batch, args: Sequence[Values]) -> list[Values]:
        frame = self._template.copy()
        frame[0] = batch
        for slot, value in zip(self._params, args, strict=True):
            frame[slot] = value
        for step in self._steps:
            step(frame)
        return [frame[slot] for slot in self._results]


class _Compiler:
    def __init__(self, slots: Slots, callees: dict[Function, Routine]) -> None:
        self._slots = slots
        self._callees = callees
        # For a merged variable, the slot that holds how many lanes were active at its birth. Only they can read it.
        self._lanes_at_birth: dict[Var, int] = {}

    def block(
        self, scope: BlockScope, entering: Sequence[Var], body: Sequence[Statement]
    ) -> tuple[list[int], list[Step]]:
        """The slots in which to put the values of `entering`, and the steps to run then."""
        steps: list[Step] = []
        self._begin(scope.births.get(0, ()), steps)
        inputs, merges = self._targets(entering)
        steps += merges
        self._end(scope.deaths.get(0, ()))
        for position, statement in enumerate(body, 1):
            if born := scope.births.get(position):
                self._begin(born, steps)
            self._statement(statement, scope.inner.get(position, ()), steps)
            if dead := scope.deaths.get(position):
                self._end(dead)
        self._begin(scope.births.get(len(body) + 1, ()), steps)
        return inputs, steps

    def _begin(self, variables: Sequence[Var], steps: list[Step]) -> None:
        slots = self._slots
        for variable in variables:
            life = slots.lives[variable]
            slot = slots.variables[variable] = slots.take()
            if life.is_merged:
                lanes_at_birth = self._lanes_at_birth[variable] = slots.take()
                steps.append(_birth(slot, lanes_at_birth, variable.type.dtype.type(0)))

    def _end(self, variables: Sequence[Var]) -> None:
        slots = self._slots
        for variable in variables:
            slots.give_back(slots.variables[variable])
            if variable in self._lanes_at_birth:
                slots.give_back(self._lanes_at_birth[variable])

    def _targets(self, variables: Sequence[Var]) -> tuple[list[int], list[Step]]:
        """Slots that a statement may overwrite whole, and the steps that take its results on from there."""
        targets: list[int] = []
        merges: list[Step] = []
        for variable in variables:
            slot = self._slots.variables[variable]
            if variable in self._lanes_at_birth:
                targets.append(self._slots.reserve())
                merges.append(_merge(slot, self._lanes_at_birth[variable], targets[-1]))
            else:
                targets.append(slot)
        return targets, merges

    def _all(self, atoms: Sequence[Atom]) -> list[int]:
        return list(map(self._slots.of, atoms))

    def _statement(self, statement: Statement, inner: Sequence[BlockScope], steps: list[Step]) -> None:
        slots = self._slots
        if isinstance(statement, Op | Access | Call):
            args, results = self._all(statement.args), statement.results
            if isinstance(statement, Op) and statement.name == "copy" and results[0] in self._lanes_at_birth:
                steps.append(_merge(slots.of(results[0]), self._lanes_at_birth[results[0]], args[0]))
            else:
                targets, merges = self._targets(results)
                steps.append(self._computation(statement, targets, args))
                steps += merges
        elif isinstance(statement, If):
            _, then = self.block(inner[0], (), statement.then)
            _, otherwise = self.block(inner[1], (), statement.otherwise)
            steps.append(control.if_step(slots.of(statement.condition), then, otherwise))
        elif isinstance(statement, Loop):
            watchdog = Watchdog(statement, slots.variables)
            steps.append(control.loop_step(self.block(inner[0], (), statement.body)[1], watchdog))
        elif isinstance(statement, For):
            (counter,), body = self.block(inner[0], (statement.counter,), statement.body)
            steps.append(control.for_step(counter, slots.of(statement.start), slots.of(statement.stop), body))
        elif isinstance(statement, Break):
            steps.append(control.break_step)
        elif isinstance(statement, Breakpoint):
            steps.append(breakpoint_step(statement, self._all(statement.args)))
        else:
            raise DeviceError("the simulator runs a kernel only after its reports have been lowered")

    def _computation(self, statement: Op | Access | Call, targets: list[int], args: list[int]) -> Step:
        if isinstance(statement, Op):
            if OPERATIONS[statement.name].reference:
                return arithmetic_step(statement, targets[0], args)
            if statement.name in TILE_OPERATIONS:
                return tile_operation_step(statement, targets, args)
            if statement.name in ASYNC_OPERATIONS:
                return async_operation_step(statement)
            return cooperation_step(statement, targets, args)
        if isinstance(statement, Access):
            index, guard = self._all((statement.index, statement.guard))
            is_read = any(self._slots.lives[result].is_read for result in statement.results)
            if statement.form in TILE_FORMS:
                return tile_access_step(statement, index)
            step = access_step(statement, targets, args, index, guard, is_read)
            if statement.form == ASYNC and args:
                return async_store_step(step, (index, guard, *args), args)
            return fragments_step(statement, step, targets) if statement.form in FRAGMENT_FORMS else step
        if statement.function not in self._callees:
            self._callees[statement.function] = Routine(statement.function, self._callees)
        return _call(self._callees[statement.function], targets, args)


def _birth(slot: int, lanes_at_birth: int, zero: Values) -> Step:
    def step(frame: Frame) -> None:
        frame[slot] = zero
        frame[lanes_at_birth] = frame[0].active.count

    return step


def _merge(slot: int, lanes_at_birth: int, source: int) -> Step:
    def step(frame: Frame) -> None:
        active = frame[0].active
        if active.count == frame[lanes_at_birth]:
            frame[slot] = frame[source]
        else:
            frame[slot] = np.where(active.mask, frame[source], frame[slot])

    return step


def _call(routine: Routine, targets: list[int], args: list[int]) -> Step:
    def step(frame: Frame) -> None:
        for target, value in zip(targets, routine(frame[0], [frame[arg] for arg in args]), strict=True):
            frame[target] = value

    return step
