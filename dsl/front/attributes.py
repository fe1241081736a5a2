"""Attributes such as `shape`, `dtype` and `T`, and methods. Fields and vector components are in `lvalues`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType

import numpy as np

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.captures import class_attribute, read_attribute
from shoal.dsl.front.context import Context
from shoal.dsl.front.guards import Static
from shoal.dsl.front.indexing import size_of
from shoal.dsl.front.tiles import tile_attribute
from shoal.dsl.front.values import (
    ArrayRef,
    Composite,
    EnumMember,
    FlatRef,
    LazyRef,
    Method,
    NamedItems,
    TileValue,
    Value,
    describe,
    is_atom,
    is_complex,
    is_numeric,
    is_shaped,
    make_shaped,
    named_type,
    type_of,
    type_value,
)
from shoal.dsl.scalars import I32, kind_of
from shoal.dsl.types import is_number_type


def _astype(value: object, dtype: Callable[[object], object]) -> object:
    return dtype(value)


def attribute(context: Context, owner: Value, name: str) -> Value:
    if name in ("bit_count", "bit_length") and is_atom(owner) and owner.type.is_int:
        return Method(Static(getattr(int, name)), owner)
    if name == "value" and (isinstance(owner, EnumMember) or (is_atom(owner) and owner.type is I32)):
        return owner.value if isinstance(owner, EnumMember) else owner  # a run-time `IntEnum` is its `i32`
    if name in ("real", "imag") and is_numeric(owner):
        return context.call(Static(getattr(np, name)), owner)
    if name in ("conjugate", "conj") and is_numeric(owner):
        return Method(Static(np.conjugate), owner)
    if isinstance(owner, Static):
        if name in ("itemsize", "kind", "type") and (of := named_type(owner)) and is_number_type(of):
            return Static(kind_of(of.dtype) if name == "kind" else getattr(of.dtype, name))
        return read_attribute(context, owner, name)
    found: Value | None = None
    hint = ""
    if isinstance(owner, ArrayRef | LazyRef):
        found = _of_array(context, owner, name)
        hint = "in a kernel an array has shape, ndim, size, dtype, flat and T; its methods are for the host"
    elif isinstance(owner, NamedItems):
        fields = owner.source.unguarded._fields
        found = owner[fields.index(name)] if name in fields else read_attribute(context, owner.source, name)
    elif is_atom(owner) or is_complex(owner):
        astype = Method(Static(_astype), owner)
        found = type_value(type_of(owner)) if name == "dtype" else astype if name == "astype" else None
    elif is_shaped(owner):
        found = _of_shaped(owner, name)
    elif isinstance(owner, Composite):
        found = _of_struct(context, owner, name)
        hint = f"its fields are {', '.join(owner.type.fields)}"
    elif isinstance(owner, TileValue):
        found = tile_attribute(context, owner, name)
        hint = "a tile has shape, ndim, dtype, T, astype, sum, prod, min, max, any and all"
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
    shape = value.type.shape
    if name == "T":
        return make_shaped(shape[::-1], (item for k in range(shape[-1]) for item in value.items[k :: shape[-1]]))
    if name == "astype":
        return Method(Static(_astype), value)
    return tuple(map(Static, shape)) if name == "shape" else type_value(value.type) if name == "dtype" else None


def _of_struct(context: Context, value: Composite, name: str) -> Value | None:
    if name == "dtype":
        return type_value(value.type)
    declared = inspect.getattr_static(value.type.host, name, None)
    found = class_attribute(context, value.type.host, name)
    if isinstance(declared, property) and isinstance(found, Static):
        return context.call_accessor(read_attribute(context, found, "fget"), value)
    return Method(found, value) if isinstance(declared, FunctionType) and found is not None else found
