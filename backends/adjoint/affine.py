"""Integers as affine functions of the thread's position, for one launch whose parameters are known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shoal.backends.lower.queries import width
from shoal.dsl.ir.nodes import Access, Atom, Const, For, Kernel, Op, Statement, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.simplify import fold
from shoal.dsl.ir.walk import defined, walk


class Affine(NamedTuple):
    """The dot product of `slopes` with the thread's position, plus something from `low` to `high`."""

    slopes: tuple[int, ...]
    low: int
    high: int

    def plus(self, other: Affine) -> Affine:
        return Affine(tuple(map(int.__add__, self.slopes, other.slopes)), self.low + other.low, self.high + other.high)

    def times(self, factor: int) -> Affine:
        low, high = sorted((self.low * factor, self.high * factor))
        return Affine(tuple(slope * factor for slope in self.slopes), low, high)

    @property
    def is_constant(self) -> bool:
        return self.low == self.high and not any(self.slopes)


def definitions_in(kernel: Kernel) -> dict[Atom, Statement]:
    return {var: statement for statement in walk(kernel.body) for var in defined(statement) if not var.mutable}


class AffineAnalysis:
    def __init__(
        self, kernel: Kernel, definitions: Mapping[Atom, Statement], shape: Sequence[int], params: Mapping[Var, int]
    ) -> None:
        self._definitions, self._shape = definitions, shape
        self._known: dict[Atom, Affine] = {var: self._between(value, value) for var, value in params.items()}
        for position, axis in enumerate(kernel.axes):
            slopes = tuple(int(k == position and size > 1) for k, size in enumerate(shape))
            self._known[axis.thread] = Affine(slopes, 0, 0)

    def of(self, atom: Atom) -> Affine:
        if atom not in self._known:
            found = self._derived(self._definitions.get(atom)) if not atom.type.is_float else None
            low, high = self.bounds(found) if found else (0, 0)
            wraps = low < atom.type.lowest or high > atom.type.highest
            self._known[atom] = found if found and not wraps else self._between(atom.low, atom.high)
        return self._known[atom]

    def assume(self, atom: Atom, low: int, high: int) -> None:
        """Narrows an atom. This has to come before anything that depends on it is asked for."""
        known_low, known_high = self.bounds(self.of(atom))
        low = max(low, known_low)
        self._known[atom] = self._between(low, max(low, min(high, known_high)))

    def bounds(self, value: Affine) -> tuple[int, int]:
        reaches = [slope * (size - 1) for slope, size in zip(value.slopes, self._shape, strict=True)]
        return value.low + sum(min(0, r) for r in reaches), value.high + sum(max(0, r) for r in reaches)

    def max_trips(self, loop: For) -> int:
        return max(0, self.bounds(self.of(loop.stop).plus(self.of(loop.start).times(-1)))[1])

    def are_private(self, accesses: Sequence[Access]) -> bool:
        """Whether no byte that one thread reaches by these accesses is reached by another."""
        spans = [
            self.of(access.index)
            .times(access.stride)
            .plus(self._between(access.offset, access.offset + width(access) * access.element.size - 1))
            for access in accesses
        ]
        if len({span.slopes for span in spans}) != 1:
            return False
        reach = max(span.high for span in spans) - min(span.low for span in spans) + 1
        for slope, size in sorted(zip(map(abs, spans[0].slopes), self._shape, strict=True)):
            if size > 1 and slope < reach:
                return False
            reach += slope * (size - 1)
        return True

    def _between(self, low: int, high: int) -> Affine:
        return Affine((0,) * len(self._shape), low, high)

    def _derived(self, statement: Statement | None) -> Affine | None:
        if isinstance(statement, For):
            start = self.of(statement.start)
            return start._replace(high=max(start.high, start.high + self.max_trips(statement) - 1))
        if not isinstance(statement, Op) or not statement.args or any(arg.type.is_float for arg in statement.args):
            return None
        name, operation, args = statement.name, OPERATIONS[statement.name], list(map(self.of, statement.args))
        if operation.reference and all(arg.is_constant for arg in args):
            constants = tuple(Const(atom.type, arg.low) for atom, arg in zip(statement.args, args, strict=True))
            number = fold(operation, constants, statement.results[0].type).low
            return self._between(number, number)
        is_affine = name in ("copy", "cast", "add", "sub", "neg", "mul", "min", "max", "floordiv", "shr")
        if not is_affine or not statement.results[0].type.is_int:
            return None
        a, b = args[0], args[-1]
        if name in ("copy", "cast", "neg"):
            return a.times(-1) if name == "neg" else a
        if name in ("add", "sub"):
            return a.plus(b.times(-1) if name == "sub" else b)
        (a_low, a_high), (b_low, b_high) = self.bounds(a), self.bounds(b)
        if name == "mul":
            return a.times(b.low) if b.is_constant else b.times(a.low) if a.is_constant else None
        if name in ("floordiv", "shr"):
            if not b.is_constant or b.low < 1 or (name == "shr" and b.low > 63):
                return None
            divisor = b.low if name == "floordiv" else 1 << b.low
            return a if divisor == 1 else self._between(a_low // divisor, a_high // divisor)
        if a_high <= b_low or b_high <= a_low:
            return a if (a_high <= b_low) == (name == "min") else b
        choose = min if name == "min" else max
        return self._between(choose(a_low, b_low), choose(a_high, b_high))
