"""The plain form of a kernel, for a driver that has refused the usual one.

Drivers refuse valid shaders when their optimiser makes something that their code generator lacks, such as an 8-bit
division narrowed from a 32-bit one. The plain form has no 64-bit arithmetic and none of the optional instructions, and
every operand of its integer arithmetic is behind an optimisation barrier, so the optimiser has nothing to go on.
"""

from dataclasses import replace

from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Kernel, Op
from shoal.dsl.target import Target

_ARITHMETIC = {"add", "sub", "mul", "mulhi", "min", "max", "native_div", "native_rem", "native_shl", "native_shr"}


def plain_target(target: Target) -> Target:
    traits = target.traits - {"half_arithmetic"} | {"fragile_optimizer", "miscompiles_i64"}
    return replace(target, features=target.features - {"int8_dot"}, traits=traits)


def make_integers_opaque(kernel: Kernel, target: Target) -> Kernel:
    return _OpaqueIntegers().kernel(kernel) if target.has("fragile_optimizer") else kernel


class _OpaqueIntegers(Rewriter):
    rewrites_callees = True

    def op(self, op: Op) -> None:
        if op.name not in _ARITHMETIC or op.args[0].type.is_float or op.args[0].type.bits == 64:
            return super().op(op)
        self.rebuild(op, [self.builder.op("opaque", arg) for arg in self.atoms(op.args)])
