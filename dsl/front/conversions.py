"""The rules that decide types: promotion, weak numbers, implicit conversion and casts."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from enum import Flag
from typing import overload

import numpy as np

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context
from shoal.dsl.front.guards import Static
from shoal.dsl.front.values import (
    COMPUTED,
    ArrayRef,
    Composite,
    EnumMember,
    FormatString,
    LazyRef,
    TileValue,
    Typed,
    Value,
    assemble,
    default_type,
    describe,
    is_atom,
    is_complex,
    is_number,
    is_numeric,
    is_shaped,
    is_weak,
    is_weak_atom,
    misuse_hint,
    parts,
    type_of,
)
from shoal.dsl.ir.nodes import FALSE, TRUE, Atom, Const, Op, Var
from shoal.dsl.scalars import BOOL, F32, F64, I32, U64, Scalar
from shoal.dsl.types import ValueType, leaves

_REAL, _IMAG = operator.attrgetter("real"), operator.attrgetter("imag")


def promote(context: Context, a: Scalar, b: Scalar) -> Scalar:
    """The common type of two scalars. Floats win over integers; a signed type must be wider than an unsigned one."""
    if a is b:
        return a
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if BOOL in (a, b):
        other = b if a is BOOL else a
        return other if other.bits >= 32 else I32
    if a.is_float and a.bits == b.bits:  # neither of `f16` and `bf16` holds the other
        return F32
    if a.kind == b.kind:
        return a if a.bits > b.bits else b
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    if signed.bits > unsigned.bits:
        return signed
    if context.defer_type_error():
        return unsigned
    raise CompileError(f"{a} and {b} have no common type", hint=f"cast one of them: {signed}(...) or {unsigned}(...)")


def _is_never_negative(value: Value) -> bool:
    """Whether this is a weak integer that can be a `u64`. An argument is checked at the launch."""
    if not is_weak_atom(value) or value.type is not I32:
        return False
    return value.low >= 0 or (value.weak is not COMPUTED and value.weak.role == "argument")


def common_type(context: Context, values: Sequence[Value]) -> Scalar:
    """The type to which these numbers are promoted together. Python numbers adapt to the typed ones."""
    result: Scalar | None = None
    weak: Scalar | None = None
    has_u64 = any(is_atom(value) and value.type is U64 for value in values)
    for value in values:
        if has_u64 and _is_never_negative(value):
            continue
        if is_atom(value):
            result = promote(context, result, value.type) if result else value.type
        elif is_weak(value):
            weak = promote(context, weak, default_type(value)) if weak else default_type(value)
        else:
            raise CompileError(f"expected a number, not {describe(value)}", hint=misuse_hint(value))
    if result is None or result is BOOL:
        return weak or BOOL
    return weak if weak and weak.is_float and not result.is_float else result


def complex_parts(context: Context, value: Value) -> tuple[Value, Value]:
    """The real and imaginary parts of a number. The latter is a weak zero if the number is real."""
    if not is_complex(value):
        return value, Static(0.0)
    if isinstance(value, Composite):
        return value.items[0], value.items[1]
    assert isinstance(value, Static)
    return context.guards.derive(_REAL, value), context.guards.derive(_IMAG, value)


def part_type(context: Context, values: Sequence[Value]) -> Scalar:
    """The type of the parts of the complex type to which these real or complex numbers are promoted together."""
    parts = [part for value in values for part in complex_parts(context, value)]
    floats = [part for part in parts if not is_atom(part) or part.type.is_float]
    return F64 if common_type(context, floats) is F64 else F32


def fits(number: float, scalar: Scalar) -> bool:
    if scalar.is_int:
        return scalar.lowest <= number <= scalar.highest
    if scalar is BOOL or (isinstance(number, float) and not math.isfinite(number)):
        return True
    if abs(number) > sys.float_info.max:
        return False
    return scalar is F64 or abs(number) <= 65504 or bool(np.isfinite(Const(scalar, float(number)).value))


def _convert_weak(context: Context, weak: Static, to: Scalar) -> Atom:
    if to.is_int and weak.is_guarded and to.lowest <= weak.unguarded <= to.highest:
        return Const(to, weak.unguarded)  # the common case, kept quick
    if not context.guards.derive(fits, weak, Static(to)).value:
        if context.defer_type_error():
            return Const(to, 0)
        wider = "f64" if to.is_float else "i64"
        raise CompileError(f"{describe(weak)} doesn't fit in {to}", hint=f"cast the other operand, as in {wider}(x)")
    if weak.is_guarded:
        return Const(to, float(weak.unguarded) if to.is_float else weak.unguarded)
    return context.guards.param(to, weak.path, "captured")


def cast_on_host(number: float, to: Scalar) -> float:
    """What an explicit cast makes of a Python number."""
    if to.is_float:
        return float(Const(to, float(number) if fits(number, F64) else math.inf * (1 if number > 0 else -1)).value)
    if to is BOOL:
        return bool(number)
    if isinstance(number, float):
        return 0 if math.isnan(number) else int(max(to.lowest, min(to.highest, number)))
    return to.wrap(number)


def _widen_weak_atom(context: Context, value: Atom, to: Scalar, explicit: bool) -> Atom:
    """Converts a weak atom to a 64-bit type, without the rounding or wrapping of its 32-bit form."""
    if value.weak is COMPUTED:
        conversion = Op("cast", (Var(to),), (value,), context.builder.span)
        context.builder.body.append(conversion)
        context.weak.conversions.add(conversion)
        return conversion.results[0]
    number: Static = value.weak
    is_cast = to.is_int and (value.type.is_float or (to is U64 and (explicit or number.is_guarded)))
    if isinstance(value, Var):
        context.weak.widened.add((value, to))
        if number.role == "argument" and not is_cast:
            return context.guards.param(to, number.path, context.guards.sources[value].label)
    return convert_number(context, number, to, explicit=is_cast)


def strong(context: Context, atom: Atom) -> Atom:
    """The atom without its weak mark: from here on it is an ordinary `i32` or `f32`."""
    if atom.weak is None:
        return atom
    if isinstance(atom, Const):
        return Const(atom.type, atom.value)
    return context.builder.assume(atom, atom.low, atom.high)


def convert_number(context: Context, value: Value, to: Scalar, explicit: bool = False) -> Atom:
    if is_atom(value) and (value.type is to or explicit or not (value.type.is_float and to.is_int)):
        if value.weak and to.bits == 64:
            return _widen_weak_atom(context, value, to, explicit)
        return context.builder.cast(value, to)
    if is_weak(value) and explicit:
        return _convert_weak(context, context.guards.derive(cast_on_host, value, Static(to)), to)
    if is_weak(value) and not (isinstance(value.unguarded, float) and to.is_int):
        return _convert_weak(context, value, to)
    if is_complex(value) and to is BOOL:
        return truth(context, value)
    if is_number(value):
        raise CompileError(
            f"{describe(value)} isn't converted to {to} implicitly", hint=f"truncate with {to}(...), or use round(...)"
        )
    raise CompileError(f"expected {to}, not {describe(value)}", hint=misuse_hint(value))


@overload
def convert(context: Context, value: Value, to: Scalar, explicit: bool = False) -> Atom: ...
@overload
def convert(context: Context, value: Value, to: ValueType, explicit: bool = False) -> Typed: ...
def convert(context: Context, value: Value, to: ValueType, explicit: bool = False) -> Typed:
    """`value` as type `to`. Only an explicit cast takes floats to integers, or wraps a Python number."""
    if isinstance(to, Scalar):
        return strong(context, convert_number(context, value, to, explicit))
    if to.kind == "complex":
        if not is_numeric(value):
            raise CompileError(f"expected {to}, not {describe(value)}", hint=misuse_hint(value))
        return Composite(to, tuple(convert(context, x, to.items[0], explicit) for x in complex_parts(context, value)))
    if isinstance(value, Composite) and value.type is to:
        return value
    given: tuple[Value, ...] = ()
    if to.shape and is_number(value):
        given = (value,) * len(to.items)
    elif isinstance(value, tuple) and to.kind == "mat" and len(value) == to.shape[0]:
        given = tuple(item for row in value for item in (parts(row) if isinstance(row, tuple | Composite) else (row,)))
    elif isinstance(value, tuple) or (is_shaped(value) and value.type.shape == to.shape):
        given = parts(value)
    if len(given) != len(to.items):
        raise CompileError(f"expected {to}, not {describe(value)}")
    items = tuple(convert(context, part, item, explicit) for part, item in zip(given, to.items, strict=True))
    return items if to.kind == "tuple" else Composite(to, items)


def typed(context: Context, value: Value) -> Typed:
    """`value` with each Python number in it given its default type."""
    return convert(context, value, type_of(value))


def zero(of: ValueType) -> Typed:
    return assemble(of, (Const(scalar, 0) for scalar, _ in leaves(of)))


def truth(context: Context, value: Value) -> Atom:
    """Python's `bool(value)`, as an atom."""
    if is_weak_atom(value):
        from shoal.dsl.front.weak import predicate

        return predicate(context, [value], lambda atom: context.builder.cast(atom, BOOL))
    if is_atom(value):
        return context.builder.cast(value, BOOL)
    if isinstance(value, Static):
        return TRUE if context.guards.derive(bool, value).value else FALSE
    if is_complex(value):
        return context.builder.op("or", *(truth(context, part) for part in complex_parts(context, value)))
    if isinstance(value, EnumMember) and issubclass(value.enum, Flag):
        return truth(context, value.value)
    if isinstance(value, tuple):
        return TRUE if value else FALSE
    if isinstance(value, Composite | ArrayRef | LazyRef | FormatString | TileValue):
        hint = "use any(...) or all(...)" if is_shaped(value) else "compare one element or field"
        raise CompileError(f"{describe(value)} is neither true nor false", hint=hint)
    return TRUE
