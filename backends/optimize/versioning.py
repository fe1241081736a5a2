"""Chooses conditions that nearly always hold, so that one test at the start selects a body that needn't make them.

They are the checks of foreseen indices, and the branches that keep a stencil off the edges. A thread that loses the bet
runs the kernel as it was written.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shoal.backends.lower.queries import accesses
from shoal.backends.lower.rewrite import Rewriter
from shoal.backends.optimize.index_analysis import Foresight
from shoal.backends.optimize.propagation import clean_up
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import TRUE, Atom, Const, If, Kernel, Op, Report, Statement, Var
from shoal.dsl.ir.walk import blocks
from shoal.dsl.scalars import BOOL, I32, U32, Scalar

_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_SWAPPED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
# Together these keep the values of a sum within 2**32 of each other, so that it has wrapped only if its ends cross.
_SPAN_BITS = 24
_MAX_SLOPE = 64


class _Comparison(NamedTuple):
    """`terms + constant` against `bound`, for constants that are near one another."""

    name: str
    type: Scalar
    terms: tuple[tuple[Var, int], ...]
    bound: Atom
    neighbourhood: int


@dataclass(frozen=True)
class _Claim:
    condition: Atom
    value: bool
    comparison: _Comparison | None = None
    constant: int = 0


class Bets:
    def __init__(self, kernel: Kernel, foresight: Foresight, lists_elements: bool) -> None:
        """With `lists_elements` a thread has few enough elements to test each, where their ends prove nothing."""
        self._foresight = foresight
        self._lists_elements = lists_elements
        self._claims: dict[Atom, _Claim] = {}
        self._choose(kernel.body)
        self.count = len(self._claims)
        self.kernel = clean_up(_Settled(self._claims).kernel(kernel))

    def _choose(self, body: Sequence[Statement]) -> None:
        foresight = self._foresight
        for statement in body:
            inner = blocks(statement)
            if isinstance(statement, Report) and statement.site.kind != "print" and foresight.knows(statement.ok):
                self._accept(self._split(statement.ok, True), self._can_test)
            elif isinstance(statement, If) and foresight.sources(statement.condition) & foresight.ids:
                taken = len(accesses(statement.then)) >= len(accesses(statement.otherwise))
                if self._accept(self._split(statement.condition, taken), lambda claim: claim.comparison is not None):
                    inner = (statement.then if taken else statement.otherwise,)
            for block in inner:
                self._choose(block)

    def _can_test(self, claim: _Claim) -> bool:
        ranged = self._foresight.ranged(claim.condition)
        if claim.comparison or not ranged:
            return isinstance(claim.condition, Var)
        return self._lists_elements and ranged == {self._foresight.stepping}

    def _accept(self, claims: list[_Claim], is_wanted: Callable[[_Claim], bool]) -> bool:
        if not all(is_wanted(new) and self._claims.get(new.condition, new).value == new.value for new in claims):
            return False
        self._claims.update({claim.condition: claim for claim in claims})
        return True

    def _split(self, condition: Atom, value: bool) -> list[_Claim]:
        """Simple claims that together give the condition that value."""
        claims: dict[tuple[Atom, bool], _Claim | None] = {}
        pending = [(condition, value)]
        while pending:
            condition, value = key = pending.pop()
            if key in claims:
                continue
            op, claims[key] = self._foresight.definitions.get(condition), None
            if op and op.name == "not":
                pending.append((op.args[0], not value))
            elif op and op.name == ("and" if value else "or"):
                pending += [(arg, value) for arg in op.args]
            elif op and op.name in _NEGATED and op.args[0].type in (I32, U32):
                claims[key] = self._compared(op, value)
            else:
                claims[key] = _Claim(condition, value)
        return [claim for claim in claims.values() if claim]

    def _compared(self, op: Op, value: bool) -> _Claim:
        foresight, name, (side, bound) = self._foresight, op.name if value else _NEGATED[op.name], op.args
        if foresight.ranged(bound) or not foresight.sources(side):
            name, side, bound = _SWAPPED[name], bound, side
        terms, constant = foresight.linear(side)
        moving = [var for var in terms if foresight.ranged(var)]
        is_straight = all(foresight.ranged(var) == {var} for var in moving) and not foresight.ranged(bound)
        if name == "eq" or not is_straight or sum(abs(terms[var]) for var in moving) > _MAX_SLOPE:
            return _Claim(op.results[0], value)
        neighbourhood = constant + (1 << _SPAN_BITS - 1) >> _SPAN_BITS
        comparison = _Comparison(name, side.type, tuple(terms.items()), bound, neighbourhood)
        return _Claim(op.results[0], value, comparison, constant)

    def test(self, builder: Builder, elements: Sequence[dict[Atom, Atom]]) -> Atom:
        """Whether every claim holds, given the ids of a thread's elements in order, or of its first and last."""
        elements = [dict(ids) for ids in elements]
        constants: dict[_Comparison, list[int]] = {}
        tests: list[Atom] = []
        for claim in self._claims.values():
            if claim.comparison:
                constants.setdefault(claim.comparison, []).append(claim.constant)
                continue
            for values in elements:
                condition = self._foresight.evaluate(builder, claim.condition, values)
                tests.append(condition if claim.value else builder.op("not", condition))
        for comparison, offsets in constants.items():
            tests += self._test_ends(builder, comparison, offsets, elements[0], elements[-1])
        result: Atom = TRUE
        for test in dict.fromkeys(tests):
            result = builder.op("and", result, test)
        return result

    def _test_ends(
        self,
        builder: Builder,
        comparison: _Comparison,
        offsets: list[int],
        first: dict[Atom, Atom],
        last: dict[Atom, Atom],
    ) -> list[Atom]:
        foresight, terms, tests = self._foresight, dict(comparison.terms), []
        least, most = dict(first), dict(first)
        for var in filter(foresight.ranged, terms):
            if loop := foresight.loops.get(var):
                start, stop = (foresight.evaluate(builder, bound, first) for bound in (loop.start, loop.stop))
                ends = start, builder.with_number("sub", stop, 1)
                span = builder.cast(builder.op("sub", ends[1], start), U32)
                tests.append(builder.with_number("lt", span, 1 << _SPAN_BITS))
            else:
                ends = first[var], last[var]
            least[var], most[var] = ends if terms[var] > 0 else ends[::-1]
        low, high = (
            builder.cast(builder.with_number("add", foresight.total(builder, terms, values), offset), comparison.type)
            for values, offset in ((least, min(offsets)), (most, max(offsets)))
        )
        name, bound = comparison.name, foresight.evaluate(builder, comparison.bound, first)
        tests.append(builder.op("le", low, high))
        if name == "ne":
            return [*tests, builder.op("or", builder.op("gt", low, bound), builder.op("lt", high, bound))]
        return [*tests, builder.op(name, high if name in ("lt", "le") else low, bound)]


class _Settled(Rewriter):
    def __init__(self, claims: dict[Atom, _Claim]) -> None:
        super().__init__()
        self.values.update({condition: Const(BOOL, claim.value) for condition, claim in claims.items()})
        self._claims = claims

    def op(self, op: Op) -> None:
        if not op.results or op.results[0] not in self._claims:
            super().op(op)
