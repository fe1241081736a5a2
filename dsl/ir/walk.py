"""Reading IR: traversal, operands and layouts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import TypeVar

from shoal.dsl.ir.nodes import Access, Atom, Break, Call, For, Function, If, Loop, Memory, Op, Report, Statement, Var
from shoal.dsl.scalars import Scalar

_Node = TypeVar("_Node")


def blocks(statement: Statement) -> tuple[list[Statement], ...]:
    """The lists of statements directly inside this one."""
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, Loop | For) else ()


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, in program order, each before those inside it."""
    pending = list(reversed(body))
    while pending:
        statement = pending.pop()
        yield statement
        if type(statement) is not Op:
            for block in reversed(blocks(statement)):
                pending += reversed(block)


def operands(statement: Statement) -> tuple[Atom, ...]:
    """What the statement itself reads."""
    if isinstance(statement, Op):
        return statement.args
    if isinstance(statement, Access):
        return statement.index, statement.guard, *statement.args
    if isinstance(statement, If):
        return (statement.condition,)
    if isinstance(statement, For):
        return statement.start, statement.stop
    if isinstance(statement, Report):
        return statement.ok, *statement.args
    return () if isinstance(statement, Loop | Break) else statement.args


def defined(statement: Statement) -> tuple[Var, ...]:
    """What the statement itself assigns."""
    if isinstance(statement, Op | Access | Call):
        return statement.results
    return (statement.counter,) if isinstance(statement, For) else ()


def uses_any(statement: Statement, types: Set[Scalar]) -> bool:
    """Whether the statement itself reads or assigns a value of one of these types."""
    atoms = statement.args + statement.results if type(statement) is Op else operands(statement) + defined(statement)
    return not types.isdisjoint([atom.type for atom in atoms])


def memories(body: Sequence[Statement], space: str) -> list[Memory]:
    """The memories of one space that are accessed, in order of first use."""
    return list({s.memory: None for s in walk(body) if isinstance(s, Access) and s.memory.space == space})


def written(body: Sequence[Statement]) -> set[Memory]:
    return {s.memory for s in walk(body) if isinstance(s, Access) and s.kind not in ("load", "atomic_load")}


def functions(body: Sequence[Statement]) -> list[Function]:
    """Every function that is called, each after those that it calls."""
    found: dict[Function, None] = {}
    for statement in walk(body):
        if isinstance(statement, Call) and statement.function not in found:
            found.update(dict.fromkeys(functions(statement.function.body)))
            found[statement.function] = None
    return list(found)


def reachable(roots: Iterable[_Node], edges: Mapping[_Node, list[_Node]]) -> set[_Node]:
    """The roots and all that they lead to, in a graph such as that of the flow of values."""
    found, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += edges.get(node, ())
    return found


def param_offsets(params: Sequence[Var]) -> list[int]:
    """Where each parameter starts in the block, and last the block's size.

    They lie in order, little-endian, each padded with zeros to a multiple of four bytes and aligned only to four.
    """
    offsets = [0]
    for param in params:
        offsets.append(offsets[-1] + max(4, param.type.size))
    return offsets
