"""Constant and copy propagation, with scalar replacement of local arrays, so that conditions and guards fold."""

from collections.abc import Sequence

from shoal.backends.lower.rewrite import Rewriter, zero_of
from shoal.backends.optimize.dead_code import remove_dead
from shoal.dsl.ir.nodes import FALSE, TRUE, Access, Atom, Const, For, Kernel, Loop, Memory, Op, Statement, Var
from shoal.dsl.ir.operations import DERIVATIVE_HINTS
from shoal.dsl.ir.walk import walk


def simplify_kernel(kernel: Kernel) -> Kernel:
    return remove_dead(propagate(kernel))


def propagate(kernel: Kernel, is_for_adjoint: bool = False) -> Kernel:
    return Propagator(_promotable(kernel.body), is_for_adjoint).kernel(kernel)


def _fills(loop: For) -> list[Access]:
    """The loop's statements, if all that it does is to store constants in a fixed range of local arrays."""
    stores = [
        statement
        for statement in loop.body
        if isinstance(statement, Access)
        and (statement.kind, statement.memory.space, statement.guard) == ("store", "local", TRUE)
        and statement.index is loop.counter
        and isinstance(statement.args[0], Const)
    ]
    is_fixed = isinstance(loop.start, Const) and isinstance(loop.stop, Const)
    return stores if is_fixed and len(stores) == len(loop.body) else []


def _promotable(body: Sequence[Statement]) -> set[Memory]:
    """The local arrays that have only constant indices."""
    arrays: set[Memory] = set()
    indexed: set[Memory] = set()
    fills: set[Access] = set()
    for statement in walk(body):
        if type(statement) is For:
            fills.update(_fills(statement))
        elif type(statement) is Access and statement.memory.space == "local":
            arrays.add(statement.memory)
            if type(statement.index) is not Const and statement not in fills:
                indexed.add(statement.memory)
    return arrays - indexed


class Propagator(Rewriter):
    """While a mutable variable is known to equal an immutable atom, `values` maps it to that."""

    def __init__(self, promoted: set[Memory], is_for_adjoint: bool = False) -> None:
        super().__init__()
        self._is_for_adjoint = is_for_adjoint
        self._promoted = promoted
        self._cells: dict[tuple[Memory, int], Var] = {}
        self._undo: list[tuple[Var, Atom | None]] = []  # what the present block has overwritten in `values`
        self._assigned: list[Var] = []

    def op(self, op: Op) -> None:
        if op.name in DERIVATIVE_HINTS and not self._is_for_adjoint:
            self._read(Op("copy", op.results, op.args[:1], op.span))
        elif op.name != "copy":
            super().op(op)
        elif op.results[0].mutable:
            self._assign(op.results[0], self.atom(op.args[0]))
        else:
            self._read(op)

    def _read(self, copy: Op) -> None:
        (result,), source = copy.results, self.atom(copy.args[0])
        self.rebuild(copy, (source,))
        if isinstance(source, Var) and source.mutable:
            self._know(source, self.atom(result))

    def _assign(self, var: Var, value: Atom) -> None:
        if value != self.values.get(var, var):
            self.builder.assign(var, value)
            self._assigned.append(var)
            self._know(var, None if value.mutable else value)

    def _know(self, var: Var, value: Atom | None) -> None:
        self._undo.append((var, self.values.pop(var, None)))
        if value is not None:
            self.values[var] = value

    def block(self, body: Sequence[Statement]) -> list[Statement]:
        undone, assigned = len(self._undo), len(self._assigned)
        rewritten = super().block(body)
        while len(self._undo) > undone:
            var, value = self._undo.pop()
            self.values.pop(var, None)
            if value is not None:
                self.values[var] = value
        self._forget(self._assigned[assigned:])
        return rewritten

    def _forget(self, variables: Sequence[Var]) -> None:
        for var in variables:
            if var in self.values:
                self._know(var, None)

    def _forget_carried(self, body: Sequence[Statement]) -> None:
        carried = []
        for statement in walk(body):
            if type(statement) is Op:
                if statement.name == "copy" and statement.results[0].mutable:
                    carried.append(statement.results[0])
            elif type(statement) is Access and statement.args and statement.memory in self._promoted:
                memory, index = statement.memory, statement.index
                positions = [index.value] if isinstance(index, Const) else range(memory.length)
                carried += [self._cell(memory, position) for position in positions]
        self._forget(carried)

    def loop(self, loop: Loop) -> None:
        self._forget_carried(loop.body)
        super().loop(loop)

    def counted(self, loop: For) -> None:
        stores = _fills(loop)
        if promoted := [store for store in stores if store.memory in self._promoted]:
            for store in promoted:
                for position in range(loop.start.low, loop.stop.low):
                    self._assign(self._cell(store.memory, position), store.args[0])
            others: list[Statement] = [store for store in stores if store not in promoted]
            loop = For(loop.counter, loop.start, loop.stop, others, loop.span)
        self._forget_carried(loop.body)
        super().counted(loop)

    def _cell(self, memory: Memory, position: int) -> Var:
        if (memory, position) not in self._cells:
            assert memory.element
            self._cells[memory, position] = Var(memory.element, f"{memory.name}_{position}", mutable=True)
        return self._cells[memory, position]

    def access(self, access: Access) -> None:
        if access.memory not in self._promoted:
            super().access(access)
            return
        builder, position, guard = self.builder, access.index.low, self.atom(access.guard)
        if not 0 <= position < access.memory.length:
            guard = FALSE
        cell = self._cell(access.memory, position)
        if access.kind == "store":
            if guard != FALSE:
                value = builder.cast(self.atom(access.args[0]), cell.type)
                self._assign(cell, builder.op("select", guard, value, self.atom(cell)))
            return
        (result,) = access.results
        value = builder.op("select", guard, self.atom(cell), zero_of(cell.type))
        if value is cell:
            value = builder.snapshot(cell)
            self._know(cell, value)
        self.bind(result, builder.cast(value, result.type))
