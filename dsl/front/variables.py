"""Reading and assigning variables, and inferring the types of those that start as Python numbers."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeVar

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.captures import read_outer
from shoal.dsl.front.context import Context, Frame, TypeInference
from shoal.dsl.front.conversions import common_type, convert, part_type, promote
from shoal.dsl.front.defaults import default_types
from shoal.dsl.front.guards import Static
from shoal.dsl.front.joins import require_defined
from shoal.dsl.front.values import (
    Value,
    is_complex,
    is_numeric,
    is_python_number,
    is_shaped,
    is_weak,
    is_weak_atom,
    type_of,
)
from shoal.dsl.ir.nodes import Var
from shoal.dsl.scalars import BOOL, F32, F64, I32, Scalar
from shoal.dsl.types import C128, ValueType, complex_type, is_complex_type


def read_variable(context: Context, name: str) -> Value:
    frame: Frame | None = context.frame
    while frame:
        if name in frame.variables:
            return require_defined(frame.variables[name])
        if name in frame.scope.names:
            raise CompileError(
                f"{name} is read before it is assigned",
                hint="assigning to a name anywhere in a function makes it local; set it first",
            )
        frame = frame.parent
    value = read_outer(context, context.frame.function, name)
    if isinstance(value, Static) and isinstance(value.unguarded, TypeVar):
        return context.type_variables.get(value.value, value)
    return value


def bind(context: Context, name: str, value: Value) -> None:
    """Sets a name to exactly this value, unless an annotation has fixed its type."""
    frame = context.frame
    if name in frame.declared:
        value = convert(context, value, frame.declared[name])
    if type(value) is Var and (not value.name or value.name.startswith("thread")):
        value.name = name
    frame.variables[name] = value


def assign(context: Context, name: str, value: Value) -> None:
    """As `bind`, but a variable that is assigned more than once takes part in type inference."""
    frame = context.frame
    is_reassigned = name in frame.scope.repeated or (frame.depth > 0 and name in frame.scope.branched)
    if is_reassigned and name not in frame.declared:
        value = _with_inferred_type(context, frame.inference, name, value)
    bind(context, name, value)


def _with_inferred_type(context: Context, inference: TypeInference, key: Hashable, value: Value) -> Value:
    """Converts the value to the variable's provisional type, if it has one, first widening that type as needed."""
    if type(value) is tuple:
        return tuple(_with_inferred_type(context, inference, (key, k), item) for k, item in enumerate(value))
    if key not in inference.types:
        if not (is_numeric(value) or is_shaped(value)):
            return value
        inference.types[key] = type_of(value) if is_python_number(value) else None
        inference.has_provisional |= is_python_number(value)
    current = inference.types[key]
    if current is None or not (is_numeric(value) or is_shaped(value)):
        return value
    wider = _joined_type(context, current, value)
    if wider is not current:
        inference.types[key], inference.widened = wider, True
    return value if is_shaped(value) else weak.materialize(context, value, wider)


def _joined_type(context: Context, current: ValueType, value: Value) -> ValueType:
    """The provisional type of a variable of type `current` once it is also assigned `value`."""
    if is_complex(value) and isinstance(current, Scalar):
        return complex_type(F64 if current is F64 else part_type(context, [value]))
    if is_complex_type(current) and is_numeric(value):
        return C128 if part_type(context, [value]) is F64 else current
    if not isinstance(current, Scalar):
        return current
    if is_shaped(value):
        return value.type
    given = common_type(context, [value])
    if given is BOOL or (is_weak(value) and given.is_int and current is not BOOL):
        return current
    if is_weak_atom(value) and given is I32 and current.bits == 64:
        return current
    if given.bits < 32:
        if given.is_int and current.is_int and not given.is_signed:
            return current
        given = F32 if given.is_float else I32
    if current is BOOL or (current is default_types().integer and given.kind == "u" and given.bits >= current.bits):
        return given  # `i32` was provisional. If a typed `i32` is assigned too, the next pass reports the conflict.
    return promote(context, current, given)
