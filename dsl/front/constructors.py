"""Calling a type: casts, and making vectors, matrices and structs."""

from __future__ import annotations

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.captures import class_attribute
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import convert, zero
from shoal.dsl.front.guards import Static
from shoal.dsl.front.tiles import call_tile_method
from shoal.dsl.front.values import NONE, Composite, TileValue, Value, is_number, is_shaped, scalars, type_value
from shoal.dsl.scalars import Scalar
from shoal.dsl.types import Aggregate, ValueType, shaped_type


def construct(context: Context, of: ValueType, args: list[Value], named: dict[str, Value]) -> Value:
    if isinstance(of, Aggregate) and of.kind == "struct":
        return _struct(context, of, args, named)
    if isinstance(of, Aggregate) and of.kind == "complex" and args:
        return convert(context, context.call(Static(complex), *args, **named), of, explicit=True)
    if named or (isinstance(of, Scalar) and len(args) > 1):
        raise CompileError(f"{of} takes {'one argument' if isinstance(of, Scalar) else 'no keywords'}")
    if not args:
        return zero(of)
    if isinstance(of, Scalar) and isinstance(args[0], TileValue):
        return call_tile_method(context, args[0], "astype", type_value(of))
    if isinstance(of, Scalar):
        to = shaped_type(args[0].type.shape, of) if is_shaped(args[0]) else of
        return convert(context, args[0], to, explicit=True)
    if of.kind == "tuple":
        if len(args) == 1 and is_number(args[0]):
            return tuple(construct(context, item, args, {}) for item in of.items)
        return convert(context, args[0] if len(args) == 1 else tuple(args), of, explicit=len(args) == 1)
    if len(args) == 1 and (is_number(args[0]) or (is_shaped(args[0]) and args[0].type.shape == of.shape)):
        return convert(context, args[0], of, explicit=is_shaped(args[0]))
    components = scalars(tuple(args))
    if len(components) != len(of.items):
        raise CompileError(f"{of} takes {len(of.items)} components, not {len(components)}")
    return Composite(of, tuple(convert(context, part, of.items[0]) for part in components))


def _struct(context: Context, of: Aggregate, args: list[Value], named: dict[str, Value]) -> Value:
    if len(args) == 1 and not named and isinstance(args[0], Composite) and args[0].type is of:
        return args[0]
    given = dict(zip(of.fields, args, strict=False))
    if len(args) > len(of.fields) or not named.keys() <= set(of.fields) - given.keys():
        raise CompileError(f"{of} takes each of its fields once: {', '.join(of.fields)}")
    given |= named
    items = []
    for name, item in zip(of.fields, of.items, strict=True):
        if name not in given:
            default = class_attribute(context, of.host, name) if name in of.host._shoal_defaults else zero(item)
            given[name] = NONE if default is None else default
        try:
            items.append(convert(context, given[name], item))
        except CompileError as error:
            raise CompileError(f"{of}.{name}: {error.message}", hint=error.hint) from None
    return Composite(of, tuple(items))
