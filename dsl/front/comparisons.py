"""Comparisons. They are exact between signed and unsigned integers, and against Python numbers of any size."""

from __future__ import annotations

import math
import operator
from functools import partial

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import complex_numbers, weak
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import common_type, convert_number, fits, truth
from shoal.dsl.front.enums import same_member
from shoal.dsl.front.guards import Static
from shoal.dsl.front.operators import componentwise, is_componentwise, special_method
from shoal.dsl.front.values import (
    Composite,
    EnumMember,
    Value,
    any_complex,
    as_atom,
    describe,
    is_atom,
    is_none,
    is_number,
    is_shaped,
    is_vector,
    is_weak,
    is_weak_atom,
    misuse_hint,
    named_type,
    parts,
)
from shoal.dsl.ir.nodes import FALSE, TRUE, Atom, Const, Var
from shoal.dsl.scalars import BOOL, I32, I64, Scalar, float_info, scalar_of

SYMBOLS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def compare(context: Context, name: str, a: Value, b: Value) -> Value:
    is_equality = name in ("eq", "ne")
    if is_weak(a) and is_weak(b):
        return context.guards.derive(getattr(operator, name), a, b)
    if is_number(a) and is_number(b):
        return _compare_numbers(context, name, a, b)
    if any_complex(a, b):
        return complex_numbers.compare(context, name, a, b)
    if is_equality and (isinstance(a, EnumMember) or isinstance(b, EnumMember)) and not (is_none(a) or is_none(b)):
        same = truth(context, same_member(context, a, b))
        return same if name == "eq" else context.builder.op("not", same)
    if is_equality and (first := named_type(a)) and (second := named_type(b)):
        return Static((first is second) == (name == "eq"))
    if isinstance(a, Static) and isinstance(b, Static):
        return Static(context.guards.derive(lambda x, y: bool(getattr(operator, name)(x, y)), a, b).value)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return _lexicographic(context, name, a, b)
    if method := special_method(context, a, name):
        return context.call(method, a, b)
    if method := special_method(context, b, _MIRRORED[name]):
        return context.call(method, b, a)
    if name == "ne" and (method := special_method(context, a, "eq")):
        return context.builder.op("not", truth(context, context.call(method, a, b)))
    if is_componentwise(a, b):
        return componentwise(context, partial(compare, context, name), a, b)
    if is_equality and isinstance(a, Composite) and isinstance(b, Composite) and a.type is b.type:
        return _lexicographic(context, name, a.items, b.items)
    if is_equality and (is_none(a) or is_none(b)):
        return Static(name == "ne")
    raise CompileError(f"{SYMBOLS[name]} doesn't work on {describe(a)} and {describe(b)}", hint=misuse_hint(a, b))


def equal(context: Context, a: Value, b: Value) -> Atom:
    """Whether the values are equal as wholes. Unlike `==`, it gives one boolean for vectors."""
    if is_shaped(a) and is_shaped(b) and a.type.shape == b.type.shape:
        return _lexicographic(context, "eq", parts(a), parts(b))
    if (is_vector(a) and isinstance(b, tuple)) or (isinstance(a, tuple) and is_vector(b)):
        return _lexicographic(context, "eq", parts(a), parts(b))
    return truth(context, compare(context, "eq", a, b))


def _lexicographic(context: Context, name: str, a: tuple[Value, ...], b: tuple[Value, ...]) -> Atom:
    """Compares as Python compares tuples: the first pair that differs decides."""
    builder = context.builder
    result: Atom = TRUE if getattr(operator, name)(len(a), len(b)) else FALSE
    for x, y in reversed(list(zip(a, b, strict=False))):
        decided = Const(BOOL, name == "ne") if name in ("eq", "ne") else truth(context, compare(context, name, x, y))
        result = builder.op("select", equal(context, x, y), result, decided)
    return result


def _compare_numbers(context: Context, name: str, a: Value, b: Value) -> Atom:
    a, b = _widened_to_match(context, a, b), _widened_to_match(context, b, a)
    if is_weak(a):
        name, a, b = _MIRRORED[name], b, a
    if isinstance(b, Static):
        with_weak = _float_with_weak if as_atom(a).type.is_float else _integer_with_weak
        return weak.predicate(context, [as_atom(a)], partial(with_weak, context, name, b=b))
    return weak.predicate(context, [as_atom(a), as_atom(b)], lambda x, y: _compare_atoms(context, name, x, y))


def _widened_to_match(context: Context, value: Value, other: Value) -> Value:
    """`value` at full precision, if it is a weak atom and `other` has 64 bits."""
    if not (is_weak_atom(value) and is_atom(other) and other.type.bits == 64):
        return value
    if isinstance(number := value.weak, Static):
        if isinstance(value, Var):
            context.weak.widened.add((value, other.type))
        return number
    if other.type.is_float:
        return convert_number(context, value, other.type)
    return convert_number(context, value, I64) if value.type.is_int else value


def _compare_atoms(context: Context, name: str, a: Atom, b: Atom) -> Atom:
    builder = context.builder
    if a.type.is_int and b.type.is_int and a.type.kind != b.type.kind:
        if b.type.is_signed:
            name, a, b = _MIRRORED[name], b, a
        if a.type.bits <= b.type.bits:
            wide = scalar_of("u", b.type.bits)
            if_negative = Const(BOOL, name in ("lt", "le", "ne"))
            not_negative = builder.with_number("ge", a, 0)
            return builder.op("select", not_negative, builder.op(name, builder.cast(a, wide), b), if_negative)
    of = common_type(context, (a, b))
    of = I32 if of is BOOL and name not in ("eq", "ne") else of
    return builder.op(name, builder.cast(a, of), builder.cast(b, of))


def _constant_outcome(name: str, number: float, of: Scalar) -> bool | None:
    """The result of comparing any integer of type `of` with the number, or None if that depends on the integer."""
    if number != number or not of.lowest <= number <= of.highest:
        return bool(getattr(operator, name)(0, number))
    return name == "ne" if name in ("eq", "ne") and number != math.floor(number) else None


def _integer_with_weak(context: Context, name: str, a: Atom, b: Static) -> Atom:
    if a.type.bits < 32:
        a = context.builder.cast(a, I32)
    outcome = context.guards.derive(_constant_outcome, Static(name), b, Static(a.type)).value
    if outcome is not None:
        return Const(BOOL, outcome)
    if isinstance(b.unguarded, float):
        b = context.guards.derive(math.ceil if name in ("lt", "ge") else math.floor, b)
    return context.builder.op(name, a, convert_number(context, b, a.type))


def _float_with_weak(context: Context, name: str, a: Atom, b: Static) -> Atom:
    if context.guards.derive(fits, b, Static(a.type)).value:
        return context.builder.op(name, a, convert_number(context, b, a.type))
    if name in ("eq", "ne"):
        return Const(BOOL, name == "ne")
    # The number lies between the largest finite value and infinity, or between their negatives.
    largest, is_below = float_info(a.type.dtype).max, name in ("lt", "le")
    if context.guards.derive(operator.gt, b, Static(0)).value:
        return context.builder.op("le" if is_below else "gt", a, Const(a.type, largest))
    return context.builder.op("lt" if is_below else "ge", a, Const(a.type, -largest))
