"""Works round two compilers that work out a loop's trip count wrongly, and unroll or fold it to that length.

- Given `k = 0` and a loop of `k += 1; if k == 0: break`, Mesa 22 tests the counter's first value rather than the
  stepped one, and finds a single trip.
- Given `t = 0.0` and `while t < 1: t += 0.1`, NVIDIA's assembler divides the distance by the step. That ignores the
  rounding of each sum, and finds 10 trips where there are 11.

Both count only loops whose first values they can see, so those are made `opaque`.
"""

from collections.abc import Collection

from shoal.backends.lower.queries import breaks, structure
from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Atom, Break, For, Kernel, Loop, Var
from shoal.dsl.ir.walk import defined, operands, walk
from shoal.dsl.scalars import BOOL, SCALARS, Scalar
from shoal.dsl.target import Target


def avoid_miscounted_loops(kernel: Kernel, target: Target) -> Kernel:
    if target.has("miscounts_loops"):
        suspects = [of for of in SCALARS if of is not BOOL]
    elif target.has("miscounts_float_loops"):
        suspects = [of for of in SCALARS if of.is_float]
    else:
        return kernel
    has_break = any(type(each) is Break for each in structure(kernel.body))
    return _OpaqueCounters(suspects).kernel(kernel) if has_break else kernel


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
    def __init__(self, suspects: Collection[Scalar]) -> None:
        super().__init__()
        self._suspects = suspects  # the types of counter that are miscounted

    def loop(self, loop: Loop) -> None:
        self._make_carried_opaque(loop)
        super().loop(loop)

    def counted(self, loop: For) -> None:
        self._make_carried_opaque(loop)
        super().counted(loop)

    def _make_carried_opaque(self, loop: Loop | For) -> None:
        for var in _carried(loop) if any(map(breaks, loop.body)) else ():
            if var.type in self._suspects:
                self.builder.assign(var, self.builder.op("opaque", var))
