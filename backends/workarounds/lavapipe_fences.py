"""Works round a fault of lavapipe: a memory order or a fence counts as one of the group's barriers.

Subgroups that pass different numbers of them then meet at the wrong barriers. On a CPU every read-modify-write is a
full fence anyway, so those stand in for the orders.
"""

from dataclasses import replace

from shoal.backends.lower.queries import accesses, operation_names, writes
from shoal.backends.lower.rewrite import Rewriter, zero_of
from shoal.dsl.ir.nodes import Access, Kernel, Memory, Op, Var
from shoal.dsl.target import Target


def replace_fences(kernel: Kernel, target: Target) -> Kernel:
    """Takes atomic loads and stores of integers only."""
    if not target.has("fences_as_barriers") or "barrier" not in (names := operation_names(kernel.body)):
        return kernel
    found = accesses(kernel.body)
    if "fence" not in names and all(access.order == "relaxed" for access in found):
        return kernel
    return _Exchanger({access.memory for access in found if writes(access)}).kernel(kernel)


class _Exchanger(Rewriter):
    def __init__(self, written: set[Memory]) -> None:
        super().__init__()
        self._written = written

    def op(self, op: Op) -> None:
        if op.name != "fence":
            super().op(op)

    def access(self, access: Access) -> None:
        access = replace(access, order="relaxed")
        if access.kind == "atomic_load" and access.memory in self._written:
            access = replace(access, kind="atomic_add", args=(zero_of(access.element),))
        elif access.kind == "atomic_store":
            access = replace(access, kind="atomic_exchange", results=(Var(access.element),))
        super().access(access)
