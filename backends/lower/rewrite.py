"""The base of IR-to-IR passes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import (
    FALSE,
    TRUE,
    Access,
    Atom,
    Break,
    Breakpoint,
    Call,
    Const,
    For,
    Function,
    If,
    Kernel,
    Loop,
    Op,
    Report,
    Statement,
    Var,
)
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.scalars import Scalar


def like(var: Atom, scalar: Scalar | None = None, mutable: bool = False) -> Var:
    """A new variable with the name and the value range of `var`, and perhaps another type."""
    new = Var(scalar or var.type, var.name if isinstance(var, Var) else "", mutable)
    if var.type.is_int and new.type.is_int and new.low <= var.low and var.high <= new.high:
        new.low, new.high, new.zeros = var.low, var.high, var.zeros
    return new


def zero_of(scalar: Scalar) -> Const:
    return Const(scalar, 0)


def _knows_more(a: Atom, b: Atom) -> bool:
    return a.low > b.low or a.high < b.high or a.zeros > b.zeros


class Rewriter:
    """Copies statements into `builder`. A pass overrides the methods for those that it changes.

    Each method is given the old statement: it reads operands through `atom`, writes to `builder`, and passes each
    result to `bind`. What a pass leaves alone keeps its variables and costs little, unless `renames` is set.
    """

    rewrites_callees = False  # the pass also applies to the functions that are called

    def __init__(self, group_size: int = 1) -> None:
        self.builder = Builder(group_size)
        self.values: dict[Atom, Atom] = {}  # old variables that have been replaced
        self.renames = False  # every definition gets a new variable, so that statements can be copied more than once
        self._ids: set[Var] = set()
        self._callees: dict[Function, Function] = {}

    def kernel(self, kernel: Kernel) -> Kernel:
        """The kernel with its body rewritten, after anything already in `builder`. Its ids keep their variables."""
        self.builder.group_size = kernel.group_size
        self._ids = {var for axis in kernel.axes for var in (axis.thread, axis.group)}
        self.statements(kernel.body)
        return replace(kernel, body=self.builder.body)

    def function(self, function: Function) -> Function:
        """The function with its body rewritten. This may be called in the middle of a kernel."""
        outer, self.builder = self.builder, Builder()
        with self.renaming({}):
            params = tuple(map(self.define, function.params))
            self.statements(function.body)
            rewritten = Function(function.name, params, self.atoms(function.results), self.builder.body)
        self.builder = outer
        return rewritten

    def inline(self, function: Function, args: Sequence[Atom]) -> tuple[Atom, ...]:
        """Rewrites the function's body here, on new atoms, and gives its results."""
        builder, span = self.builder, self.builder.span
        values: dict[Atom, Atom] = {
            param: builder.variable(arg, param.name) if param.mutable else builder.snapshot(arg)
            for param, arg in zip(function.params, args, strict=True)
        }
        with self.renaming(values):
            self.statements(function.body)
            builder.span = span
            return tuple(map(builder.snapshot, self.atoms(function.results)))

    @contextmanager
    def renaming(self, values: dict[Atom, Atom]) -> Iterator[None]:
        """Makes one more copy of whatever is rewritten meanwhile, starting from these replacements."""
        outer = self.values, self.renames
        self.values, self.renames = values, True
        try:
            yield
        finally:
            self.values, self.renames = outer

    def type_of(self, scalar: Scalar) -> Scalar:
        """The type that a variable has afterwards. A pass that changes types also sets `renames`."""
        return scalar

    def atom(self, old: Atom) -> Atom:
        if self.renames and old.mutable and old not in self.values:
            self.values[old] = like(old, self.type_of(old.type), mutable=True)
        return self.values.get(old, old)

    def atoms(self, old: Sequence[Atom]) -> tuple[Atom, ...]:
        return tuple(map(self.atom, old))

    def define(self, old: Var) -> Var:
        """The variable for a new statement to define in place of `old`."""
        if not self.renames or old in self._ids:
            return old
        new = self.values[old] = like(old, self.type_of(old.type), old.mutable)
        return new

    def bind(self, old: Var, value: Atom) -> None:
        """Makes `value` what `old` holds from here on."""
        if old.mutable:
            target = Rewriter.atom(self, old)
            assert isinstance(target, Var)
            self.builder.assign(target, value)
        elif old in self._ids:
            self.builder.assign(old, value)
        else:
            value = self.values[old] = self.builder.snapshot(value)
            body = self.builder.body
            if old.name and body and type(last := body[-1]) is Op and value in last.results:
                last.results[0].name = last.results[0].name or old.name

    def statements(self, body: Sequence[Statement]) -> None:
        for statement in body:
            self.builder.span = statement.span
            if type(statement) is Op:
                self.op(statement)
                continue
            getattr(self, _METHODS[type(statement)])(statement)
            if (written := self.builder.body) and type(written[-1]) is Break:
                return

    def block(self, body: Sequence[Statement]) -> list[Statement]:
        with self.builder.block() as rewritten:
            self.statements(body)
        return rewritten

    def op(self, op: Op) -> None:
        builder, args = self.builder, op.args
        if self.renames:
            self.rebuild(op, self.atoms(args))
            return
        is_stable = bool(op.results) and op.name != "copy"
        for arg in args:
            if type(arg) is Var:
                if arg in self.values:
                    self._substitute(op)
                    return
                is_stable = is_stable and not arg.mutable
        builder.body.append(op)
        if is_stable:
            builder.definitions[op.results[0]] = op

    def _substitute(self, op: Op) -> None:
        """Keeps the result's variable where nothing new could follow, so that the change spreads no further."""
        args = self.atoms(op.args)
        if op.name in ("copy", "and", "or") or not op.results:
            self.rebuild(op, args)
            return
        for old, new in zip(op.args, args, strict=True):
            if new is not old and (type(new) is Const or old.mutable or _knows_more(new, old)):
                self.rebuild(op, args)
                return
        changed = Op(op.name, op.results, args, op.span)
        self.builder.body.append(changed)
        if not any(arg.mutable for arg in args):
            self.builder.definitions[op.results[0]] = changed

    def rebuild(self, op: Op, args: Sequence[Atom]) -> None:
        """Does the operation on new atoms, folding what it can."""
        if not op.results:
            self.builder.effect(op.name, *args)
            return
        (result,) = op.results
        if op.name != "copy":
            is_open = OPERATIONS[op.name].signature.endswith("R")
            self.bind(result, self.builder.op(op.name, *args, to=self.type_of(result.type) if is_open else None))
        elif result.type.is_int and not result.mutable and type(args[0]) is Var and _knows_more(result, args[0]):
            self.builder.assign(self.define(result), args[0])  # the copy carries an assumption
        else:
            self.bind(result, args[0])

    def access(self, access: Access) -> None:
        guard = self.atom(access.guard)
        if guard is not TRUE and guard == FALSE:
            for result in access.results:
                self.bind(result, zero_of(self.type_of(result.type)))
        else:
            self.builder.body.append(self.translated(access))

    def translated(self, access: Access) -> Access:
        """A new access with new atoms, not yet written anywhere."""
        args, index, guard = self.atoms(access.args), self.atom(access.index), self.atom(access.guard)
        results = tuple(map(self.define, access.results))
        place = access.memory, access.element, index, access.stride, access.offset
        return Access(access.kind, results, args, *place, guard, access.order, access.uniform, access.span, access.form)

    def report(self, report: Report) -> None:
        if (ok := self.atom(report.ok)) != TRUE:
            self.builder.body.append(Report(ok, report.site, self.atoms(report.args), report.span))

    def call(self, call: Call) -> None:
        if self.rewrites_callees and call.function not in self._callees:
            self._callees[call.function] = self.function(call.function)
        function, args = self._callees.get(call.function, call.function), self.atoms(call.args)
        self.builder.body.append(Call(function, tuple(map(self.define, call.results)), args, call.span))

    def branch(self, branch: If) -> None:
        condition = self.atom(branch.condition)
        if isinstance(condition, Const):
            self.statements(branch.then if condition.value else branch.otherwise)
        else:
            then, otherwise = self.block(branch.then), self.block(branch.otherwise)
            self.builder.body.append(If(condition, then, otherwise, branch.span))

    def loop(self, loop: Loop) -> None:
        body = self.block(loop.body)
        self.builder.body.append(Loop(body, loop.span))

    def counted(self, loop: For) -> None:
        start, stop = self.atom(loop.start), self.atom(loop.stop)
        counter = self.define(loop.counter)
        body = self.block(loop.body)
        self.builder.body.append(For(counter, start, stop, body, loop.span))

    def leave(self, statement: Break) -> None:
        self.builder.body.append(Break(statement.span))  # analyses tell statements apart by identity

    def breakpoint(self, stop: Breakpoint) -> None:
        self.builder.body.append(Breakpoint(self.atoms(stop.args), stop.variables, stop.span))


_METHODS = {
    Access: "access",
    Report: "report",
    Call: "call",
    If: "branch",
    Loop: "loop",
    For: "counted",
    Break: "leave",
    Breakpoint: "breakpoint",
}
