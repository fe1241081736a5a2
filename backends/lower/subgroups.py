"""Folds away subgroup operations where subgroups have one thread, and checks the width where they have more."""

from dataclasses import replace

from shoal.backends.lower.limits import refuse
from shoal.backends.lower.queries import SUBGROUP_OPERATIONS, operation_names
from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Const, Kernel, Op
from shoal.dsl.scalars import I32, U32
from shoal.dsl.target import Target

_CONSTANTS = {"ballot_equal": Const(U32, 1), "hardware_lane": Const(I32, 0), "hardware_width": Const(I32, 1)}
_OPERATIONS = SUBGROUP_OPERATIONS.union(_CONSTANTS)


def lower_subgroups(kernel: Kernel, target: Target) -> Kernel:
    """Afterwards `subgroup_size` is above 1 only if the kernel relies on it."""
    if not operation_names(kernel.body) & _OPERATIONS:
        return replace(kernel, subgroup_size=1)
    if kernel.subgroup_size == 1:
        return _SingleLane().kernel(kernel)
    if kernel.subgroup_size != target.subgroup_size:
        sizes = f"{kernel.subgroup_size} threads, and this device's have {target.subgroup_size}"
        refuse(f"the kernel '{kernel.name}' was compiled for subgroups of {sizes}", kernel.span)
    return kernel


class _SingleLane(Rewriter):
    def op(self, op: Op) -> None:
        if op.name not in _OPERATIONS:
            super().op(op)
        elif op.results:
            (result,) = op.results
            self.bind(result, _CONSTANTS.get(op.name) or self.builder.cast(self.atom(op.args[0]), result.type))
