"""Operators on complex numbers, as arithmetic on their parts. A real operand gets an imaginary zero, as in NumPy."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from shoal.dsl import complex_math
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import complex_parts, convert, part_type
from shoal.dsl.front.guards import Static
from shoal.dsl.front.values import Composite, Value, is_atom, is_complex, is_weak
from shoal.dsl.scalars import F32, HALVES
from shoal.dsl.types import complex_type

_MAX_UNROLLED_POWER = 64


def make_complex(context: Context, real: Value, imag: Value) -> Value:
    """The complex number with these parts. It is weak if they are."""
    if is_weak(real) and is_weak(imag):
        return context.guards.derive(complex, real, imag)
    part = part_type(context, (real, imag))
    return Composite(complex_type(part), (weak.materialize(context, real, part), weak.materialize(context, imag, part)))


def promoted(context: Context, values: Sequence[Value]) -> list[Value]:
    """Real or complex numbers, all as values of one complex type."""
    of = complex_type(part_type(context, values))
    return [weak.materialize(context, value, of) for value in values]


def _parts(context: Context, value: Value) -> tuple[Value, Value]:
    """There is no complex type of `f16`s, so arithmetic on one starts from `f32`."""
    return complex_parts(context, convert(context, value, F32) if is_atom(value) and value.type in HALVES else value)


def binary(context: Context, name: str, symbol: str, a: Value, b: Value) -> Value:
    """An operator of which at least one operand is complex, and at least one is typed."""

    def add(x: Value, y: Value) -> Value:
        return context.call(Static(operator.add), x, y)

    def sub(x: Value, y: Value) -> Value:
        return context.call(Static(operator.sub), x, y)

    def mul(x: Value, y: Value) -> Value:
        return context.call(Static(operator.mul), x, y)

    (p, q), (r, s) = _parts(context, a), _parts(context, b)
    if name in ("add", "sub"):
        combine = add if name == "add" else sub
        return make_complex(context, combine(p, r), combine(q, s))
    if name == "mul":
        return make_complex(context, sub(mul(p, r), mul(q, s)), add(mul(p, s), mul(q, r)))
    if name == "div" and not is_complex(b):
        return make_complex(context, *(context.call(Static(operator.truediv), part, r) for part in (p, q)))
    if name == "pow" and is_weak(b) and b.is_guarded and b.unguarded in range(1, _MAX_UNROLLED_POWER):
        return _integer_power(context, a, int(b.unguarded))
    if name in ("div", "pow"):
        function = complex_math.divide if name == "div" else complex_math.power
        return context.call(Static(function), *promoted(context, (a, b)))
    raise CompileError(f"{symbol} doesn't work on complex numbers", hint="take .real, .imag or abs(...) first")


def _integer_power(context: Context, base: Value, exponent: int) -> Value:
    """Exponentiation by squaring, written out."""
    if exponent == 1:
        return base
    root = _integer_power(context, base, exponent // 2)
    square = binary(context, "mul", "*", root, root)
    return binary(context, "mul", "*", square, base) if exponent % 2 else square


def unary(context: Context, name: str, value: Value) -> Value:
    parts = complex_parts(context, value)
    if name == "abs":
        return context.call(Static(np.hypot), *parts)
    if name == "invert":
        raise CompileError("~ doesn't work on complex numbers", hint="for the conjugate, write z.conjugate()")
    return value if name == "pos" else make_complex(context, *(context.call(Static(operator.neg), x) for x in parts))


def compare(context: Context, name: str, a: Value, b: Value) -> Value:
    if name in ("eq", "ne"):
        return context.call(Static(getattr(operator, name)), complex_parts(context, a), complex_parts(context, b))
    ordered = promoted(context, (a, b) if name in ("lt", "le") else (b, a))
    return context.call(Static(complex_math.is_less), *ordered, Static(name in ("le", "ge")))
