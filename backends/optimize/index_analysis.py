"""The integers and conditions that a thread could work out before it starts: those made of ids and parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from shoal.backends.optimize.if_conversion import TRAPPING
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import Atom, Const, For, Kernel, Op, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.walk import walk
from shoal.dsl.scalars import I32, U32

_NONE: frozenset[Var] = frozenset()
_DEEPEST = 100  # operations in a chain, which keeps recursion shallow


class Linear(NamedTuple):
    """A sum of multiples of variables and a constant, modulo 2**32."""

    terms: dict[Var, int]
    constant: int

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        terms = dict(self.terms)
        for var, multiple in other.terms.items():
            terms[var] = I32.wrap(terms.get(var, 0) + factor * multiple)
        kept = {var: multiple for var, multiple in terms.items() if multiple}
        return Linear(kept, I32.wrap(self.constant + factor * other.constant))


_ZERO = Linear({}, 0)


class Foresight:
    """A loop's counter is foreseen too, as a range, if its bounds are the same for all of a thread's elements."""

    def __init__(self, kernel: Kernel, stepping: Var | None) -> None:
        """`stepping` is the id that differs between the elements of one thread."""
        self.stepping = stepping
        self.ids = frozenset(axis.thread for axis in kernel.axes)
        self.loops: dict[Var, For] = {}
        self.definitions: dict[Atom, Op] = {}
        # The ids and counters behind each foreseen variable.
        self._sources: dict[Atom, frozenset[Var]] = dict.fromkeys(kernel.params, _NONE)
        self._sources.update({var: frozenset({var}) for var in self.ids})
        self._forms: dict[Atom, Linear] = {}
        depths: dict[Atom, int] = {}
        for statement in walk(kernel.body):
            if isinstance(statement, Op) and _is_foreseeable(statement) and all(map(self.knows, statement.args)):
                (result,) = statement.results
                depths[result] = 1 + max(depths.get(arg, 0) for arg in statement.args)
                if depths[result] <= _DEEPEST:
                    self.definitions[result] = statement
                    self._sources[result] = _NONE.union(*map(self.sources, statement.args))
            elif isinstance(statement, For) and self._is_fixed(statement.start) and self._is_fixed(statement.stop):
                self.loops[statement.counter] = statement
                self._sources[statement.counter] = frozenset({statement.counter})

    def _is_fixed(self, bound: Atom) -> bool:
        return bound.type is I32 and self.knows(bound) and not self.ranged(bound)

    def knows(self, atom: Atom) -> bool:
        return isinstance(atom, Const) or atom in self._sources

    def sources(self, atom: Atom) -> frozenset[Var]:
        return self._sources.get(atom, _NONE)

    def ranged(self, atom: Atom) -> set[Var]:
        """What it depends on that takes several values in one thread."""
        return {var for var in self.sources(atom) if var is self.stepping or var in self.loops}

    def linear(self, atom: Atom) -> Linear:
        """For a foreseen `i32` or `u32`."""
        if atom not in self._forms:
            self._forms[atom] = self._decompose(atom)
        return self._forms[atom]

    def _decompose(self, atom: Atom) -> Linear:
        if isinstance(atom, Const):
            return Linear({}, I32.wrap(atom.value))
        op = self.definitions.get(atom)
        if op and op.args[0].type in (I32, U32):
            first, last = op.args[0], op.args[-1]
            if op.name in ("copy", "cast", "bitcast"):
                return self.linear(first)
            if op.name in ("add", "sub"):
                return self.linear(first).plus(self.linear(last), 1 if op.name == "add" else -1)
            if op.name == "neg":
                return _ZERO.plus(self.linear(first), -1)
            if op.name == "mul" and isinstance(last, Const):
                return _ZERO.plus(self.linear(first), last.value)
        return Linear({atom: 1}, 0)

    def evaluate(self, builder: Builder, atom: Atom, values: dict[Atom, Atom]) -> Atom:
        """Computes it from the ids in `values`, where it notes what it finds. Assumptions are left behind."""
        if atom not in values and (op := self.definitions.get(atom)):
            args = [self.evaluate(builder, arg, values) for arg in op.args]
            values[atom] = args[0] if op.name == "copy" else builder.op(op.name, *args, to=atom.type)
        return values.get(atom, atom)

    def total(self, builder: Builder, terms: Mapping[Var, int], values: dict[Atom, Atom]) -> Atom:
        result: Atom = Const(I32, 0)
        for var, multiple in terms.items():
            term = builder.cast(self.evaluate(builder, var, values), I32)
            result = builder.op(
                "add" if multiple > 0 else "sub", result, builder.with_number("mul", term, abs(multiple))
            )
        return result


def _is_foreseeable(op: Op) -> bool:
    """Floats aren't: a driver needn't round two copies of one expression alike."""
    if OPERATIONS[op.name].reference is None or op.name in TRAPPING or op.results[0].mutable:
        return False
    return not any(atom.type.is_float for atom in (*op.results, *op.args))
