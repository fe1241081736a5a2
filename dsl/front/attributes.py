"""Attributes other than fields and components."""

from __future__ import annotations

import inspect
from dataclasses import replace
from types import FunctionType

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.captures import class_attribute, read_attribute
from shoal.dsl.front.context import Context
from shoal.dsl.front.guards import Static
from shoal.dsl.front.indexing import size_of
from shoal.dsl.front.values import (
    ArrayRef,
    Composite,
    FlatRef,
    LazyRef,
    Method,
    NamedItems,
    Tile,
    Value,
    describe,
    is_atom,
    is_shaped,
    misuse_hint,
    named_type,
    type_value,
)
from shoal.dsl.scalars import Scalar
from shoal.dsl.types import shaped_type


def _astype(value: Value, dtype: Value) -> Value:
    return dtype(value)


def attribute(context: Context, owner: Value, name: str) -> Value:
    if isinstance(owner, Static):
        if name in ("itemsize", "kind", "type") and isinstance(of := named_type(owner), Scalar):
            return Static(getattr(of.dtype, name))
        return read_attribute(context, owner, name)
    found: Value | None = None
    hint = ""
    if isinstance(owner, ArrayRef | LazyRef):
        found = _of_array(context, owner, name)
        hint = "in a kernel an array has shape, ndim, size, dtype, flat and T; its methods are for the host"
    elif isinstance(owner, NamedItems):
        fields = owner.source.unguarded._fields
        found = owner[fields.index(name)] if name in fields else read_attribute(context, owner.source, name)
    elif is_atom(owner):
        found = {"dtype": type_value(owner.type), "astype": Method(Static(_astype), owner)}.get(name)
    elif is_shaped(owner):
        found = _of_shaped(owner, name)
    elif isinstance(owner, Composite):
        found = _of_struct(context, owner, name)
        hint = f"its fields are {', '.join(owner.type.fields)}"
    elif isinstance(owner, Tile):
        found, hint = {"shape": tuple(map(Static, owner.shape)), "ndim": Static(2)}.get(name), misuse_hint(owner)
    elif isinstance(owner, tuple) and name in ("append", "extend", "pop", "insert", "sort"):
        hint = "lists are tuples in a kernel, and never change; use local(dtype, n) and a count"
    if found is None:
        raise CompileError(f"{describe(owner)} has no attribute {name}", hint=hint)
    return found


def _of_array(context: Context, array: ArrayRef | LazyRef, name: str) -> Value | None:
    if name == "shape":
        return array.shape
    if name == "ndim":
        return Static(len(array.shape))
    if name == "size":
        return size_of(context, array)
    if name == "flat":
        return FlatRef(array)
    if isinstance(array, LazyRef):
        found = read_attribute(context, array.source, name)
        return type_value(of) if name == "dtype" and (of := named_type(found)) else found
    if name == "T":
        return replace(array, shape=array.shape[::-1], strides=array.strides[::-1], contiguous=False)
    return type_value(array.element) if name == "dtype" else None


def _of_shaped(value: Composite, name: str) -> Value | None:
    shape, scalar = value.type.shape, value.items[0].type
    if name == "T":
        items = tuple(item for column in range(shape[-1]) for item in value.items[column :: shape[-1]])
        return Composite(shaped_type(shape[::-1], scalar), items)
    return {"shape": tuple(map(Static, shape)), "dtype": type_value(value.type)}.get(name)


def _of_struct(context: Context, value: Composite, name: str) -> Value | None:
    if name == "dtype":
        return type_value(value.type)
    declared = inspect.getattr_static(value.type.host, name, None)
    found = class_attribute(context, value.type.host, name)
    if isinstance(declared, property) and found is not None:
        return context.look(read_attribute(context, found, "fget"), value)
    return Method(found, value) if isinstance(declared, FunctionType) else found
