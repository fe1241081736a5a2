"""Names threads in messages as the user knows them: by their global ids."""

from collections.abc import Callable, Sequence

import numpy as np

from shoal.dsl.ir.nodes import Access, Atom, Breakpoint, Function, Kernel, Statement, Var
from shoal.dsl.ir.numpy_semantics import Values
from shoal.dsl.ir.walk import defined, operands, walk


def id_function(kernel: Kernel) -> Function | None:
    """The part of the kernel that works out the global ids from its parameters, if it has one."""
    results = tuple(axis.thread for axis in kernel.axes)
    needed: set[Atom] = set(results)
    known: set[Var] = set(kernel.params)
    body: list[Statement] = []
    for statement in reversed(kernel.body):
        inside = list(walk([statement]))
        assigned = {variable for inner in inside for variable in defined(inner)}
        if not needed.isdisjoint(assigned):
            if any(isinstance(inner, Access | Breakpoint) for inner in inside):
                return None
            body.append(statement)
            known |= assigned
            needed.update(atom for inner in inside for atom in operands(inner))
    return Function("ids", kernel.params, results, body[::-1]) if results and known.issuperset(results) else None


class ThreadNames:
    """Works the ids out again on demand, so a launch needn't keep those of batches that have ended.

    `global_ids` takes linear group numbers. It gives an array for each axis, with an element for each of their
    threads, or no arrays if the kernel has no ids.
    """

    def __init__(self, global_ids: Callable[[Values], Sequence[Values]], shows_groups: bool) -> None:
        self.global_ids = global_ids
        self._shows_groups = shows_groups

    def describe(self, group: int, thread: int) -> str:
        ids = tuple(int(axis[thread]) for axis in self.global_ids(np.array([group])))
        if not ids:
            return f"thread {thread} of group {group}"
        name = f"thread {ids[0] if len(ids) == 1 else ids}"
        return f"{name} (number {thread} in group {group})" if self._shows_groups else name
