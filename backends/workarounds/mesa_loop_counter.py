"""Works round a fault of Mesa 22's loop analysis.

Given `k = 0` and a loop of `k += 1; if k == 0: break`, it tests the counter's first value rather than the stepped one,
and unrolls the loop to a single trip. It counts only loops whose first values it can see, so those are made `opaque`.
"""

from shoal.backends.lower.queries import breaks, structure
from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Atom, Break, For, Kernel, Loop, Var
from shoal.dsl.ir.walk import defined, operands, walk
from shoal.dsl.scalars import BOOL
from shoal.dsl.target import Target


def avoid_miscounted_loops(kernel: Kernel, target: Target) -> Kernel:
    if not target.has("miscounts_loops") or not any(type(each) is Break for each in structure(kernel.body)):
        return kernel
    return _OpaqueCounters().kernel(kernel)


def _carried(loop: Loop | For) -> list[Var]:
    """The variables that a trip reads and then assigns."""
    is_read_first: dict[Atom, bool] = {}
    assigned: dict[Var, None] = {}
    for statement in walk(loop.body):
        for atom in operands(statement):
            is_read_first.setdefault(atom, True)
        for var in defined(statement):
            if is_read_first.setdefault(var, False):
                assigned[var] = None
    return list(assigned)


class _OpaqueCounters(Rewriter):
    def loop(self, loop: Loop) -> None:
        self._make_carried_opaque(loop)
        super().loop(loop)

    def counted(self, loop: For) -> None:
        self._make_carried_opaque(loop)
        super().counted(loop)

    def _make_carried_opaque(self, loop: Loop | For) -> None:
        for var in _carried(loop) if any(map(breaks, loop.body)) else ():
            if var.type is not BOOL:
                self.builder.assign(var, self.builder.op("opaque", var))
