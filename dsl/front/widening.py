"""Widening: recomputes in 64 bits the weak run-time numbers that meet a 64-bit type.

From each such conversion it takes a backward slice through the steps that `weak` recorded. Each variable in the slice
gets a 64-bit counterpart, defined beside it. Dead code elimination then removes the unused 32-bit arithmetic.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context, WeakStep
from shoal.dsl.front.conversions import convert_number, fits
from shoal.dsl.front.values import COMPUTED, Value, is_weak, is_weak_atom
from shoal.dsl.front.weak import WIDE, governing
from shoal.dsl.ir.nodes import Atom, For, If, Loop, Op, Statement, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.walk import operands, reachable, walk
from shoal.dsl.scalars import F32, F64, I32, U64, Scalar


def widen(context: Context) -> list[Statement]:
    """The kernel's finished body. Arguments that it now takes only in 64 bits lose their 32-bit parameters."""
    record, body = context.weak, context.builder.body
    if not (record.conversions or record.widened or record.overflows):
        return body
    body, needed = _without_dead(_Widener(context, body).run())
    for placeholder, error in record.overflows.items():
        if placeholder in needed:
            raise error
    for var in {var for var, _ in record.widened} - needed:
        context.guards.sources.pop(var, None)
    return body


def _spliced(body: list[Statement], changes: Mapping[Statement, list[Statement]]) -> list[Statement]:
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, If):
            then, otherwise = _spliced(statement.then, changes), _spliced(statement.otherwise, changes)
            result.append(replace(statement, then=then, otherwise=otherwise))
        elif isinstance(statement, Loop | For):
            result.append(replace(statement, body=_spliced(statement.body, changes)))
        else:
            result += changes.get(statement, [statement])
    return result


def _without_dead(body: list[Statement]) -> tuple[list[Statement], set[Atom]]:
    """The body without arithmetic whose result is unused, and the atoms that it still needs."""
    roots: list[Atom] = []
    pure: list[Op] = []
    inputs: dict[Atom, list[Atom]] = defaultdict(list)
    for statement in walk(body):
        if isinstance(statement, Op) and OPERATIONS[statement.name].reference:
            pure.append(statement)
            inputs[statement.results[0]] += statement.args
        else:
            roots += operands(statement)
    needed = reachable(roots, inputs)
    return _spliced(body, {op: [] for op in pure if op.results[0] not in needed}), needed


class _Widener:
    """Builds the 64-bit slice with a worklist (`pending`) of variables whose counterparts lack definitions."""

    def __init__(self, context: Context, body: list[Statement]) -> None:
        self.context, self.body, self.record = context, body, context.weak
        self.ops = [statement for statement in walk(body) if isinstance(statement, Op) and statement.results]
        self.definitions: dict[Atom, list[Op]] = defaultdict(list)
        self.users: dict[Atom, list[Atom]] = defaultdict(list)
        for op in self.ops:
            self.definitions[op.results[0]].append(op)
            if step := self.record.steps.get(op):
                for operand in filter(is_weak_atom, step.governing or governing(step.operands)):
                    self.users[operand].append(op.results[0])
        # A loop's variable looks weak until the end of the body gives it a typed value.
        typed = (op.results[0] for op in self.ops if op.results[0].weak is COMPUTED and op not in self.record.steps)
        self.typed: set[Atom] = reachable(typed, self.users)
        self.wide_vars: dict[tuple[Var, Scalar], Var] = {}
        self.pending: list[tuple[Var, Var]] = []
        self.before: dict[Op, list[Statement]] = defaultdict(list)
        self.replaced: set[Op] = set()

    def run(self) -> list[Statement]:
        for op in self.ops:
            if op in self.record.conversions and op.args[0] not in self.typed:
                self._replace(op, WeakStep(op.args[0].type, op.args, lambda atom: atom, "choice"))
        while True:
            while self.pending:
                var, wide_var = self.pending.pop()
                for op in self.definitions[var]:
                    self._define(wide_var, op, self.record.steps[op])
            if not (tests := self._stale_tests()):
                break
            for op in tests:
                self._replace(op, self.record.steps[op])
        changes: dict[Statement, list[Statement]] = {
            op: added if op in self.replaced else [*added, op] for op, added in self.before.items()
        }
        return _spliced(self.body, changes)

    def _stale_tests(self) -> list[Op]:
        """Tests of widened numbers that are still in 32 bits. A loop that counts in 64 bits must compare in 64."""
        widened = [*self.wide_vars, *self.record.widened, *((var, WIDE[var.type]) for var in self._overflowing())]
        reached = {
            I32: reachable((var for var, _ in widened), self.users),
            F32: reachable((var for var, to in widened if to is F64), self.users),
        }
        tests = ((op, step) for op in self.ops if (step := self.record.steps.get(op)) and step.kind == "test")
        return [
            op
            for op, step in tests
            if op.results[0] in reached[step.type] and op.results[0] not in self.typed and op not in self.replaced
        ]

    def _overflowing(self) -> Iterator[Var]:
        """The variables that are made directly from a number that 32 bits can't hold."""
        yield from self.record.overflows
        for op, step in self.record.steps.items():
            if any(is_weak(operand) and not fits(operand.unguarded, step.type) for operand in step.operands):
                yield op.results[0]

    def _replace(self, op: Op, step: WeakStep) -> None:
        self.replaced.add(op)
        self._define(op.results[0], op, step)

    def _define(self, result: Var, op: Op, step: WeakStep) -> None:
        """Replays the step in 64 bits into `result`, just before its 32-bit operation."""
        builder, to = self.context.builder, result.type
        is_direct = step.kind == "choice" or (step.kind == "modular" and step.type is I32 and to is U64)
        of = to if is_direct else WIDE[step.type]
        builder.span = op.span
        with builder.elsewhere(self.before[op]):
            try:
                if of is F64 and to.is_int and not self.context.target.has("f64"):
                    value: Atom = op.results[0]  # there is nothing wider to compute it in
                    if op not in self.replaced:
                        self.before[op].append(op)
                        self.replaced.add(op)
                else:
                    value = step.function(*[self._wide(operand, of) for operand in step.operands])
            except CompileError as error:
                error._span = error._span or op.span
                raise
            builder.assign(result, builder.cast(value, to))

    def _wide(self, value: Value, to: Scalar) -> Atom:
        if not isinstance(value, Var) or value.weak is not COMPUTED:
            wraps = to is U64 or not is_weak(value) or (to.is_int and isinstance(value.unguarded, float))
            return convert_number(self.context, value, to, explicit=wraps)
        if value in self.typed:
            return self.context.builder.cast(value, to)
        if (value, to) not in self.wide_vars:
            self.wide_vars[value, to] = Var(to, value.name, value.mutable)
            self.pending.append((value, self.wide_vars[value, to]))
        return self.wide_vars[value, to]
