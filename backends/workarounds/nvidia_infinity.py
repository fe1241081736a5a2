"""Works round a fault of NVIDIA's shader compiler: arithmetic on a constant infinity can give 0.

A driver follows constants through variables and selects, so one that isn't finite is `opaque` wherever it could flow.
"""

import math
from dataclasses import replace

from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Access, Atom, Call, Const, Kernel, Op, Statement
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.walk import walk
from shoal.dsl.target import Target


def avoid_constant_infinities(kernel: Kernel, target: Target) -> Kernel:
    if kernel.fast_math or not target.has("miscompiles_infinity") or not any(map(_passes_one_on, walk(kernel.body))):
        return kernel
    return _OpaqueInfinities().kernel(kernel)


def _is_unbounded(atom: Atom) -> bool:
    return type(atom) is Const and atom.type.is_float and not math.isfinite(atom.value)


def _passes_one_on(statement: Statement) -> bool:
    if not isinstance(statement, Op | Access | Call) or not any(map(_is_unbounded, statement.args)):
        return False
    return type(statement) is not Op or not (
        statement.name == "opaque" or OPERATIONS[statement.name].signature[-1] == "b"
    )


class _OpaqueInfinities(Rewriter):
    def atom(self, old: Atom) -> Atom:
        return self.builder.op("opaque", old) if _is_unbounded(old) else super().atom(old)

    def op(self, op: Op) -> None:
        super().op(replace(op, args=self.atoms(op.args)) if _passes_one_on(op) else op)
