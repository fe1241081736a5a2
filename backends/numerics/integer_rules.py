"""Operations on integers, each in the cheapest form that the operands' ranges allow."""

from functools import partial, reduce

from shoal.backends.numerics.lowering import Lowering, Rule
from shoal.backends.numerics.polyfills import conversions, division, integers
from shoal.dsl.ir.nodes import Atom, Const
from shoal.dsl.scalars import F32, I32, U32, U64, Scalar, scalar_of, unsigned


def _fits(value: Atom, scalar: Scalar) -> bool:
    return scalar.lowest <= value.low and value.high <= scalar.highest


def _word_holding(*values: Atom) -> Scalar | None:
    """A 32-bit type that holds these 64-bit values, if there is one."""
    if values[0].type.bits == 64:
        for word in (U32, I32):
            if all(_fits(value, word) for value in values):
                return word
    return None


def _is_power_of_two(value: Atom) -> bool:
    return value.low == value.high == 1 << value.zeros


def _shift(name: str, by: Lowering, value: Atom, count: Atom) -> Atom:
    width, zero = value.type.bits, Const(value.type, 0)
    if name == "native_shr" and value.low < 0:
        return by.do(name, value, by.do("min", count, width - 1))
    if count.low >= width:
        return zero
    shifted = by.do(name, value, count)
    return shifted if count.high < width else by.do("select", by.do("lt", count, width), shifted, zero)


def _unless_zero(by: Lowering, divisor: Atom, result: Atom) -> Atom:
    return by.do("select", by.do("ne", divisor, 0), result, 0)


def _quotient(by: Lowering, a: Atom, b: Atom) -> Atom:
    """Arbitrary where `b` is zero."""
    of = unsigned(a.type)
    if b.low < 0:
        return by.polyfill(division.quotient, a, b, of.dtype.type)
    b = by.do("max", b, 1)
    if a.low < 0:
        return by.polyfill(division.quotient_by_positive, a, b, of.dtype.type, of.bits)
    return by.cast(by.do("native_div", by.cast(a, of), by.cast(b, of)), a.type)


def _floordiv(by: Lowering, a: Atom, b: Atom) -> Atom:
    if _is_power_of_two(b):
        return by.do("shr", a, b.zeros)
    return b if b.low == b.high == 0 else _unless_zero(by, b, _quotient(by, a, b))


def _mod(by: Lowering, a: Atom, b: Atom) -> Atom:
    if _is_power_of_two(b):
        return by.do("and", a, b.low - 1)
    if a.low < 0 or b.low < 0:
        return _unless_zero(by, b, by.do("sub", a, by.do("mul", _quotient(by, a, b), b)))
    of = unsigned(a.type)
    return by.cast(by.do("native_rem", by.cast(a, of), by.cast(by.do("max", b, 1), of)), a.type)


def _native_division(name: str, by: Lowering, a: Atom, b: Atom) -> Atom | None:
    if b.high == 0:
        return b  # shader compilers refuse a constant zero, even on a path that isn't taken
    if _is_power_of_two(b):
        return by.do("shr", a, b.zeros) if name == "native_div" else by.do("and", a, b.low - 1)
    if word := _word_holding(a, b):
        return by.cast(by.do(name, by.cast(a, word), by.cast(b, word)), a.type)
    if a.type.bits == 32 or by.target.has_i64_arithmetic:
        return None
    quotient = by.polyfill(division.long_quotient, a, b)
    return quotient if name == "native_div" else by.do("sub", a, by.do("mul", quotient, b))


def _pow(by: Lowering, base: Atom, exponent: Atom) -> Atom:
    if not isinstance(exponent, Const) or exponent.value < 0:
        return by.polyfill(integers.power, base, exponent)
    result: Atom = Const(base.type, 1)
    for digit in f"{exponent.value:b}":
        result = by.do("mul", result, result)
        result = by.do("mul", result, base) if digit == "1" else result
    return result


def _abs(by: Lowering, value: Atom) -> Atom:
    return value if value.low >= 0 else by.do("max", value, by.do("neg", value))


