"""Bit casts, bit counts, fused and packed products, and the optimisation barrier `opaque`."""

from __future__ import annotations

from typing import Any, TypeVar

from shoal.dsl.builtins.lanes import map_scalars
from shoal.dsl.builtins.registry import compiles, outside_kernel
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import convert_number, typed
from shoal.dsl.front.guards import Static
from shoal.dsl.front.memory import from_words, to_words
from shoal.dsl.front.operators import arithmetic_type, componentwise, float_type
from shoal.dsl.front.values import Value, assemble, describe, is_atom, is_weak, named_type, scalars, type_of
from shoal.dsl.ir.nodes import Atom, Const
from shoal.dsl.scalars import BOOL, I32, U32, Scalar, scalar_of
from shoal.dsl.types import leaves

_T = TypeVar("_T")
_ZERO = Static(0)


def bitcast(v: Any, dtype: Any) -> Any:
    """The value of another type, of the same size, that has the same bits."""
    raise outside_kernel("bitcast")


@compiles(bitcast)
def _bitcast(context: Context, v: Value, dtype: Value) -> Value:
    builder, to = context.builder, named_type(dtype)
    if to is None:
        raise CompileError(f"bitcast takes a type second, not {describe(dtype)}")
    if is_weak(v) and isinstance(to, Scalar) and to is not BOOL and (isinstance(v.unguarded, int) or to.bits > 8):
        kind = "f" if isinstance(v.unguarded, float) else "i" if v.value < 0 else "u"
        v = convert_number(context, v, scalar_of(kind, to.bits))
    of, atoms = type_of(v), scalars(typed(context, v))
    if of.size != to.size:
        raise CompileError(f"bitcast needs types of one size, but {of} has {of.size} bytes and {to} {to.size}")
    if is_atom(atoms[0]) and isinstance(of, Scalar) and isinstance(to, Scalar) and BOOL not in (of, to):
        return builder.bitcast(atoms[0], to)
    words: list[Atom] = [Const(U32, 0)] * -(-of.size // 4)
    for atom, (_, offset) in zip(atoms, leaves(of), strict=True):
        for k, bits in enumerate(to_words(builder, atom), offset // 4):
            words[k] = builder.op("or", words[k], builder.with_number("shl", bits, offset % 4 * 8))
    return assemble(
        to,
        (
            from_words(builder, [builder.with_number("shr", words[at // 4], at % 4 * 8), *words[at // 4 + 1 :]], scalar)
            for scalar, at in leaves(to)
        ),
    )


def opaque(v: _T) -> _T:
    """`v` itself, but no compiler may rearrange arithmetic across it."""
    return v


@compiles(opaque)
def _opaque(context: Context, v: Value) -> Value:
    return map_scalars(context, v, lambda atom: context.builder.op("opaque", atom))


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the device can."""
    return a * b + c


@compiles(fma)
def fused(context: Context, a: Value, b: Value, c: Value) -> Value:
    def scalar(*values: Value) -> Value:
        builder, of = context.builder, arithmetic_type(context, values)
        if of.is_int:
            return weak.compute(context, of, values, lambda x, y, z: builder.op("add", builder.op("mul", x, y), z))
        return weak.apply(context, "fma", float_type(context, values), *values)

    return componentwise(context, scalar, a, b, c)


def on_integers(context: Context, name: str, *args: Value) -> Value:
    def scalar(*values: Value) -> Value:
        if (of := arithmetic_type(context, values)).is_float:
            raise CompileError(f"{name} needs integers, not {of}", hint="use bitcast")
        return context.builder.op(name, *[convert_number(context, value, of) for value in values])

    return componentwise(context, scalar, *args)


def popcount(v: int) -> int:
    """The number of bits that are set."""
    raise outside_kernel("popcount")


def clz(v: int) -> int:
    """The number of leading zero bits. For 0, that is the type's width."""
    raise outside_kernel("clz")


def ctz(v: int) -> int:
    """The number of trailing zero bits. For 0, that is the type's width."""
    raise outside_kernel("ctz")


def bit_reverse(v: int) -> int:
    """The integer of the same type that has the bits in the opposite order."""
    raise outside_kernel("bit_reverse")


def mulhi(a: int, b: int) -> int:
    """The upper half of the double-width product."""
    raise outside_kernel("mulhi")


compiles(popcount)(lambda context, v: on_integers(context, "popcount", v))
compiles(clz)(lambda context, v: on_integers(context, "clz", v))
compiles(ctz)(lambda context, v: on_integers(context, "ctz", v))
compiles(mulhi)(lambda context, a, b: on_integers(context, "mulhi", a, b))


def _word(context: Context, name: str, value: Value) -> Atom:
    of = arithmetic_type(context, [value])
    if of.is_float or of.bits > 32:
        raise CompileError(f"{name} takes 32-bit integers, not {of}")
    if is_weak(value) and not context.guards.derive(lambda number: -(2**31) <= number < 2**32, value).value:
        raise CompileError(f"{describe(value)} doesn't fit in 32 bits")
    return convert_number(context, value, U32, explicit=True)


def byte_permute(low: int, high: int, selector: int) -> int:
    """A `u32` whose byte k is the byte of `high:low` that the selector's nibble k numbers, from 0 to 7."""
    raise outside_kernel("byte_permute")


@compiles(byte_permute)
def _byte_permute(context: Context, low: Value, high: Value, selector: Value) -> Value:
    return context.builder.op("byte_permute", *[_word(context, "byte_permute", word) for word in (low, high, selector)])


def dot4(a: int, b: int, acc: int = 0) -> int:
    """`acc` plus the dot product of two words of four signed bytes, as an `i32`."""
    raise outside_kernel("dot4")


@compiles(dot4)
def _dot4(context: Context, a: Value, b: Value, acc: Value = _ZERO) -> Value:
    words = _word(context, "dot4", a), _word(context, "dot4", b)
    return context.builder.op("dot4", *words, convert_number(context, acc, I32))
