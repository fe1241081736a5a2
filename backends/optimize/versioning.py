"""Kernel versioning: one predicate at entry selects a copy of the body without bounds checks.

The copy assumes conditions that nearly always hold: the checks of known indices, and the branches that keep a stencil
off the edges. A thread for which the predicate fails runs the kernel as it was written.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shoal.backends.lower.queries import accesses
from shoal.backends.lower.rewrite import Rewriter
from shoal.backends.optimize.index_analysis import IndexAnalysis
from shoal.backends.optimize.propagation import simplify_kernel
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
    neighbourhood: int  # the constant, rounded coarsely, so that only those with near constants are equal


@dataclass(frozen=True)
class _Assumption:
    """That `condition` has `value`. An affine comparison need only be tested at the ends of its range."""

    condition: Atom
    value: bool
    comparison: _Comparison | None = None
    constant: int = 0


class Assumptions:
    """The conditions that a copy of some statements can assume. `test` emits the predicate that selects the copy."""

    def __init__(self, body: Sequence[Statement], indices: IndexAnalysis, tests_each_element: bool) -> None:
        """`tests_each_element` allows assumptions that the first and last element don't prove for those between."""
        self._indices = indices
        self._tests_each_element = tests_each_element
        self._assumptions: dict[Atom, _Assumption] = {}
        self._choose(body)

    def __len__(self) -> int:
        return len(self._assumptions)

    def folded(self, body: Sequence[Statement], kept: Sequence[Var]) -> list[Statement]:
        """A copy that can stand beside the statements. It has its own variables, but for the mutable ones in `kept`."""
        folder = _FoldAssumptions(self._assumptions)
        with folder.renaming(folder.values | {var: var for var in kept}):
            return folder.block(body)

    def _choose(self, body: Sequence[Statement]) -> None:
        indices = self._indices
        for statement in body:
            inner = blocks(statement)
            if isinstance(statement, Report) and statement.site.kind != "print" and indices.knows(statement.ok):
                self._accept(self._split(statement.ok, True), self._can_test)
            elif isinstance(statement, If) and indices.sources(statement.condition) & indices.ids:
                taken = len(accesses(statement.then)) >= len(accesses(statement.otherwise))
                if self._accept(
                    self._split(statement.condition, taken), lambda assumption: assumption.comparison is not None
                ):
                    inner = (statement.then if taken else statement.otherwise,)
            elif isinstance(statement, If) and not indices.ids and indices.varying(statement.condition):
                continue  # it may be what keeps the indices under it in bounds
            for block in inner:
                self._choose(block)

    def _can_test(self, assumption: _Assumption) -> bool:
        varying = self._indices.varying(assumption.condition)
        if assumption.comparison or not varying:
            return isinstance(assumption.condition, Var)
        return self._tests_each_element and varying == {self._indices.coarsened_id}

    def _accept(self, assumptions: list[_Assumption], is_wanted: Callable[[_Assumption], bool]) -> bool:
        if not all(
            is_wanted(new) and self._assumptions.get(new.condition, new).value == new.value for new in assumptions
        ):
            return False
        self._assumptions.update({assumption.condition: assumption for assumption in assumptions})
        return True

    def _split(self, condition: Atom, value: bool) -> list[_Assumption]:
        """Splits a conjunction into assumptions that together give the condition that value."""
        assumptions: dict[tuple[Atom, bool], _Assumption | None] = {}
        pending = [(condition, value)]
        while pending:
            condition, value = key = pending.pop()
            if key in assumptions:
                continue
            op, assumptions[key] = self._indices.definitions.get(condition), None
            if op and op.name == "not":
                pending.append((op.args[0], not value))
            elif op and op.name == ("and" if value else "or"):
                pending += [(arg, value) for arg in op.args]
            elif op and op.name in _NEGATED and op.args[0].type in (I32, U32):
                assumptions[key] = self._compared(op, value)
            else:
                assumptions[key] = _Assumption(condition, value)
        return [assumption for assumption in assumptions.values() if assumption]

    def _compared(self, op: Op, value: bool) -> _Assumption:
        indices, name, (side, bound) = self._indices, op.name if value else _NEGATED[op.name], op.args
        if indices.varying(bound) or not indices.sources(side):
            name, side, bound = _SWAPPED[name], bound, side
        terms, constant = indices.affine(side)
        moving = [var for var in terms if indices.varying(var)]
        is_affine = all(indices.varying(var) == {var} for var in moving) and not indices.varying(bound)
        if name == "eq" or not is_affine or sum(abs(terms[var]) for var in moving) > _MAX_SLOPE:
            return _Assumption(op.results[0], value)
        neighbourhood = constant + (1 << _SPAN_BITS - 1) >> _SPAN_BITS
        comparison = _Comparison(name, side.type, tuple(terms.items()), bound, neighbourhood)
        return _Assumption(op.results[0], value, comparison, constant)

    def test(self, builder: Builder, elements: Sequence[dict[Atom, Atom]]) -> Atom:
        """Emits the predicate, given the ids of a thread's elements in order, or of its first and last."""
        elements = [dict(ids) for ids in elements]
        constants: dict[_Comparison, list[int]] = {}
        tests: list[Atom] = []
        for assumption in self._assumptions.values():
            if assumption.comparison:
                constants.setdefault(assumption.comparison, []).append(assumption.constant)
                continue
            for values in elements:
                condition = self._indices.evaluate(builder, assumption.condition, values)
                tests.append(condition if assumption.value else builder.op("not", condition))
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
        indices, terms, tests = self._indices, dict(comparison.terms), []
        least, most = dict(first), dict(first)
        for var in filter(indices.varying, terms):
            if loop := indices.loops.get(var):
                start, stop = (indices.evaluate(builder, bound, first) for bound in (loop.start, loop.stop))
                ends = start, builder.with_number("sub", stop, 1)
                span = builder.cast(builder.op("sub", ends[1], start), U32)
                tests.append(builder.with_number("lt", span, 1 << _SPAN_BITS))
            else:
                ends = first[var], last[var]
            least[var], most[var] = ends if terms[var] > 0 else ends[::-1]
        low, high = (
            builder.cast(builder.with_number("add", indices.total(builder, terms, values), offset), comparison.type)
            for values, offset in ((least, min(offsets)), (most, max(offsets)))
        )
        name, bound = comparison.name, indices.evaluate(builder, comparison.bound, first)
        tests.append(builder.op("le", low, high))
        if name == "ne":
            return [*tests, builder.op("or", builder.op("gt", low, bound), builder.op("lt", high, bound))]
        return [*tests, builder.op(name, high if name in ("lt", "le") else low, bound)]


class FastPath(Assumptions):
    """`kernel` is a whole kernel with its assumptions folded in."""

    def __init__(self, kernel: Kernel, indices: IndexAnalysis, tests_each_element: bool) -> None:
        super().__init__(kernel.body, indices, tests_each_element)
        self.kernel = simplify_kernel(_FoldAssumptions(self._assumptions).kernel(kernel))


class _FoldAssumptions(Rewriter):
    def __init__(self, assumptions: dict[Atom, _Assumption]) -> None:
        super().__init__()
        self.values.update({condition: Const(BOOL, assumption.value) for condition, assumption in assumptions.items()})
        self._assumptions = assumptions

    def op(self, op: Op) -> None:
        if not op.results or op.results[0] not in self._assumptions:
            super().op(op)
