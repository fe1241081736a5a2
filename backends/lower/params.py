"""Replaces parameters by 32-bit words at the same offsets."""

from dataclasses import replace

from shoal.backends.lower.words import join_halves
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import Kernel, Var
from shoal.dsl.scalars import BOOL, U32, unsigned


def lower_params(kernel: Kernel) -> Kernel:
    if all(param.type.size == 4 for param in kernel.params):
        return kernel
    builder = Builder()
    builder.span = kernel.span
    words: list[Var] = []
    for param in kernel.params:
        scalar = param.type
        if scalar.size == 4:
            words.append(param)
            continue
        if scalar.size == 8:
            words += Var(U32, f"{param.name}_low"), Var(U32, f"{param.name}_high")
            value = join_halves(builder, words[-2], words[-1], scalar)
        else:
            words.append(Var(U32, f"{param.name}_bits"))
            bits = builder.cast(words[-1], unsigned(scalar))
            value = builder.cast(bits, BOOL) if scalar is BOOL else builder.bitcast(bits, scalar)
        builder.assign(param, value)
    return replace(kernel, params=tuple(words), body=builder.body + kernel.body)
