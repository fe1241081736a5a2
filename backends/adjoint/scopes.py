"""The tree of a kernel's blocks, and the block to which each variable belongs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from shoal.dsl.ir.nodes import Atom, For, Loop, Statement, Var
from shoal.dsl.ir.walk import blocks, defined, operands


@dataclass(eq=False)
class Scope:
    """One block. `owner` is the branch or loop, among its parent's statements, whose block it is."""

    body: list[Statement]
    parent: Scope | None = None
    owner: Statement | None = None
    depth: int = 0
    variables: list[Var] = field(default_factory=list)  # the mutable ones whose home this is

    def outward(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def encloses(self, other: Scope) -> bool:
        return self in other.outward()

    @property
    def is_loop(self) -> bool:
        return isinstance(self.owner, Loop | For)

    @property
    def is_in_loop(self) -> bool:
        return any(scope.is_loop for scope in self.outward())


def common_scope(a: Scope, b: Scope) -> Scope:
    """The innermost scope that encloses both."""
    while a is not b:
        deeper, other = (a, b) if a.depth >= b.depth else (b, a)
        assert deeper.parent
        a, b = deeper.parent, other
    return a


class Scopes:
    """A variable's *home* is the innermost scope that encloses all mentions of it."""

    def __init__(self, body: list[Statement]) -> None:
        self.root = Scope(body)
        self.of: dict[Statement, Scope] = {}
        self.inside: dict[Statement, list[Scope]] = {}
        self.definitions: dict[Atom, Statement] = {}  # the first, for a mutable variable
        self.homes: dict[Var, Scope] = {}
        self._scan(self.root)
        for var, home in self.homes.items():
            if var.mutable or (var in self.definitions and home is not self.scope_of(var)):
                home.variables.append(var)

    def scope_of(self, atom: Atom) -> Scope:
        """Where an immutable atom is defined."""
        statement = self.definitions.get(atom)
        if isinstance(statement, For):
            return self.inside[statement][0]
        return self.of[statement] if statement else self.root

    def _scan(self, scope: Scope) -> None:
        for statement in scope.body:
            self.of[statement] = scope
            inside = [Scope(block, scope, statement, scope.depth + 1) for block in blocks(statement)]
            for atom in operands(statement):
                if isinstance(atom, Var):
                    self._mention(atom, scope if atom in self.definitions else self.root)
            for var in defined(statement):
                self.definitions.setdefault(var, statement)
                self._mention(var, inside[0] if inside else scope)
            if inside:
                self.inside[statement] = inside
            for inner in inside:
                self._scan(inner)

    def _mention(self, var: Var, scope: Scope) -> None:
        self.homes[var] = common_scope(self.homes.get(var, scope), scope)
