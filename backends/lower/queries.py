"""Questions that passes ask of a kernel, mostly to find that they have nothing to do."""

from collections.abc import Sequence

from shoal.dsl.ir.nodes import Access, Break, For, If, Loop, Op, Statement
from shoal.dsl.ir.operations import OPERATIONS

SUBGROUP_OPERATIONS = frozenset(name for name, operation in OPERATIONS.items() if operation.scope == "subgroup")
COLLECTIVES = SUBGROUP_OPERATIONS | {"barrier"}  # where threads wait for one another


def structure(body: Sequence[Statement]) -> list[Statement]:
    """Every statement but the operations, in program order."""
    found: list[Statement] = []
    for statement in [statement for statement in body if type(statement) is not Op]:
        found.append(statement)
        if type(statement) is If:
            found += structure(statement.then)
            found += structure(statement.otherwise)
        elif type(statement) is Loop or type(statement) is For:
            found += structure(statement.body)
    return found


def accesses(body: Sequence[Statement]) -> list[Access]:
    return [statement for statement in structure(body) if type(statement) is Access]


def operation_names(body: Sequence[Statement]) -> set[str]:
    names = set()
    for statement in body:
        if type(statement) is Op:
            names.add(statement.name)
        elif type(statement) is If:
            names |= operation_names(statement.then) | operation_names(statement.otherwise)
        elif type(statement) is Loop or type(statement) is For:
            names |= operation_names(statement.body)
    return names


def breaks(statement: Statement) -> bool:
    """Whether it may leave the loop that it is in."""
    if type(statement) is If:
        return any(map(breaks, statement.then)) or any(map(breaks, statement.otherwise))
    return type(statement) is Break


def writes(access: Access) -> bool:
    return access.kind not in ("load", "atomic_load")


def is_atomic(access: Access) -> bool:
    return access.kind not in ("load", "store")


def width(access: Access) -> int:
    """How many elements it moves."""
    return 1 if is_atomic(access) else len(access.results or access.args)
