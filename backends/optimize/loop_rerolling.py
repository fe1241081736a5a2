"""Loop rerolling: makes a long `unroll` a loop again, for compilers whose time grows faster than a shader's length.

A run is a stretch of one block that repeats with some period. Each operand of a trip has to be the same in all of them,
or a constant that grows by a fixed step, or a result of the same trip or of the one before. In the longest
kernels a constant may be anything, and is picked from a list, as the coefficients of a filter are.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeAlias

from shoal.backends.lower.limits import MAX_SLOW_ACCESSES, distinct_accesses
from shoal.backends.lower.queries import COLLECTIVES, breaks
from shoal.backends.workarounds.runtime_checks import LOOP_BUDGET, max_iterations
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import Access, Atom, Breakpoint, Call, Const, For, If, Kernel, Loop, Op, Report, Statement, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.walk import blocks, defined, operands, walk
from shoal.dsl.scalars import BOOL, F32, F64, I32
from shoal.dsl.target import Target

_MAX_QUICK_ACCESSES = 400  # in a kernel that is left as it is
_MAX_QUICK_STATEMENTS = 6000
_MAX_UNLISTED_ACCESSES = 1024  # picking from lists slows a kernel down, so it is the last resort
_LISTED_TRIPS = 32  # each constant costs this many selections, so such a loop has long trips, and few
_MIN_TRIPS = 8
_MIN_RUN = 128  # statements
_EASY_PERIODS = 4  # that are tried at each place. Longer ones, as nested loops have, are tried within a budget.

# "own" or "carried" and a position among the results, "fixed" and an atom, "stepping" and a step, or "listed"
_Source: TypeAlias = tuple[str, Any]


def reroll(kernel: Kernel, target: Target) -> Kernel:
    if not target.has("slow_long_shaders"):
        return kernel
    count = distinct_accesses(kernel)
    if count <= _MAX_QUICK_ACCESSES and sum(1 for _ in walk(kernel.body)) <= _MAX_QUICK_STATEMENTS:
        return kernel
    rolled = replace(kernel, body=_Roller(kernel.body, lists=False).block(kernel.body))
    if distinct_accesses(rolled) > _MAX_UNLISTED_ACCESSES:
        rolled = replace(kernel, body=_Roller(rolled.body, lists=True).block(rolled.body))
    if target.has("loop_budget") and max_iterations(rolled.body) > LOOP_BUDGET // 2 and count <= MAX_SLOW_ACCESSES:
        return kernel  # a slow compile is better than a loop cut short
    return rolled


def _is_pinned(statement: Statement) -> bool:
    """Whether it involves other threads, or hardware tiles, whose operands have to be constants."""
    if isinstance(statement, Op):
        return statement.name in COLLECTIVES or not (statement.name == "copy" or OPERATIONS[statement.name].reference)
    return isinstance(statement, Breakpoint) or (isinstance(statement, Access) and bool(statement.form))


def _pattern_key(statement: Statement) -> Hashable:
    """All but its operands and results. A statement that has to stay where it is has a shape of its own."""
    if breaks(statement):
        return statement
    parts: list[Hashable] = []
    for each in walk([statement]):
        types = tuple((atom.type, atom.mutable) for atom in (*operands(each), *defined(each)))
        parts += [type(each).__name__, each.span.lineno, each.span.column, types, *map(len, blocks(each))]
        if _is_pinned(each):
            return statement
        if isinstance(each, Op):
            parts.append(each.name)
        elif isinstance(each, Access):
            parts.append((each.kind, each.memory, each.element, each.stride, each.offset, each.order, each.uniform))
        elif isinstance(each, Report):
            parts.append(each.site)
        elif isinstance(each, Call):
            parts.append(each.function)
    return tuple(parts)


class _Trip:
    """The atoms of one period of statements, in program order."""

    def __init__(self, body: Sequence[Statement], assignments: Counter[Var]) -> None:
        """`assignments` counts those of the whole kernel. A trip's results are what nothing else assigns."""
        self.body = body
        statements = list(walk(body))
        assigned = [var for each in statements for var in defined(each)]
        self.results = [var for var, count in Counter(assigned).items() if count == assignments[var]]
        self.operands = [atom for each in statements for atom in operands(each)]
        self.positions: dict[Atom, int] = {var: position for position, var in enumerate(self.results)}
        self.assigned = [self.positions.get(var, var) for var in assigned]

    def step_from(self, previous: _Trip, lists: bool) -> list[_Source] | None:
        """Where each operand comes from. Two trips that give the same list can be one loop's."""
        if self.assigned != previous.assigned:
            return None
        sources: list[_Source] = []
        for atom, before in zip(self.operands, previous.operands, strict=True):
            if atom in self.positions:
                sources.append(("own", self.positions[atom]))
            elif atom in previous.positions:
                sources.append(("carried", previous.positions[atom]))
            elif lists and type(atom) is type(before) is Const:
                sources.append(("listed", None))
            elif atom == before:
                sources.append(("fixed", atom))
            elif (now := _as_integer(atom)) is not None and (then := _as_integer(before)) is not None and now != then:
                sources.append(("stepping", now - then))
            else:
                return None
        return sources


