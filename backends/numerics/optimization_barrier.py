"""Lowers `opaque`, the optimisation barrier: a value that a driver's optimiser can't see through.

It becomes `(bits | zero) ^ other_zero`, with two parameters that are always zero, which is one instruction on NVIDIA's
GPUs. One parameter is too few. Under `if bits | zero == 0` a compiler knows that `zero` is 0, and drops every barrier
in that branch; and two XORs alone would cancel.
"""

import functools
from dataclasses import replace
from typing import TypeAlias

from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Call, Function, Kernel, Op, Statement, Var
from shoal.dsl.ir.walk import walk
from shoal.dsl.scalars import U32, unsigned
from shoal.dsl.target import Target

Zeros: TypeAlias = tuple[Var, Var]


def new_zeros() -> Zeros:
    return Var(U32, "zero"), Var(U32, "other_zero")


def lower_opaque(kernel: Kernel, target: Target, zeros: Zeros) -> Kernel:
    """`zeros` are parameters. Functions that need them get them as two more arguments."""
    return _Opaque(zeros).kernel(kernel) if _needs_zeros(kernel.body) else kernel


def _needs_zeros(body: list[Statement]) -> bool:
    return any(
        (type(statement) is Op and statement.name == "opaque")
        or (type(statement) is Call and _with_zeros(statement.function) is not statement.function)
        for statement in walk(body)
    )


@functools.lru_cache(512)
def _with_zeros(function: Function) -> Function:
    if not _needs_zeros(function.body):
        return function
    zeros = new_zeros()
    return _Opaque(zeros).function(replace(function, params=(*function.params, *zeros)))


class _Opaque(Rewriter):
    def __init__(self, zeros: Zeros) -> None:
        super().__init__()
        self._zeros = zeros

    def op(self, op: Op) -> None:
        if op.name != "opaque":
            return super().op(op)
        builder, value = self.builder, self.atom(op.args[0])
        bits = builder.bitcast(value, unsigned(value.type)) if value.type.is_float else value
        for name, zero in zip(("or", "xor"), self.atoms(self._zeros), strict=True):
            bits = builder.op(name, bits, builder.cast(zero, bits.type))
        self.bind(op.results[0], builder.bitcast(bits, value.type))

    def call(self, call: Call) -> None:
        function = _with_zeros(call.function)
        super().call(
            call if function is call.function else replace(call, function=function, args=(*call.args, *self._zeros))
        )
