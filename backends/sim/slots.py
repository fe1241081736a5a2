"""Register allocation for the interpreter: each variable's live range, and its slot in a routine's frame.

A slot is handed on as soon as its variable is dead, which frees the old value at no cost while running.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shoal.backends.sim.batch import Frame
from shoal.dsl.ir.nodes import Atom, Const, For, If, Op, Statement, Var
from shoal.dsl.ir.walk import blocks, defined, operands


class BlockScope:
    """One list of statements. They are numbered from 1; at 0 are the parameters or the loop's counter."""

    __slots__ = ("births", "current", "deaths", "in_loop", "inner", "open", "parent", "position")

    def __init__(self, parent: BlockScope | None, is_loop: bool) -> None:
        self.parent: BlockScope = parent or self
        self.position: int = parent.current if parent else 0
        self.in_loop: bool = is_loop or (parent is not None and parent.in_loop)
        self.current: int = 0
        self.open = True
        self.inner: dict[int, list[BlockScope]] = {}
        self.births: dict[int, list[Var]] = {}
        self.deaths: dict[int, list[Var]] = {}


class LiveRange:
    """A variable is mentioned only in statements `first` to `last` of `home`.

    It is `fresh` if the first of them is itself an assignment to it, so that no lane can see an older value.
    """

    __slots__ = ("assignments", "first", "fresh", "home", "is_read", "last")

    def __init__(self, home: BlockScope, fresh: bool) -> None:
        self.home = home
        self.first = self.last = home.current
        self.fresh = fresh
        self.assignments = 0
        self.is_read = False

    @property
    def is_merged(self) -> bool:
        """Whether an assignment may have to leave other lanes' values as they were."""
        return not self.fresh or self.assignments > 1

    def move_out(self) -> None:
        self.first = self.last = self.home.position
        self.home = self.home.parent
        self.fresh = False


class Slots:
    def __init__(self, params: Sequence[Var], body: Sequence[Statement], results: Sequence[Atom]) -> None:
        self.template: Frame = [None]
        self.lives: dict[Var, LiveRange] = {}
        self.variables: dict[Var, int] = {}  # in order of birth
        self._constants: dict[Const, int] = {}
        self._free: list[int] = []
        self.root = BlockScope(None, is_loop=False)
        self._scan(self.root, params, body)
        self.root.current += 1
        self._mention(self.root, results, ())
        for variable, life in self.lives.items():
            while not life.fresh and life.home.in_loop:  # its value may pass from one iteration to the next
                life.move_out()
            life.home.births.setdefault(life.first, []).append(variable)
            life.home.deaths.setdefault(life.last, []).append(variable)

    def of(self, atom: Atom) -> int:
        if isinstance(atom, Var):
            return self.variables[atom]
        slot = self._constants.get(atom)
        if slot is None:
            slot = self._constants[atom] = self._new(atom.type.dtype.type(atom.value))
        return slot

    def take(self) -> int:
        return self._free.pop() if self._free else self._new(None)

    def reserve(self) -> int:
        """A slot that nothing else ever uses."""
        return self._new(None)

    def give_back(self, slot: int) -> None:
        self._free.append(slot)

    def _new(self, value: Any) -> int:
        self.template.append(value)
        return len(self.template) - 1

    def _scan(self, scope: BlockScope, entering: Sequence[Var], body: Sequence[Statement]) -> None:
        self._mention(scope, (), entering)
        for scope.current, statement in enumerate(body, 1):
            if type(statement) is Op:
                self._mention(scope, statement.args, statement.results)
                continue
            counters = (statement.counter,) if isinstance(statement, For) else ()
            self._mention(scope, operands(statement), () if counters else defined(statement))
            for block in blocks(statement):
                inner = BlockScope(scope, is_loop=not isinstance(statement, If))
                scope.inner.setdefault(scope.current, []).append(inner)
                self._scan(inner, counters, block)
                inner.open = False

    def _mention(self, scope: BlockScope, read: Sequence[Atom], assigned: Sequence[Var]) -> None:
        for atom in read:
            if isinstance(atom, Var):
                self._extend(scope, atom, False).is_read = True
        for variable in assigned:
            self._extend(scope, variable, True).assignments += 1

    def _extend(self, scope: BlockScope, variable: Var, assigning: bool) -> LiveRange:
        life = self.lives.get(variable)
        if life is None:
            life = self.lives[variable] = LiveRange(scope, assigning)
        else:
            while not life.home.open:
                life.move_out()
            life.last = life.home.current
        return life
