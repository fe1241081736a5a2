"""The normal form that differentiation starts from. It is as near to SSA as the IR can come.

- A loop with a `break` has exactly one, at the end of its body, and counts its trips.
- An immutable variable is used only in the block that defines it, and in those inside that.
- A mutable variable stands for a phi. Only copies read it: after a branch or loop, and at the top of a loop's body.
- Floats move through memory and between lanes as floats, never as packed words.
- Values are `nudged` only if the kernel uses a `basis_vector`, since nothing else needs them apart.
- Reports are gone, since the kernel itself has made them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shoal.backends.adjoint.scopes import Scope, Scopes
from shoal.backends.adjoint.unpacking import Unpacker
from shoal.backends.lower.queries import breaks, operation_names
from shoal.backends.lower.rewrite import like, zero_of
from shoal.backends.optimize.dead_code import remove_dead
from shoal.backends.optimize.propagation import propagate
from shoal.dsl.ir.nodes import (
    FALSE,
    TRUE,
    Atom,
    Break,
    Breakpoint,
    Const,
    For,
    If,
    Kernel,
    Loop,
    Op,
    Report,
    Statement,
    Var,
)
from shoal.dsl.ir.walk import defined, walk
from shoal.dsl.scalars import BOOL, I32


class NormalForm(NamedTuple):
    kernel: Kernel
    trips: dict[Statement, Atom]  # for each loop with a `break`: how often its body began, defined after it


def normal_form(kernel: Kernel) -> NormalForm:
    exits = _SingleExits()
    silent = replace(kernel, body=_silenced(kernel.body))
    body = exits.block(remove_dead(propagate(silent, is_for_adjoint=True)).body)
    versions = _Versions(Scopes(body), exits.counters, kernel.group_size)
    return NormalForm(replace(kernel, body=versions.scope(versions.scopes.root)), versions.trips)


def _silenced(body: Sequence[Statement]) -> list[Statement]:
    kept: list[Statement] = []
    for statement in body:
        if isinstance(statement, If):
            kept.append(replace(statement, then=_silenced(statement.then), otherwise=_silenced(statement.otherwise)))
        elif isinstance(statement, Loop | For):
            kept.append(replace(statement, body=_silenced(statement.body)))
        elif not isinstance(statement, Report | Breakpoint):
            kept.append(statement)
    return kept


def _always_breaks(body: Sequence[Statement]) -> bool:
    last = body[-1] if body else None
    return isinstance(last, Break) or (
        isinstance(last, If) and _always_breaks(last.then) and _always_breaks(last.otherwise)
    )


class _SingleExits:
    """Turns each `break` into the clearing of a flag, which is tested at the end of the loop's body."""

    def __init__(self) -> None:
        self.counters: dict[Statement, Var] = {}

    def block(self, body: Sequence[Statement], running: Var | None = None) -> list[Statement]:
        result: list[Statement] = []
        for position, statement in enumerate(body):
            if isinstance(statement, Loop | For):
                result += self._loop(statement)
            elif isinstance(statement, Break):
                assert running
                return [*result, Op("copy", (running,), (FALSE,), statement.span)]
            elif not isinstance(statement, If):
                result.append(statement)
            elif breaks(statement):
                assert running
                return result + self._exit(statement, list(body[position + 1 :]), running)
            else:
                result.append(self._branch(statement, statement.then, statement.otherwise, running))
        return result

    def _branch(self, old: If, then: Sequence[Statement], otherwise: Sequence[Statement], running: Var | None) -> If:
        return replace(old, then=self.block(then, running), otherwise=self.block(otherwise, running))

    def _exit(self, branch: If, rest: list[Statement], running: Var) -> list[Statement]:
        if _always_breaks(branch.then):
            return [self._branch(branch, branch.then, branch.otherwise + rest, running)]
        if _always_breaks(branch.otherwise) or not rest:
            return [self._branch(branch, branch.then + rest, branch.otherwise, running)]
        first = self._branch(branch, branch.then, branch.otherwise, running)
        return [first, If(running, self.block(rest, running), [], branch.span)]

    def _loop(self, loop: Loop | For) -> list[Statement]:
        if isinstance(loop, For) and not any(map(breaks, loop.body)):
            return [replace(loop, body=self.block(loop.body))]
        span, scalar = loop.span, loop.counter.type if isinstance(loop, For) else I32
        running, trips, more = Var(BOOL, "running", mutable=True), Var(scalar, "trips", mutable=True), Var(scalar)
        body = [
            Op("add", (more,), (trips, Const(scalar, 1)), span),
            Op("copy", (trips,), (more,), span),
            Op("copy", (running,), (TRUE,), span),
            *self.block(loop.body, running),
            If(running, [], [Break(span)], span),
        ]
        rewritten = replace(loop, body=body)
        self.counters[rewritten] = trips
        return [Op("copy", (trips,), (Const(scalar, 0),), span), rewritten]


