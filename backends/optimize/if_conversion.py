"""Full unrolling of short loops and if-conversion of small branches, which expose more indices to analysis."""

from collections.abc import Sequence

from shoal.backends.lower.queries import breaks
from shoal.backends.lower.rewrite import Rewriter, like
from shoal.backends.optimize.propagation import simplify_kernel
from shoal.dsl.ir.nodes import Const, For, If, Kernel, Op, Statement
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.walk import walk

_MAX_TRIPS = 16
_MAX_SELECTED = 24  # statements in a branch
_LIBRARY_WEIGHT = 30  # roughly the instructions in a math function
_PLAIN_FLOAT = frozenset({"div", "floor", "ceil", "trunc", "rint", "sqrt", "isnan", "isinf", "isfinite", "copysign"})
TRAPPING = frozenset({"native_div", "native_rem"})  # unsafe outside the conditions that they were written under


def unroll_and_if_convert(kernel: Kernel, max_statements: int) -> Kernel:
    return simplify_kernel(_Flattener(max_statements).kernel(kernel))


def weight(body: Sequence[Statement]) -> int:
    """Roughly how long the code will be."""
    return sum(_LIBRARY_WEIGHT if isinstance(each, Op) and _is_long(each.name) else 1 for each in walk(body))


def _is_long(name: str) -> bool:
    return name == "pow" or (OPERATIONS[name].kinds == "f" and name not in _PLAIN_FLOAT and "native" not in name)


def _can_speculate(statement: Statement) -> bool:
    if not isinstance(statement, Op):
        return isinstance(statement, If)
    if statement.name == "copy":  # unless it carries an assumption, which holds only in its branch
        (result,), (source,) = statement.results, statement.args
        return not result.type.is_int or (result.low <= source.low and source.high <= result.high)
    return OPERATIONS[statement.name].reference is not None and statement.name not in TRAPPING


def _unrolled_weight(body: Sequence[Statement]) -> int:
    total = 0
    for statement in body:
        if isinstance(statement, For):
            total += max(1, _trips(statement)) * _unrolled_weight(statement.body)
        elif isinstance(statement, If):
            total += 1 + _unrolled_weight(statement.then) + _unrolled_weight(statement.otherwise)
        else:
            total += weight([statement])
    return total


def _trips(loop: For) -> int:
    """0 unless it could be unrolled."""
    if not isinstance(loop.start, Const) or not isinstance(loop.stop, Const) or any(map(breaks, loop.body)):
        return 0
    trips = loop.stop.low - loop.start.low
    return trips if 0 < trips <= _MAX_TRIPS else 0


class _Flattener(Rewriter):
    def __init__(self, max_statements: int) -> None:
        super().__init__()
        self.renames = True
        self._room = max_statements
        self._unrolling = False
        self._top = self.builder.body

    def counted(self, loop: For) -> None:
        cost = 0 if self._unrolling else _unrolled_weight([loop])
        if not _trips(loop) or cost > self._room:
            super().counted(loop)
            return
        self._room -= cost
        outer, self._unrolling = self._unrolling, True
        for position in range(loop.start.low, loop.stop.low):
            self.values[loop.counter] = Const(loop.counter.type, position)
            self.statements(loop.body)
        self._unrolling = outer

    def branch(self, branch: If) -> None:
        inside = branch.then + branch.otherwise
        if weight(inside) > _MAX_SELECTED or not all(map(_can_speculate, walk(inside))):
            super().branch(branch)
            return
        builder = self.builder
        assigned = {each.results[0]: None for each in walk(inside) if isinstance(each, Op) and each.results[0].mutable}
        for var in assigned:
            if var not in self.values:  # a select reads it even where the branch didn't
                self.values[var] = new = like(var, mutable=True)
                self._top.insert(0, Op("copy", (new,), (Const(var.type, var.low),), branch.span))
        condition = builder.snapshot(self.atom(branch.condition))
        before = [builder.snapshot(self.atom(var)) for var in assigned]
        self.statements(branch.then)
        taken = [builder.snapshot(self.atom(var)) for var in assigned]
        for var, value in zip(assigned, before, strict=True):
            self.bind(var, value)
        self.statements(branch.otherwise)
        for var, value in zip(assigned, taken, strict=True):
            self.bind(var, builder.op("select", condition, value, self.atom(var)))
