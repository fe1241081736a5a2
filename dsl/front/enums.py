"""Enumerations. An `IntEnum`'s members are Python numbers; those of any other are compile-time until paths meet."""

from __future__ import annotations

from enum import Enum
from functools import partial, reduce

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context
from shoal.dsl.front.guards import Static
from shoal.dsl.front.messages import report
from shoal.dsl.front.values import EnumMember, FormatString, Value, describe, is_atom
from shoal.dsl.ir.nodes import FALSE, Const
from shoal.dsl.scalars import I32


def _has_integer_values(cls: type[Enum]) -> bool:
    return all(type(member.value) is int and I32.lowest <= member.value <= I32.highest for member in cls)


def as_run_time_member(value: Value) -> Value:
    """A compile-time member in the form that a variable can hold. Any other value is left as it is."""
    member = value.unguarded if isinstance(value, Static) else None
    if isinstance(member, Enum) and not isinstance(member, int) and _has_integer_values(type(member)):
        return EnumMember(type(member), Const(I32, member.value))
    return value


def is_member(value: Value) -> bool:
    return isinstance(value, EnumMember) or (isinstance(value, Static) and isinstance(value.unguarded, Enum))


def same_member(context: Context, a: Value, b: Value) -> Value:
    """`a == b`, where at least one is a member that is known only at run time."""
    first, second = as_run_time_member(a), as_run_time_member(b)
    if isinstance(first, EnumMember) and isinstance(second, EnumMember) and first.enum is second.enum:
        return context.builder.op("eq", first.value, second.value)
    if is_member(a) and is_member(b):
        return Static(False)
    raise CompileError(f"{describe(a)} can't be compared with {describe(b)}", hint="compare the member's .value")


def member_with_value(context: Context, cls: type[Enum], value: Value) -> Value:
    """`cls(value)` for a run-time integer. One that no member has is reported, as Python raises `ValueError`."""
    if not (is_atom(value) and value.type.is_int and _has_integer_values(cls)):
        raise CompileError(f"at run time, {cls.__name__} needs an integer, and members whose values fit in i32")
    builder = context.builder
    possible = [member.value for member in cls if value.low <= member.value <= value.high]
    is_known = reduce(partial(builder.op, "or"), [FALSE, *(builder.with_number("eq", value, k) for k in possible)])
    if context.checked:
        report(context, is_known, "value", FormatString(f"{{}} is not a valid {cls.__name__}", (value,)))
    number = builder.cast(value, I32)
    return number if issubclass(cls, int) else EnumMember(cls, number)
