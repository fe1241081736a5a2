"""Turns the language's operations into the hardware's own, keeping the meaning of their NumPy references."""

from shoal.backends.numerics import float_rules, integer_rules
from shoal.backends.numerics.lowering import Lowering
from shoal.dsl.ir.nodes import Kernel
from shoal.dsl.target import Target


class Arithmetic(Lowering):
    for_integers = integer_rules.RULES | {"half_to_float": float_rules.half_to_float}
    for_floats = float_rules.RULES


def lower_arithmetic(kernel: Kernel, target: Target) -> Kernel:
    """Expects no value of 8 or 16 bits. Where 64-bit integers are emulated, `emulate_int64` takes what is left."""
    return Arithmetic(target, kernel.fast_math).kernel(kernel)
