"""Lowers `opaque`, the optimisation barrier: a value that a driver's optimiser can't see through.

It becomes an OR with a parameter that is always zero. Two XORs would cancel.
"""

import functools
from dataclasses import replace

from shoal.backends.lower.rewrite import Rewriter
from shoal.dsl.ir.nodes import Call, Function, Kernel, Op, Statement, Var
from shoal.dsl.ir.walk import walk
from shoal.dsl.scalars import U32, unsigned
from shoal.dsl.target import Target


def lower_opaque(kernel: Kernel, target: Target, zero: Var) -> Kernel:
    """`zero` is a u32 parameter. Functions that need it get it as one more argument."""
    return _Opaque(zero).kernel(kernel) if _needs_zero(kernel.body) else kernel


def _needs_zero(body: list[Statement]) -> bool:
    return any(
        (type(statement) is Op and statement.name == "opaque")
        or (type(statement) is Call and _with_zero(statement.function) is not statement.function)
        for statement in walk(body)
    )


@functools.lru_cache(512)
def _with_zero(function: Function) -> Function:
    if not _needs_zero(function.body):
        return function
    zero = Var(U32, "zero")
    return _Opaque(zero).function(replace(function, params=(*function.params, zero)))


class _Opaque(Rewriter):
    def __init__(self, zero: Var) -> None:
        super().__init__()
        self._zero = zero

    def op(self, op: Op) -> None:
        if op.name != "opaque":
            return super().op(op)
        builder, value = self.builder, self.atom(op.args[0])
        bits = builder.bitcast(value, unsigned(value.type)) if value.type.is_float else value
        merged = builder.op("or", bits, builder.cast(self.atom(self._zero), bits.type))
        self.bind(op.results[0], builder.bitcast(merged, value.type))

    def call(self, call: Call) -> None:
        function = _with_zero(call.function)
        super().call(
            call if function is call.function else replace(call, function=function, args=(*call.args, self._zero))
        )
