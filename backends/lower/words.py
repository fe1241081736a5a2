"""Taking values apart into 32-bit words, and putting them together."""

from collections.abc import Sequence

from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import Atom, Const
from shoal.dsl.scalars import I32, U32, U64, Scalar


def join_halves(builder: Builder, low: Atom, high: Atom, scalar: Scalar) -> Atom:
    upper = builder.with_number("native_shl", builder.cast(high, U64), 32)
    return builder.bitcast(builder.op("or", upper, builder.cast(low, U64)), scalar)


def halves(builder: Builder, value: Atom) -> tuple[Atom, Atom]:
    bits = builder.bitcast(value, U64)
    return builder.cast(bits, U32), builder.cast(builder.with_number("native_shr", bits, 32), U32)


def field(builder: Builder, word: Atom, shift: Atom, element: Scalar) -> Atom:
    """The narrow integer at bit `shift` of a word, extended to 32 bits."""
    if not element.is_signed:
        return builder.with_number("and", builder.op("native_shr", word, shift), (1 << element.bits) - 1)
    spare = Const(U32, 32 - element.bits)
    at_top = builder.op("native_shl", word, builder.op("sub", spare, shift))
    return builder.op("native_shr", builder.cast(at_top, I32), spare)


def placed(builder: Builder, value: Atom, shift: Atom, element: Scalar) -> Atom:
    """A word that is zero but for the narrow integer at bit `shift`."""
    low_bits = builder.with_number("and", builder.cast(value, U32), (1 << element.bits) - 1)
    return builder.op("native_shl", low_bits, shift)


def packed(builder: Builder, values: Sequence[Atom], element: Scalar) -> Atom:
    word: Atom = Const(U32, 0)
    for position, value in enumerate(values):
        word = builder.op("or", word, placed(builder, value, Const(U32, position * element.bits), element))
    return word
