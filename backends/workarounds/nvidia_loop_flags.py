"""Works round a stack overflow in NVIDIA's compiler (drivers 575 to 590), which kills the process.

When jump threading finds that a loop can't be reached, a boolean that the loop carries is left defined by itself, as in
`a = b | x; b = a | y`. Asked what a branch on it implies, the compiler follows that cycle for ever. Any loop may turn
out unreachable once a condition is tested twice, so every such boolean passes through an integer on each trip.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import For, If, Kernel, Loop, Statement, Var
from shoal.dsl.ir.walk import defined, walk
from shoal.dsl.scalars import BOOL, U32
from shoal.dsl.target import Target


def break_boolean_cycles(kernel: Kernel, target: Target) -> Kernel:
    if not target.has("crashes_on_boolean_cycles"):
        return kernel
    carried = {id(loop.body): flags for loop, flags in _loops_with_flags(kernel.body, set()) if flags}
    return _OpaqueFlags(carried).kernel(kernel) if carried else kernel


def _assigned_flags(body: list[Statement]) -> list[Var]:
    flags = (var for statement in walk(body) for var in defined(statement) if var.mutable and var.type is BOOL)
    return list(dict.fromkeys(flags))


def _loops_with_flags(body: list[Statement], set_already: set[Var]) -> Iterator[tuple[Loop | For, list[Var]]]:
    """Each loop, with the booleans that it assigns and that have a value before it. Adds to `set_already`."""
    for statement in body:
        if isinstance(statement, If):
            then, otherwise = set(set_already), set(set_already)
            yield from _loops_with_flags(statement.then, then)
            yield from _loops_with_flags(statement.otherwise, otherwise)
            set_already |= then & otherwise
        elif isinstance(statement, Loop | For):
            yield statement, [flag for flag in _assigned_flags(statement.body) if flag in set_already]
            yield from _loops_with_flags(statement.body, set(set_already))
        else:
            set_already.update(var for var in defined(statement) if var.mutable)


class _OpaqueFlags(Rewriter):
    def __init__(self, carried: dict[int, list[Var]]) -> None:
        super().__init__()
        self._carried = carried  # by the identity of a loop's body

    def statements(self, body: Sequence[Statement]) -> None:
        builder = self.builder
        for flag in self._carried.get(id(body), ()):
            builder.assign(flag, builder.with_number("eq", builder.op("opaque", builder.cast(flag, U32)), 1))
        super().statements(body)
