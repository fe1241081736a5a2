"""Operations on f32 and f64. Drivers reason as if there were no NaN, so whatever looks for one looks at bits."""

import math
from functools import partial

import numpy as np

from shoal.backends.numerics.lowering import Lowering, Rule
from shoal.backends.numerics.polyfills import conversions, floats, halves
from shoal.dsl.ir.nodes import FALSE, TRUE, Atom, Const
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.scalars import BOOL, F32, F64, I32, I64, U32, U64, Scalar, unsigned

_INFINITIES = {F32: Const(U32, 0xFF << 23), F64: Const(U64, 0x7FF << 52)}
_MAX_DIVISOR = 2.0**126
_ALL_BUT_SIGN = {F32: Const(U32, I32.highest), F64: Const(U64, I64.highest)}


def _bits(by: Lowering, value: Atom) -> Atom:
    return by.builder.bitcast(value, unsigned(value.type))


def _magnitude(by: Lowering, value: Atom) -> Atom:
    return by.builder.op("and", _bits(by, value), _ALL_BUT_SIGN[value.type])


def _against_infinity(comparison: str, by: Lowering, value: Atom) -> Atom:
    return by.builder.op(comparison, _magnitude(by, value), _INFINITIES[value.type])


def _isnan(by: Lowering, value: Atom) -> Atom:
    if isinstance(value, Const):
        return TRUE if math.isnan(value.value) else FALSE
    source = by.builder.definitions.get(value)
    if source and source.name == "cast" and not source.args[0].type.is_float:
        return FALSE
    return _against_infinity("gt", by, value)


def _copysign(by: Lowering, size: Atom, sign: Atom) -> Atom:
    sign_bit = by.do("and", _bits(by, sign), 1 << size.type.bits - 1)
    if size.type is F64 and not by.fast_math:  # NVIDIA would see an `abs`, and its own changes a NaN's bits
        high_mask = by.cast(by.builder.op("opaque", _ALL_BUT_SIGN[F32]), U64)
        magnitude = by.do("and", _bits(by, size), by.do("or", by.do("shl", high_mask, 32), U32.highest))
    else:
        magnitude = _magnitude(by, size)
    return by.builder.bitcast(by.do("or", magnitude, sign_bit), size.type)


def _divide(by: Lowering, a: Atom, b: Atom) -> Atom | None:
    """The graphics APIs multiply by a reciprocal, which is inexact, and which vanishes for the largest divisors."""
    is_power_of_two = isinstance(b, Const) and abs(math.frexp(b.value)[0]) == 0.5 and abs(b.value) <= _MAX_DIVISOR
    if a.type is F64 or by.fast_math or by.target.has("exact_division") or is_power_of_two:
        return None
    op, one = by.builder.op, Const(F32, 1)
    is_huge = op("gt", _magnitude(by, b), _bits(by, Const(F32, _MAX_DIVISOR)))
    if is_huge != FALSE:
        scale = op("select", is_huge, Const(F32, 0.25), one)
        a, b = op("mul", a, scale), op("mul", b, scale)
    rough = op("div", a, b)
    if not by.target.has("fused_multiply_add"):
        return rough
    refined = op("native_fma", op("native_fma", op("native_neg", rough), b, a), op("div", one, b), rough)
    is_ordinary = by.do("lt", by.do("sub", _magnitude(by, refined), 1), (0xFF << 23) - 1)  # neither 0, infinite nor NaN
    return op("select", is_ordinary, refined, rough)


def _ordered(by: Lowering, result: Atom, *operands: Atom) -> Atom:
    for operand in operands:
        if (is_nan := _isnan(by, operand)) is not FALSE:
            result = by.builder.op("and", result, by.builder.op("not", is_nan))
    return result


def _is_nan_constant(*atoms: Atom) -> bool:
    return any(isinstance(atom, Const) and math.isnan(atom.value) for atom in atoms)


def _compare(native: str, by: Lowering, a: Atom, b: Atom) -> Atom:
    if a is b:
        return _ordered(by, Const(BOOL, native != "native_lt"), a)
    if _is_nan_constant(a, b):
        return FALSE
    result = by.do(native, a, b)
    return result if by.fast_math or by.target.has("ieee_comparisons") else _ordered(by, result, a, b)


def _order(native: str, by: Lowering, a: Atom, b: Atom) -> Atom:
    """A driver may turn `b if a < b else a` into its own maximum, which drops a NaN, unless an operand is hidden."""
    if by.target.has("choices_as_extremes") and not by.fast_math and a is not b and not _is_nan_constant(a, b):
        # Hiding a constant costs nothing in a loop.
        a, b = (by.builder.op("opaque", a), b) if isinstance(a, Const) else (a, by.builder.op("opaque", b))
    return _compare(native, by, a, b)


