"""Index analysis: finds the integers and conditions that are made of thread ids and parameters alone.

These "known" values can be computed at a kernel's entry, and put in affine form, which is what versioning and
vectorised accesses need.
"""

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
_MAX_DEPTH = 100  # operations in a chain, which keeps recursion shallow


class Affine(NamedTuple):
    """A sum of multiples of variables and a constant, modulo 2**32."""

    terms: dict[Var, int]
    constant: int

    def plus(self, other: Affine, factor: int = 1) -> Affine:
        terms = dict(self.terms)
        for var, multiple in other.terms.items():
            terms[var] = I32.wrap(terms.get(var, 0) + factor * multiple)
        kept = {var: multiple for var, multiple in terms.items() if multiple}
        return Affine(kept, I32.wrap(self.constant + factor * other.constant))


_ZERO = Affine({}, 0)


class IndexAnalysis:
    """A kernel's known values. They include a loop's counter, if its bounds are the same for a thread's elements."""

    def __init__(self, kernel: Kernel, coarsened_id: Var | None) -> None:
        """`coarsened_id` is the id that differs between the elements of one thread."""
        self.coarsened_id = coarsened_id
        self.ids = frozenset(axis.thread for axis in kernel.axes)
        self.loops: dict[Var, For] = {}
        self.definitions: dict[Atom, Op] = {}
        # The ids and counters behind each known variable.
        self._sources: dict[Atom, frozenset[Var]] = dict.fromkeys(kernel.params, _NONE)
        self._sources.update({var: frozenset({var}) for var in self.ids})
        self._forms: dict[Atom, Affine] = {}
        depths: dict[Atom, int] = {}
        for statement in walk(kernel.body):
            if isinstance(statement, Op) and _is_recomputable(statement) and all(map(self.knows, statement.args)):
                (result,) = statement.results
                depths[result] = 1 + max(depths.get(arg, 0) for arg in statement.args)
                if depths[result] <= _MAX_DEPTH:
                    self.definitions[result] = statement
                    self._sources[result] = _NONE.union(*map(self.sources, statement.args))
            elif isinstance(statement, For) and self._is_fixed(statement.start) and self._is_fixed(statement.stop):
                self.loops[statement.counter] = statement
                self._sources[statement.counter] = frozenset({statement.counter})

    def _is_fixed(self, bound: Atom) -> bool:
        return bound.type is I32 and self.knows(bound) and not self.varying(bound)

    def knows(self, atom: Atom) -> bool:
        return isinstance(atom, Const) or atom in self._sources

    def sources(self, atom: Atom) -> frozenset[Var]:
        return self._sources.get(atom, _NONE)

    def varying(self, atom: Atom) -> set[Var]:
        """The ids and counters behind it that take several values in one thread."""
        return {var for var in self.sources(atom) if var is self.coarsened_id or var in self.loops}

    def affine(self, atom: Atom) -> Affine:
        """The affine form of a known `i32` or `u32`."""
        if atom not in self._forms:
            self._forms[atom] = self._decompose(atom)
        return self._forms[atom]

    def _decompose(self, atom: Atom) -> Affine:
        if isinstance(atom, Const):
            return Affine({}, I32.wrap(atom.value))
        op = self.definitions.get(atom)
        if op and op.args[0].type in (I32, U32):
            first, last = op.args[0], op.args[-1]
            if op.name in ("copy", "cast", "bitcast"):
                return self.affine(first)
            if op.name in ("add", "sub"):
                return self.affine(first).plus(self.affine(last), 1 if op.name == "add" else -1)
            if op.name == "neg":
                return _ZERO.plus(self.affine(first), -1)
            if op.name == "mul" and isinstance(last, Const):
                return _ZERO.plus(self.affine(first), last.value)
        return Affine({atom: 1}, 0)

    def evaluate(self, builder: Builder, atom: Atom, values: dict[Atom, Atom]) -> Atom:
        """Emits a known value anew from the ids in `values`, which also memoises. Range assumptions are dropped."""
        if atom not in values and (op := self.definitions.get(atom)):
            args = [self.evaluate(builder, arg, values) for arg in op.args]
            values[atom] = args[0] if op.name == "copy" else builder.op(op.name, *args, to=atom.type)
        return values.get(atom, atom)

    def total(self, builder: Builder, terms: Mapping[Var, int], values: dict[Atom, Atom]) -> Atom:
        result: Atom = Const(I32, 0)
        for var, multiple in terms.items():
            term = builder.cast(self.evaluate(builder, var, values), I32)
            term = builder.with_number("mul", term, abs(multiple))
            result = builder.op("add" if multiple > 0 else "sub", result, term)
        return result


def _is_recomputable(op: Op) -> bool:
    """Whether a second copy gives the same value. Not for floats: a driver needn't round both alike."""
    if OPERATIONS[op.name].reference is None or op.name in TRAPPING or op.results[0].mutable:
        return False
    return not any(atom.type.is_float for atom in (*op.results, *op.args))