def _as_integer(atom: Atom) -> int | None:
    """The constant as an integer, if an `i32` converts to it exactly."""
    if not isinstance(atom, Const) or atom.type is BOOL:
        return None
    if atom.type.is_int:
        return int(atom.value) if abs(atom.value) < 1 << 30 else None
    is_exact = atom.type in (F32, F64) and abs(atom.value) <= 1 << 24 and atom == Const(atom.type, int(atom.value))
    return int(atom.value) if is_exact else None


@dataclass
class _Run:
    start: int
    stop: int
    before: _Trip  # stays as it is, and gives the carried values their first ones
    trips: list[_Trip]
    sources: list[_Source]


class _Roller:
    def __init__(self, body: Sequence[Statement], lists: bool) -> None:
        self._lists = lists
        self._search_budget = sum(1 for _ in walk(body))  # statements
        self._uses = Counter(atom for statement in walk(body) for atom in operands(statement))
        self._assignments = Counter(var for statement in walk(body) for var in defined(statement))

    def block(self, body: list[Statement]) -> list[Statement]:
        numbers: dict[Hashable, int] = {}
        shapes = (
            [numbers.setdefault(_pattern_key(each), len(numbers)) for each in body] if len(body) >= _MIN_RUN else []
        )
        return self._stretch(body, shapes, 0, len(body))

    def _stretch(self, body: list[Statement], shapes: list[int], start: int, stop: int) -> list[Statement]:
        """Looks for a run through the middle, and then on either side."""
        if stop - start < _MIN_RUN:
            return [self._inside(statement) for statement in body[start:stop]]
        middle = (start + stop) // 2
        furthest = middle + (stop - start) // _MIN_TRIPS
        periods = (place - middle for place in range(middle + 1, furthest) if shapes[place] == shapes[middle])
        best = None
        for tried, period in enumerate(periods):
            if tried >= _EASY_PERIODS:
                self._search_budget -= period
                if self._search_budget < 0:
                    break
            run = self._run(body, shapes, range(start, stop), middle, period)
            if run and (not best or run.stop - run.start > best.stop - best.start):
                best = run
                if 2 * (best.stop - best.start) > stop - start:
                    break
        if best and self._lists and len(best.trips) >= 2 * _LISTED_TRIPS:
            period = len(best.before.body) * (len(best.trips) // _LISTED_TRIPS)
            best = self._run(body, shapes, range(start, stop), best.start + period, period)
        if not best:
            return self._stretch(body, shapes, start, middle) + self._stretch(body, shapes, middle, stop)
        before, after = self._stretch(body, shapes, start, best.start), self._stretch(body, shapes, best.stop, stop)
        return before + _as_loop(best) + after

    def _inside(self, statement: Statement) -> Statement:
        if isinstance(statement, If):
            return replace(statement, then=self.block(statement.then), otherwise=self.block(statement.otherwise))
        return replace(statement, body=self.block(statement.body)) if isinstance(statement, Loop | For) else statement

    def _run(self, body: list[Statement], shapes: list[int], within: range, middle: int, period: int) -> _Run | None:
        pattern = shapes[middle : middle + period]

        def trip(place: int) -> _Trip | None:
            fits = place in within and place + period <= within.stop and shapes[place : place + period] == pattern
            return _Trip(body[place : place + period], self._assignments) if fits else None

        before, first = trip(middle - period), trip(middle)
        if not (before and first and (sources := first.step_from(before, self._lists))):
            return None
        if all(each.span.blamed().internal for each in first.body):
            return None  # the library unrolls no more than it gains by
        trips, start, stop = [first], middle, middle + period
        while (later := trip(stop)) and later.step_from(trips[-1], self._lists) == sources:
            trips.append(later)
            stop += period
        while (earlier := trip(start - 2 * period)) and before.step_from(earlier, self._lists) == sources:
            trips.insert(0, before)
            before, start = earlier, start - period
        if len(trips) < _MIN_TRIPS or stop - start < _MIN_RUN // 2 or self._escapes(trips):
            return None
        return _Run(start, stop, before, trips, sources)

    def _escapes(self, trips: list[_Trip]) -> bool:
        """Whether anything after the run reads a result of a trip other than the last."""
        unread = {var: self._uses[var] for trip in trips[:-1] for var in trip.results}
        return sum(unread.values()) > sum(atom in unread for trip in trips for atom in trip.operands)


def _as_loop(run: _Run) -> list[Statement]:
    """A loop for all trips but the last, which stays as it is so that what follows can read its results."""
    *trips, last = run.trips
    first, builder = trips[0], Builder()
    builder.span = first.body[0].span
    counter = Var(I32, "trip")
    counter.low, counter.high = 0, len(trips) - 1
    results = [_covering(each) for each in zip(*(trip.results for trip in trips), strict=True)]
    positions = sorted({source[1] for source in run.sources if source[0] == "carried"})
    carried = {position: builder.variable(run.before.results[position]) for position in positions}
    with builder.block() as inner:
        values: list[Atom] = []
        for place, ((kind, detail), atom) in enumerate(zip(run.sources, first.operands, strict=True)):
            if kind == "stepping":
                number = builder.with_number("add", builder.with_number("mul", counter, detail), _as_integer(atom) or 0)
                values.append(builder.cast(number, atom.type))
            elif kind == "listed":
                values.append(_picked(builder, counter, [trip.operands[place] for trip in trips]))
            elif kind == "carried":
                values.append(builder.snapshot(carried[detail]))
            else:
                values.append(results[detail] if kind == "own" else atom)
        builder.body += _substituted(first.body, iter(values), dict(zip(first.results, results, strict=True)))
        for position, variable in carried.items():
            builder.assign(variable, results[position])
    builder.body.append(For(counter, Const(I32, 0), Const(I32, len(trips)), inner, builder.span))
    for position, variable in carried.items():
        builder.assign(trips[-1].results[position], variable)
    return [*builder.body, *last.body]


def _picked(builder: Builder, counter: Var, constants: Sequence[Atom]) -> Atom:
    picked = constants[0]
    for number, constant in enumerate(constants):
        if constant != constants[0]:
            picked = builder.op("select", builder.with_number("eq", counter, number), constant, picked)
    return picked


def _covering(variables: Sequence[Var]) -> Var:
    """A variable whose value range covers all of these."""
    new = Var(variables[0].type, variables[0].name, variables[0].mutable)
    new.low, new.high = min(var.low for var in variables), max(var.high for var in variables)
    new.zeros = min(var.zeros for var in variables)
    return new


def _substituted(body: Sequence[Statement], values: Iterator[Atom], results: dict[Var, Var]) -> list[Statement]:
    """The statements with new results, and with `values` for their operands in program order."""
    filled: list[Statement] = []
    for old in body:
        given = tuple(islice(values, len(operands(old))))
        made = tuple(results.get(var, var) for var in defined(old))
        inner = [_substituted(block, values, results) for block in blocks(old)]
        if isinstance(old, Op | Call):
            filled.append(replace(old, results=made, args=given))
        elif isinstance(old, Access):
            filled.append(replace(old, results=made, index=given[0], guard=given[1], args=given[2:]))
        elif isinstance(old, Report):
            filled.append(replace(old, ok=given[0], args=given[1:]))
        elif isinstance(old, If):
            filled.append(If(given[0], inner[0], inner[1], old.span))
        elif isinstance(old, For):
            filled.append(For(made[0], given[0], given[1], inner[0], old.span))
        else:
            filled.append(Loop(inner[0], old.span) if isinstance(old, Loop) else replace(old))
    return filled