def _bit_count(name: str, by: Lowering, value: Atom) -> Atom | None:
    if value.type.bits == 64:
        return by.polyfill(getattr(integers, f"long_{name}"), by.cast(value, U64))
    return None if value.type is U32 else by.do(name, by.cast(value, U32))


def _mulhi(by: Lowering, a: Atom, b: Atom) -> Atom | None:
    of = a.type
    if of.bits == 32 and by.target.has_i64_arithmetic:
        wide = scalar_of(of.kind, 64)  # drivers recognise this as their own instruction
        return by.cast(by.do("shr", by.do("mul", by.cast(a, wide), by.cast(b, wide)), 32), of)
    if of.is_signed:
        return by.polyfill(integers.signed_high_product, a, b, unsigned(of).dtype.type, of.bits)
    for factor, other in ((a, b), (b, a)):
        if _is_power_of_two(factor):
            return by.do("shr", other, of.bits - factor.zeros)
    if a.high * b.high <= of.highest:
        return Const(of, 0)
    if of is U32 and by.target.has("i64"):
        return None
    return by.polyfill(integers.high_product, a, b, of.bits // 2)


def _byte_permute(by: Lowering, low: Atom, high: Atom, selector: Atom) -> Atom:
    if not isinstance(selector, Const):
        if not by.target.has("ptx"):
            return by.polyfill(integers.byte_permute, low, high, selector)
    else:
        # Bytes that come from one word and move equally far share a shift and a mask.
        masks: dict[tuple[Atom, int], int] = {}
        for place in range(4):
            source = selector.value >> 4 * place & 7
            move = (low, high)[source // 4], 8 * (place - source % 4)
            masks[move] = masks.get(move, 0) | 255 << 8 * place
        if len(masks) == 1 or not by.target.has("ptx"):
            parts = [_moved_bytes(by, word, distance, mask) for (word, distance), mask in masks.items()]
            return reduce(partial(by.do, "or"), parts)
    return by.builder.op("byte_permute", low, high, by.do("and", selector, 0x7777))


def _moved_bytes(by: Lowering, word: Atom, distance: int, mask: int) -> Atom:
    moved = by.do("shl" if distance > 0 else "shr", word, abs(distance))
    return moved if mask == U32.wrap(-1 << max(distance, 0)) else by.do("and", moved, mask)


def _dot4(by: Lowering, a: Atom, b: Atom, total: Atom) -> Atom | None:
    return None if by.target.has("int8_dot") else by.polyfill(integers.dot4, a, b, total)


def _sign_extended(by: Lowering, value: Atom, to: Scalar) -> Atom | None:
    """Mesa 22 gets `i64(x) < 255` wrong when it narrows it to 32 bits, so it never sees an extension of a sign."""
    if not by.target.has_i64_arithmetic or not by.target.has("miscompiles_sign_extension"):
        return None
    bias = 1 << 31 if value.low < 0 else 0
    return by.do("sub", by.cast(by.do("xor", by.cast(value, U32), bias), to), bias)


def _cast(by: Lowering, value: Atom, to: Scalar) -> Atom | None:
    if value.type is I32 and to.is_int and to.bits == 64:
        return _sign_extended(by, value, to)
    if not to.is_float or value.type.bits < 64:
        return None
    if word := _word_holding(value):
        return by.cast(by.cast(value, word), to)
    if to is not F32:
        return None
    if by.target.has("i64"):
        return by.narrowed("cast", value, to)
    return by.polyfill(
        conversions.signed_long_to_float if value.type.is_signed else conversions.unsigned_long_to_float, value
    )


RULES: dict[str, Rule] = {
    "shl": partial(_shift, "native_shl"),
    "shr": partial(_shift, "native_shr"),
    "floordiv": _floordiv,
    "mod": _mod,
    "pow": _pow,
    "abs": _abs,
    "mulhi": _mulhi,
    "byte_permute": _byte_permute,
    "dot4": _dot4,
    "cast": _cast,
    **{name: partial(_native_division, name) for name in ("native_div", "native_rem")},
    **{name: partial(_bit_count, name) for name in ("popcount", "clz", "ctz")},
}
