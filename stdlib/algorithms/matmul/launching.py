"""Launches a GEMM's plan: its kernel or a stand-in, and the reduction after a split-K."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from shoal.dsl.scalars import Scalar
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.background_builds import needs_stand_in
from shoal.stdlib.algorithms.matmul.dispatch import GemmPlan
from shoal.stdlib.algorithms.matmul.epilogue import UNALIGNED, EpilogueOp, reduce_split_k
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.views import Input


def run_gemm(
    plan: GemmPlan, a: Array, b: Input, out: Array, op: EpilogueOp, sums: Scalar, columns: int, takes_column: bool
) -> None:
    """Launches a plan on operands in its layouts, and after a split-K adds up the splits. `out` is flat."""
    if plan.splits == 1:
        _launch(plan, a, b, out, op)
        return
    partials = empty(plan.splits * out.size, sums, device=out.device)
    _launch(plan, a, b, partials, (None,))
    reduce_split_k[out.size](partials, out, op, columns, UNALIGNED[takes_column])


def _launch(plan: GemmPlan, a: Array, b: Input, out: Array, op: EpilogueOp) -> None:
    """At a new size, the tiles that have been compiled serve until the plan's own are.

    Not so with an epilogue, whose arithmetic a driver might fuse differently in two kernels.
    """
    if plan.stand_in and op[0] is None and isinstance(b, Array):
        arrays = a, b, out
        types = *(array._array_type for array in arrays), a._storage is b._storage
        own, other = ((each.arguments[-1], *types) for each in (plan, plan.stand_in))
        if needs_stand_in(out.device, own, other, partial(_build, plan, arrays)):
            plan = plan.stand_in
    plan.launch(a, b, out, op, *plan.arguments)


def _build(plan: GemmPlan, arrays: Sequence[Array]) -> Callable[[], None]:
    """What compiles the plan's kernel. It launches nothing, so it has tiny storages, and keeps no operand alive."""
    tiny = {array._storage: empty(1, device=array.device) for array in arrays}
    samples = [tiny[array._storage]._with(array._layout) for array in arrays]
    return partial(plan.launch._compile_ahead, *samples, (None,), *plan.arguments)