def _extreme(name: str, by: Lowering, a: Atom, b: Atom) -> Atom:
    if by.fast_math:
        return by.do(f"native_{name}", a, b)
    # The test on bits also keeps a driver from seeing its own `min` here.
    takes_a, is_nan = _compare("native_lt", by, *((a, b) if name == "min" else (b, a))), _isnan(by, a)
    takes_a = _ordered(by, takes_a, b) if is_nan is FALSE else by.do("or", takes_a, is_nan)
    return by.do("select", takes_a, a, b)


def _cast(by: Lowering, value: Atom, to: Scalar) -> Atom | None:
    if to is BOOL:
        return by.do("ne", _magnitude(by, value), 0)
    if value.type is F32 and to is F64 and not by.fast_math and by.target.has("skips_narrowing"):
        return by.builder.cast(by.builder.op("opaque", value), to)  # Mesa would skip any rounding to f32 before it
    if value.type is F64 and to is F32:
        return by.narrowed("cast", value, to)
    return None if to.is_float else by.polyfill(conversions.saturate, value, to.dtype.type, to.lowest, to.highest)


def _native_to_int(by: Lowering, value: Atom, to: Scalar) -> Atom | None:
    if value.type is F64 and to.bits < 64:
        return by.narrowed("native_to_int", value, to)
    if to.bits < 64 or by.target.has_i64_arithmetic:
        return None
    return by.polyfill(
        conversions.float_to_long if value.type is F32 else conversions.double_to_long, value, to.dtype.type
    )


def _fma(by: Lowering, a: Atom, b: Atom, c: Atom) -> Atom:
    if by.fast_math or by.target.has("fused_multiply_add"):
        return by.do("native_fma", a, b, c)
    info = np.finfo(a.type.dtype)
    return by.polyfill(floats.fma, a, b, c, unsigned(a.type).dtype.type, info.nmant + 1, float(info.max) / 4)


def _half_conversion(name: str, by: Lowering, value: Atom) -> Atom | None:
    if by.fast_math or by.target.has("exact_half_conversions"):
        return None
    return by.polyfill(getattr(halves, name), value)


def _float_to_half(by: Lowering, value: Atom) -> Atom | None:
    if by.fast_math or not by.target.has("skips_narrowing"):
        return _half_conversion("float_to_half", by, value)
    # NVIDIA's shader compiler would cancel this against a conversion back.
    return _half_conversion("float_to_half", by, value) or by.builder.op(
        "opaque", by.builder.op("float_to_half", value)
    )


half_to_float: Rule = partial(_half_conversion, "half_to_float")


def _elementary(name: str, by: Lowering, *args: Atom) -> Atom:
    from shoal.backends.numerics.elementary import implementation

    source = implementation(name, args[0].type, by.fast_math, by.target)
    assert source, f"{name} has no implementation for {args[0].type}"
    return by.polyfill(source, *args, fast_math=by.fast_math)


def _native(name: str, by: Lowering, value: Atom) -> Atom:
    return by.do(f"native_{name}", value)


def _rounding(name: str, by: Lowering, value: Atom) -> Atom:
    # On f64, Mesa's own lose the sign of zero and do nothing past 2**24.
    return by.polyfill(getattr(floats, f"double_{name}"), value) if value.type is F64 else _native(name, by, value)


RULES: dict[str, Rule] = {
    "eq": partial(_compare, "native_eq"),
    "lt": partial(_order, "native_lt"),
    "le": partial(_order, "native_le"),
    "ne": lambda by, a, b: by.do("not", by.do("eq", a, b)),
    "gt": lambda by, a, b: by.do("lt", b, a),
    "ge": lambda by, a, b: by.do("le", b, a),
    "min": partial(_extreme, "min"),
    "max": partial(_extreme, "max"),
    "isnan": _isnan,
    "isinf": partial(_against_infinity, "eq"),
    "isfinite": partial(_against_infinity, "lt"),
    "copysign": _copysign,
    "div": _divide,
    "cast": _cast,
    "native_to_int": _native_to_int,
    "float_to_half": _float_to_half,
    "floordiv": lambda by, a, b: by.polyfill(floats.quotient, a, b),
    "mod": lambda by, a, b: by.polyfill(floats.remainder, a, b),
    "fma": _fma,
    **{name: partial(_native, name) for name in ("neg", "abs", "floor", "ceil", "sqrt")},
    **{name: partial(_rounding, name) for name in ("trunc", "rint")},
}
RULES |= {
    name: partial(_elementary, name)
    for name, operation in OPERATIONS.items()
    if (operation.kinds == "f" or name == "pow") and name not in RULES and "native_" not in name
}
