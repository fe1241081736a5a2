"""Dead code elimination, by mark and sweep: removes statements, parameters and buffers that no effect depends on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from shoal.backends.lower.queries import writes
from shoal.dsl.ir.nodes import Access, Atom, Axis, Break, Call, Const, For, If, Kernel, Loop, Memory, Op, Statement, Var
from shoal.dsl.ir.walk import operands, walk


class Dependences:
    """What each statement needs: the definitions of its operands, the statements around it, and a loop its breaks."""

    def __init__(self, body: Sequence[Statement]) -> None:
        self.producers: dict[Atom | Memory | Statement, list[Statement]] = defaultdict(list)
        self.parents: dict[Statement, Statement | None] = {}
        self.effects: list[Statement] = []
        self._scan(body, None, None)

    def _scan(self, body: Sequence[Statement], parent: Statement | None, loop: Statement | None) -> None:
        producers, parents, effects = self.producers, self.parents, self.effects
        for statement in body:
            parents[statement] = parent
            if type(statement) is Op:
                (producers[statement.results[0]] if statement.results else effects).append(statement)
            elif isinstance(statement, Access | Call):
                for result in statement.results:
                    producers[result].append(statement)
                if isinstance(statement, Access):
                    self._scan_access(statement)
            elif isinstance(statement, If):
                self._scan(statement.then, statement, loop)
                self._scan(statement.otherwise, statement, loop)
            elif isinstance(statement, For):
                producers[statement.counter].append(statement)
                self._scan(statement.body, statement, statement)
            elif isinstance(statement, Loop):
                effects.append(statement)  # it may never end, which the simulator has to be able to say
                self._scan(statement.body, statement, statement)
            elif isinstance(statement, Break):
                assert loop
                producers[loop].append(statement)
            else:
                effects.append(statement)

    def _scan_access(self, access: Access) -> None:
        if writes(access):
            self.producers[access.memory].append(access)
        if (writes(access) and access.memory.space != "local") or access.order != "relaxed" or access.form:
            self.effects.append(access)

    def closure(
        self, roots: Iterable[Statement], known: Iterable[Atom] = ()
    ) -> tuple[set[Statement], set[Atom | Memory]]:
        """The statements that the roots need, given `known`, and the variables and memories that those use."""
        producers, parents = self.producers, self.parents
        needed: set[Statement] = set()
        used: set[Atom | Memory] = set(known)
        pending = list(roots)
        while pending:
            statement = pending.pop()
            if statement in needed:
                continue
            needed.add(statement)
            if (parent := parents[statement]) is not None and parent not in needed:
                pending.append(parent)
            if type(statement) is Op:
                inputs = statement.args
            else:
                inputs = operands(statement)
                pending += producers.get(statement, ())
                if type(statement) is Access and statement.memory not in used:
                    used.add(statement.memory)
                    pending += producers.get(statement.memory, ())
            for atom in inputs:
                if type(atom) is Var and atom not in used:
                    used.add(atom)
                    pending += producers.get(atom, ())
        return needed, used


def remove_dead(kernel: Kernel, kept: Iterable[Var] = ()) -> Kernel:
    """`kept` are parameters to leave in any case. So are the axes' own, and the definitions of the threads' ids."""
    graph = Dependences(kernel.body)
    ids = [statement for axis in kernel.axes for statement in graph.producers.get(axis.thread, ())]
    needed, used = graph.closure(graph.effects + ids)
    used.update(kept, *((axis.size, axis.first_group) for axis in kernel.axes))
    body = kernel.body if len(needed) == len(graph.parents) else sweep(kernel.body, needed)
    # Folding may drop a definition and leave a use that is never reached.
    if undefined := used.difference(graph.producers, kernel.params, kernel.buffers, *map(_ids, kernel.axes)):
        ordered = {atom: None for statement in walk(body) for atom in operands(statement) if atom in undefined}
        body = [*(Op("copy", (var,), (Const(var.type, var.low),)) for var in ordered if isinstance(var, Var)), *body]
    return replace(
        kernel,
        params=tuple(param for param in kernel.params if param in used),
        buffers=tuple(buffer for buffer in kernel.buffers if buffer in used),
        body=body,
    )


def _ids(axis: Axis) -> tuple[Var, Var]:
    return axis.thread, axis.group


def sweep(body: Sequence[Statement], needed: set[Statement]) -> list[Statement]:
    kept: list[Statement] = []
    for statement in body:
        if statement not in needed:
            continue
        if type(statement) is If:
            then, otherwise = sweep(statement.then, needed), sweep(statement.otherwise, needed)
            statement = If(statement.condition, then, otherwise, statement.span)
        elif type(statement) is Loop or type(statement) is For:
            statement = replace(statement, body=sweep(statement.body, needed))
        kept.append(statement)
    return kept
