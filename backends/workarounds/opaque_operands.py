"""The rewrite shared by the work-arounds that hide chosen operands from a driver, by making them `opaque`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Atom, Call, Function, Kernel, Memory, Op, Statement, Var
from shoal.dsl.ir.walk import walk

Holder: TypeAlias = Atom | Memory  # of a value
Suspects: TypeAlias = Mapping[Op, set[Atom]]  # the operands to make opaque in each operation
# Takes all the statements of a kernel or a function, and the function's parameters, which may hold anything.
FindSuspects: TypeAlias = Callable[[list[Statement], Sequence[Var]], Suspects]


def make_operands_opaque(kernel: Kernel, find: FindSuspects) -> Kernel:
    """Covers the functions that the kernel calls, too."""
    rewriter = _rewriter_for(kernel.body, (), find)
    return rewriter.kernel(kernel) if rewriter else kernel


def _rewriter_for(body: list[Statement], params: Sequence[Var], find: FindSuspects) -> Rewriter | None:
    statements = list(walk(body))
    suspects = find(statements, params)
    callees = (statement.function for statement in statements if type(statement) is Call)
    has_work = suspects or any(_protected(callee, find) is not callee for callee in callees)
    return _OpaqueOperands(suspects, find) if has_work else None


@functools.lru_cache(1024)
def _protected(function: Function, find: FindSuspects) -> Function:
    rewriter = _rewriter_for(function.body, function.params, find)
    return rewriter.function(function) if rewriter else function


class _OpaqueOperands(Rewriter):
    def __init__(self, suspects: Suspects, find: FindSuspects) -> None:
        super().__init__()
        self._suspects, self._find = suspects, find

    def op(self, op: Op) -> None:
        if op not in self._suspects:
            return super().op(op)
        opaque = {arg: self.builder.op("opaque", self.atom(arg)) for arg in op.args if arg in self._suspects[op]}
        self.rebuild(op, [opaque.get(arg) or self.atom(arg) for arg in op.args])

    def call(self, call: Call) -> None:
        super().call(replace(call, function=_protected(call.function, self._find)))
