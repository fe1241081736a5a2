"""Works round a fault of NVIDIA's assembler (CUDA 13.0, on Hopper).

It fuses `max(min(a, b), 0)` into one instruction, and then takes any test of the result for equality with `a` or `b`
from that instruction's predicate, which means something else. A zero that it can't see prevents the fusion, for free.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Atom, Call, Const, Function, Kernel, Op, Statement
from shoal.dsl.ir.walk import walk
from shoal.dsl.scalars import I32
from shoal.dsl.target import Target

_ZERO = Const(I32, 0)
_CHOICES = ("min", "max", "select")
_ORDERS = ("lt", "le", "gt", "ge")


def hide_clamps(kernel: Kernel, target: Target) -> Kernel:
    if target.vendor != "nvidia" or not (suspects := _suspects(kernel.body)):
        return kernel
    return _Hider(suspects).kernel(kernel)


def _suspects(body: list[Statement]) -> set[Statement]:
    """Each `max` with zero, and each comparison from which a compiler could make one of a minimum or maximum."""
    chosen: set[Atom] = set()
    found: set[Statement] = set()
    for statement in walk(body):
        if type(statement) is Op:
            name, args = statement.name, statement.args
            if name in _CHOICES:
                chosen.update(statement.results)
            is_clamp = name == "max" or (name in _ORDERS and any(arg.mutable or arg in chosen for arg in args))
            if is_clamp and _ZERO in args:
                found.add(statement)
        elif type(statement) is Call and _hidden(statement.function) is not statement.function:
            found.add(statement)
    return found


@functools.lru_cache(512)
def _hidden(function: Function) -> Function:
    suspects = _suspects(function.body)
    return _Hider(suspects).function(function) if suspects else function


class _Hider(Rewriter):
    def __init__(self, suspects: set[Statement]) -> None:
        super().__init__()
        self._suspects = suspects

    def op(self, op: Op) -> None:
        if op in self._suspects:
            zero = self.builder.op("opaque", _ZERO)
            op = replace(op, args=tuple(zero if arg == _ZERO else arg for arg in op.args))
        super().op(op)

    def call(self, call: Call) -> None:
        super().call(replace(call, function=_hidden(call.function)))
