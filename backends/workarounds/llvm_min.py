"""Works round a fault of LLVM 23 under lavapipe: an integer `min(x, 1)` that feeds a choice can give 0 for any `x`.

The 1 may be a counter of a loop that the driver unrolls, so every operand that could be 1 is made `opaque`.
"""

from dataclasses import replace

from shoal.backends.lower.queries import operation_names
from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Kernel, Op
from shoal.dsl.target import Target


def avoid_min_with_one(kernel: Kernel, target: Target) -> Kernel:
    if not target.has("miscompiles_min") or "min" not in operation_names(kernel.body):
        return kernel
    return _OpaqueOnes().kernel(kernel)


class _OpaqueOnes(Rewriter):
    def op(self, op: Op) -> None:
        if op.name == "min" and op.args[0].type.is_int:
            args = [self.builder.op("opaque", arg) if arg.low <= 1 <= arg.high else arg for arg in self.atoms(op.args)]
            op = replace(op, args=tuple(args))
        super().op(op)