class _Versions(Unpacker):
    """`values` maps each old variable to the immutable atom that is its present version."""

    def __init__(self, scopes: Scopes, counters: dict[Statement, Var], group_size: int) -> None:
        super().__init__(group_size)
        self.renames = True
        self.scopes = scopes
        self.trips: dict[Statement, Atom] = {}
        self._counters = counters
        self._nudges = "basis_vector" in operation_names(scopes.root.body)
        self._phis: dict[Var, Var] = {}  # for the old variables that are mutable, or outlive their block

    def atom(self, old: Atom) -> Atom:
        return self.values.get(old, old)

    def define(self, old: Var) -> Var:
        new = self.values[old] = like(old)
        return new

    def bind(self, old: Var, value: Atom) -> None:
        self.values[old] = value

    def op(self, op: Op) -> None:
        if op.name == "nudged":
            self.bind(op.results[0], self.atom(op.args[self._nudges]))
        else:
            super().op(op)

    def scope(self, scope: Scope, carried: Sequence[Var] = ()) -> list[Statement]:
        with self.builder.block() as body:
            for old in scope.variables:
                self._phis[old] = self.builder.variable(zero_of(old.type), old.name)
                self.values[old] = zero_of(old.type)
            self._read(carried)
            if isinstance(scope.owner, For):
                self._write([scope.owner.counter])
            for statement in scope.body:
                self.statements([statement])
                if not isinstance(statement, For):
                    self._write(defined(statement))
        for old in scope.variables:
            del self._phis[old]
        return body

    def _write(self, variables: Sequence[Var]) -> None:
        for old in variables:
            if old in self._phis:
                self.builder.assign(self._phis[old], self.values[old])

    def _read(self, variables: Sequence[Var]) -> None:
        for old in variables:
            self.values[old] = self.builder.snapshot(self._phis[old])

    def _assigned(self, statement: Statement) -> list[Var]:
        return list({var: None for inner in walk([statement]) for var in defined(inner) if var in self._phis})

    def branch(self, branch: If) -> None:
        condition, assigned = self.atom(branch.condition), self._assigned(branch)
        before, bodies = {var: self.values[var] for var in assigned}, []
        for scope in self.scopes.inside[branch]:
            bodies.append(self.scope(scope))
            self.values.update(before.items())
        self.builder.body.append(If(condition, bodies[0], bodies[1], branch.span))
        self._read(assigned)

    def loop(self, loop: Loop) -> None:
        carried = self._assigned(loop)
        self._close(loop, Loop(self.scope(self.scopes.inside[loop][0], carried), loop.span), carried)

    def counted(self, loop: For) -> None:
        start, stop, carried = self.atom(loop.start), self.atom(loop.stop), self._assigned(loop)
        counter = self.define(loop.counter)
        body = self.scope(self.scopes.inside[loop][0], [var for var in carried if var is not loop.counter])
        self._close(loop, For(counter, start, stop, body, loop.span), carried)

    def _close(self, old: Statement, new: Statement, carried: Sequence[Var]) -> None:
        self.builder.body.append(new)
        self._read(carried)
        if old in self._counters:
            self.trips[new] = self.values[self._counters[old]]
