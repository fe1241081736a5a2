"""The IR builder. It does constant folding, simplification and value numbering (CSE) as each operation is added."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from shoal.dsl.diagnostics import NOWHERE, Span
from shoal.dsl.ir import value_ranges
from shoal.dsl.ir.nodes import TRUE, Access, Atom, Break, Const, If, Memory, Op, Statement, Var
from shoal.dsl.ir.operations import FIXED_TYPES, OPERATIONS
from shoal.dsl.ir.simplify import fold, simplify
from shoal.dsl.scalars import U32, Scalar


class Mark(NamedTuple):
    """A checkpoint: how many statements there are, and how many results available for reuse."""

    statements: int
    available: int


class Builder:
    def __init__(self, group_size: int = 1) -> None:
        self.body: list[Statement] = []
        self.span: Span = NOWHERE
        self.group_size = group_size
        self.count = 0  # of operations asked for, as a measure of work
        self.definitions: dict[Atom, Op] = {}  # of results whose operands never change
        self._available: dict[tuple[Any, ...], Atom] = {}  # in order of insertion, so that scopes can be popped

    def op(self, name: str, *args: Atom, to: Scalar | None = None) -> Atom:
        """The result of an operation. `to` is its type where the signature leaves that open."""
        self.count += 1
        operation = OPERATIONS[name]
        signature = operation.signature
        result_type = to or FIXED_TYPES.get(signature[-1]) or args[signature.index("T")].type
        is_pure = (operation.reference is not None and name != "opaque") or name == "local_index"
        is_constant = is_stable = is_pure
        for arg in args:
            if type(arg) is Var:
                is_constant = False
                is_stable = is_stable and not arg.mutable
        if is_pure and args:
            if is_constant:
                return fold(operation, args, result_type)
            if simpler := simplify(self, name, args, result_type):
                return simpler
        key = (name, result_type, *args)
        if is_stable and (known := self._available.get(key)):
            return known
        result = Var(result_type)
        if result_type.is_int:
            if rule := value_ranges.RULES.get(name):
                value_ranges.apply(result, rule(*args))
            elif name == "local_index":
                result.low, result.high = 0, self.group_size - 1
            if result.low == result.high and is_pure:
                return Const(result_type, result.low)
        statement = Op(name, (result,), args, self.span)
        self.body.append(statement)
        if is_stable:
            self._available[key] = result
            self.definitions[result] = statement
        return result

    def cast(self, value: Atom, to: Scalar) -> Atom:
        return value if value.type is to else self.op("cast", value, to=to)

    def bitcast(self, value: Atom, to: Scalar) -> Atom:
        return value if value.type is to else self.op("bitcast", value, to=to)

    def with_number(self, name: str, value: Atom, number: int) -> Atom:
        """A binary operation whose right operand is a constant."""
        return self.op(name, value, Const(U32 if name.endswith(("shl", "shr")) else value.type, number))

    def split_constant(self, value: Atom) -> tuple[Atom, int]:
        """`value` as a base plus a constant, which may be 0."""
        source = self.definitions.get(value)
        if source and source.name == "add" and isinstance(source.args[1], Const):
            return source.args[0], source.args[1].value
        return value, 0

    def effect(self, name: str, *args: Atom) -> None:
        self.body.append(Op(name, (), args, self.span))

    def variable(self, initial: Atom, name: str = "") -> Var:
        var = Var(initial.type, name, mutable=True)
        self.assign(var, initial)
        return var

    def assign(self, var: Var, value: Atom) -> None:
        self.body.append(Op("copy", (var,), (value,), self.span))

    def snapshot(self, value: Atom) -> Atom:
        """A copy of the present value, safe from later assignments."""
        if not value.mutable:
            return value
        frozen = Var(value.type)
        frozen.low, frozen.high, frozen.zeros = value.low, value.high, value.zeros
        self.assign(frozen, value)
        return frozen

    def assume(self, value: Atom, low: int, high: int, zeros: int = 0) -> Var:
        """A copy of the value, with a narrower range and that many trailing zero bits."""
        known = Var(value.type)
        if not value.type.is_float:
            low, high = max(low, value.low), min(high, value.high)
            value_ranges.apply(known, (low, max(low, high), max(zeros, value.zeros)))
        self.assign(known, value)
        return known

    def is_first(self, value: Atom) -> bool:
        """Whether no dominating call has asked about this value. It keeps a check from being emitted twice."""
        key = ("asked", value)
        if key in self._available or not isinstance(value, Var) or value.mutable:
            return key not in self._available
        self._available[key] = value
        return True

    def access(self, kind: str, memory: Memory, element: Scalar, index: Atom, *args: Atom, **options: Any) -> Atom:
        """One scalar access. Gives the value loaded, or the old one; a store gives `TRUE`."""
        results = () if kind.endswith("store") else (Var(element),)
        self.body.append(Access(kind, results, args, memory, element, index, span=self.span, **options))
        return results[0] if results else TRUE

    def break_if(self, condition: Atom) -> None:
        self.body.append(If(condition, [Break(self.span)], [], self.span))

    @contextmanager
    def block(self, body: list[Statement] | None = None) -> Iterator[list[Statement]]:
        """Collects statements that may not run, so nothing after them relies on their results."""
        outer, mark = self.body, self.mark()
        self.body = [] if body is None else body
        try:
            yield self.body
        finally:
            self.body = outer
            self.forget(mark)

    @contextmanager
    def elsewhere(self, body: list[Statement]) -> Iterator[None]:
        """Appends to a block written earlier, where results computed since aren't available."""
        outer = self.body, self._available
        self.body, self._available = body, {}
        try:
            yield
        finally:
            self.body, self._available = outer

    @contextmanager
    def when(self, condition: Atom) -> Iterator[None]:
        if condition == TRUE:
            yield
            return
        with self.block() as body:
            yield
        self.body.append(If(condition, body, [], self.span))

    def mark(self) -> Mark:
        return Mark(len(self.body), len(self._available))

    def forget(self, mark: Mark) -> None:
        """Stops reusing the results computed since the mark."""
        while len(self._available) > mark.available:
            self._available.popitem()

    def rewind(self, mark: Mark) -> None:
        del self.body[mark.statements :]
        self.forget(mark)
