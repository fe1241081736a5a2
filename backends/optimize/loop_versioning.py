"""Loop versioning: bounds checks are hoisted out of a counted loop, into one test that selects a copy without them.

An index that is affine in the loop's counter is in bounds throughout if it is at both ends. Where the test fails, the
loop runs as it was written, and reports the first bad index.
"""

from collections.abc import Sequence
from dataclasses import replace

from shoal.backends.lower.queries import structure
from shoal.backends.lower.rewrite import Rewriter
from shoal.backends.optimize.dead_code import remove_dead
from shoal.backends.optimize.if_conversion import weight
from shoal.backends.optimize.index_analysis import IndexAnalysis
from shoal.backends.optimize.launch_policy import policy_for
from shoal.backends.optimize.versioning import Assumptions
from shoal.dsl.ir.nodes import For, If, Kernel, Op, Report, Statement, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.ir.walk import defined, operands, walk
from shoal.dsl.target import Target


def hoist_checks(kernel: Kernel, target: Target) -> Kernel:
    room = policy_for(target).max_versioned
    # A strict analysis would take what the loop assigns to be as divergent as the test, and refuse later barriers.
    if not room or (kernel.cooperative and not target.has("loose_uniformity")):
        return kernel
    if not any(isinstance(each, For) and _has_checks(each.body) for each in structure(kernel.body)):
        return kernel
    return remove_dead(_LoopVersioner(kernel, room).kernel(kernel))


def _has_checks(body: Sequence[Statement]) -> bool:
    return any(isinstance(each, Report) and each.site.kind == "bounds" for each in structure(body))


def _can_diverge(loop: For) -> bool:
    """Whether threads may run different copies of it, which they can't if it has a barrier or a subgroup operation."""
    return all(OPERATIONS[each.name].reference is not None for each in walk(loop.body) if isinstance(each, Op))


class _LoopVersioner(Rewriter):
    def __init__(self, kernel: Kernel, room: int) -> None:
        super().__init__()
        self._kernel = kernel
        self._room = room

    def counted(self, loop: For) -> None:
        size = weight(loop.body)
        if size > self._room or not _has_checks(loop.body) or not _can_diverge(loop):
            super().counted(loop)
            return
        original, loop = loop, self._unchanged(loop)
        statements = list(walk([loop]))
        used = {atom: None for each in statements for atom in (*operands(each), *defined(each)) if type(atom) is Var}
        assigned = {var for each in statements for var in defined(each)}
        invariants = tuple(var for var in used if var not in assigned)
        indices = IndexAnalysis(replace(self._kernel, params=invariants, axes=(), body=[loop]), None)
        assumptions = Assumptions([loop], indices, tests_each_element=False)
        if not assumptions:
            super().counted(original)
            return
        self._room -= size
        is_safe = assumptions.test(self.builder, [{}])
        (unchecked,) = assumptions.folded([loop], [var for var in used if var.mutable])
        assert isinstance(unchecked, For)
        with self.builder.block() as fast:
            super().counted(unchecked)  # whose inner loops may have checks that couldn't come this far out
        self.builder.body.append(If(is_safe, fast, [loop], loop.span))

    def _unchanged(self, loop: For) -> For:
        """The loop in terms of this pass's variables, with nothing in it versioned."""
        copier = Rewriter(self.builder.group_size)
        copier.values = dict(self.values)
        (copy,) = copier.block([loop])
        assert isinstance(copy, For)
        return copy
