"""Recompute or store: how the reverse of each block gets the values that the block computed.

The reverse of a block begins by running the block again, as far as that is possible from what enclosing blocks have
restored. What can't be had so is stored by the forward sweep: a loop-carried variable, a load of memory that the kernel
may have written, or another thread's value. Dead code elimination then leaves only what the derivative needs.
"""

from __future__ import annotations

from collections.abc import Collection

from shoal.backends.adjoint.scopes import Scope, Scopes
from shoal.dsl.ir.nodes import Access, Atom, Break, For, Loop, Op, Statement, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.walk import defined, operands


def is_pure(statement: Statement) -> bool:
    """Whether it is an operation that depends on its operands and the thread's position alone."""
    return isinstance(statement, Op) and bool(statement.results) and not OPERATIONS[statement.name].scope


class Recomputable:
    """The statements of one block, at any depth, that can run again at the start of its reverse."""

    def __init__(self, scopes: Scopes, scope: Scope, first_accesses: Collection[Access]) -> None:
        self._scopes, self._scope, self._first = scopes, scope, first_accesses
        self._lost: set[Statement | Atom] = set()
        self._local: dict[Var, bool] = {}
        count = -1
        while count != (count := len(self._lost)):
            self._visit(scope, False, None)

    def __contains__(self, statement: Statement) -> bool:
        return statement not in self._lost

    def _is_lost(self, atom: Atom) -> bool:
        if isinstance(atom, Var) and atom.mutable:
            if atom not in self._local:
                self._local[atom] = self._scope.encloses(self._scopes.homes[atom])
            return not self._local[atom] or atom in self._lost
        return atom in self._lost

    def _visit(self, scope: Scope, is_control_lost: bool, loop: Statement | None) -> None:
        for statement in scope.body:
            is_lost = is_control_lost or statement in self._lost or any(map(self._is_lost, operands(statement)))
            if isinstance(statement, Break):
                if is_lost and loop:
                    self._lost.add(loop)
                is_lost = is_lost or loop is None
            elif statement in self._scopes.inside:
                for inner in self._scopes.inside[statement]:
                    self._visit(inner, is_lost, statement if isinstance(statement, Loop | For) else loop)
            else:
                is_first_load = isinstance(statement, Access) and statement.kind == "load" and statement in self._first
                is_lost = is_lost or not (is_pure(statement) or is_first_load)
            if is_lost:
                self._lost.add(statement)
                # The block's own values are never lost: those that can't be recomputed are stored.
                is_nested = scope is not self._scope or isinstance(statement, For)
                self._lost.update(var for var in defined(statement) if is_nested or var.mutable)
