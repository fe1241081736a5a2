"""Uniformity analysis, as in WGSL: proves that all the threads which a barrier or collective waits for reach it."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from shoal.dsl.diagnostics import NOWHERE, CompileError, Span
from shoal.dsl.ir.nodes import Access, Atom, Break, For, If, Kernel, Loop, Memory, Op, Statement, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.walk import operands

_GROUP, _SUBGROUP, _THREAD = range(3)  # the widest set of threads that agree on a value
_SUBGROUP_RESULTS = ("ballot", "subgroup_sum", "subgroup_uniform")


class _Control(NamedTuple):
    """How threads may differ in reaching a statement, and the condition that is to blame."""

    level: int = _GROUP
    cause: Span = NOWHERE


def check_uniformity(kernel: Kernel, unwritten_loads: Collection[Var], subgroup_ids: Collection[Var]) -> None:
    """`unwritten_loads` come through parameters that the kernel never writes."""
    analysis = _Analysis(unwritten_loads, subgroup_ids)
    analysis.levels.update((axis.thread, _THREAD) for axis in kernel.axes)
    while analysis.changed:
        analysis.changed = False
        analysis.visit(kernel.body, _Control(), None)


class _Analysis:
    def __init__(self, unwritten_loads: Collection[Var], subgroup_ids: Collection[Var]) -> None:
        self.unwritten_loads = unwritten_loads
        self.subgroup_ids = subgroup_ids
        self.levels: dict[Atom | Memory, int] = {}
        self.causes: dict[Atom | Memory, Span] = {}  # of the flags that stand for an early exit
        self.exits: dict[Statement, _Control] = {}
        self.changed = True

    def level(self, atoms: Iterable[Atom]) -> int:
        highest = _GROUP
        for atom in atoms:
            if type(atom) is Var and (level := self.levels.get(atom, _GROUP)) > highest:
                highest = level
        return highest

    def raise_to(self, holder: Atom | Memory, level: int, control: _Control) -> None:
        if level < control.level:
            level = control.level
        if level and level > self.levels.get(holder, _GROUP):
            self.levels[holder] = level
            # Only what is assigned again can reach a statement that has already been visited.
            self.changed |= isinstance(holder, Memory) or holder.mutable
            if isinstance(holder, Var) and holder.name == "running":
                self.causes[holder] = control.cause

    def under(self, control: _Control, statement: If | For) -> _Control:
        atoms = operands(statement)
        level = self.level(atoms)
        return _Control(level, self.causes.get(atoms[0], statement.span)) if level > control.level else control

    def visit(self, body: Sequence[Statement], control: _Control, loop: Statement | None) -> None:
        for statement in body:
            if isinstance(statement, Op):
                level = self.result_of(statement, control)
                for result in statement.results:
                    self.raise_to(result, level, control)
            elif isinstance(statement, Access):
                self.access(statement, control)
            elif isinstance(statement, If):
                inner = self.under(control, statement)
                self.visit(statement.then, inner, loop)
                self.visit(statement.otherwise, inner, loop)
            elif isinstance(statement, Loop | For):
                inner = max(control, self.exits.get(statement, control), key=lambda each: each.level)
                if isinstance(statement, For):
                    inner = self.under(inner, statement)
                    self.raise_to(statement.counter, _GROUP, inner)
                self.visit(statement.body, inner, statement)
            elif isinstance(statement, Break) and loop and control.level > self.exits.get(loop, _Control()).level:
                self.exits[loop], self.changed = control, True

    def result_of(self, statement: Op, control: _Control) -> int:
        name, scope = statement.name, OPERATIONS[statement.name].scope
        if scope:
            _require(statement.span, control, scope, "barrier" if statement.name.endswith("barrier") else "collective")
            if name == "shuffle":
                return max(_SUBGROUP, self.level(statement.args[1:]))
            return _SUBGROUP if name in _SUBGROUP_RESULTS else _THREAD
        if statement.results and statement.results[0] in self.subgroup_ids:
            return _SUBGROUP
        return _THREAD if name in ("local_index", "hardware_lane") else self.level(statement.args)

    def access(self, statement: Access, control: _Control) -> None:
        level = self.level(operands(statement))
        if statement.memory.space == "local":
            if statement.args:
                self.raise_to(statement.memory, level, control)
            level = max(level, self.levels.get(statement.memory, _GROUP))
        elif statement.uniform:
            _require(statement.span, control, "group", "collective")
        elif statement.results and statement.results[0] not in self.unwritten_loads:
            level = _THREAD
        for result in statement.results:
            self.raise_to(result, level, control)


def _require(span: Span, control: _Control, scope: str, what: str) -> None:
    if control.level > (_GROUP if scope == "group" else _SUBGROUP):
        what = "collective" if span.internal and span.blamed() is not span else what
        raise CompileError(
            f"only some threads of the {scope} may reach this {what}, because this condition isn't uniform:\n"
            f"{control.cause.blamed().show()}\nthe {what} is",
            span,
            f"move the {what} out from under the condition; rather than leave early, guard the work with if",
        )
