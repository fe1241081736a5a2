"""The implicit GEMM: a product whose right operand is never stored, but computed as the kernel fetches its tiles."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from shoal.dsl.scalars import Scalar
from shoal.dsl.types import ValueType
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import Layout, Shape
from shoal.stdlib.algorithms.matmul.dispatch import GemmPolicies, GemmProblem, plan_gemm
from shoal.stdlib.algorithms.matmul.epilogue import EpilogueConfig, EpilogueOp
from shoal.stdlib.algorithms.matmul.indexing import ImplicitOperand
from shoal.stdlib.algorithms.matmul.launching import run_gemm
from shoal.stdlib.algorithms.matmul.policies import IMPLICIT
from shoal.stdlib.collectives.mma.layouts import QUAD, accumulator_type
from shoal.stdlib.core.hints import Number


@functools.lru_cache(256)
def _unstored_layout(element: ValueType, shape: Shape) -> Layout:
    """The planner needs only the operand's type and shape, which may be too large for `strided` to intern."""
    return Layout(element, shape, (element.size,) * len(shape), 0)


def implicit_matmul(
    a: Array, b: ImplicitOperand, out: Array, element: Scalar, epilogue: Callable[..., Number] | None
) -> None:
    """`out = a @ b`, in `element`. None is empty, `a` and `b` have one rank, and `out` is contiguous.

    `epilogue` takes a sum, and all of its indices but the column.
    """
    target, flat, (*batch, k, n) = out.device._target, out.reshape(-1), b.shape
    layout = _unstored_layout(b._element, (*batch, n, k))
    is_aligned = n % QUAD == 0 and flat._array_type.start != "any"
    problem = GemmProblem(a._layout, layout, element, target, EpilogueConfig(False, is_aligned), b_is_implicit=True)
    simt = IMPLICIT.pick(target)
    if n > simt.small[2] and element.size < 8:  # the small tile would gather more often, so split-K fills the device
        simt = replace(simt, small=(simt.threads, simt.tile_m, simt.tile_n))
    plan = plan_gemm(problem, GemmPolicies.pick(target)._replace(simt=simt))
    op: EpilogueOp = (None,) if epilogue is None else (epilogue, *out.shape[:-1])
    run_gemm(plan, a._with(plan.a), b, flat, op, accumulator_type(element), n, takes_column=False)
