"""Binding a kernel's parameters: each launch argument becomes a value, as its annotation asks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray, StoredArray, is_device_scalar
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.access_paths import ARGUMENTS, AccessPath, Derived
from shoal.dsl.front.annotations import ANYTHING, Annotation, read_annotations
from shoal.dsl.front.attributes import attribute
from shoal.dsl.front.buffers import stored_ref
from shoal.dsl.front.captures import load, read_attribute, run_time_value
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import convert
from shoal.dsl.front.guards import Predicate, Static
from shoal.dsl.front.source import FunctionNode
from shoal.dsl.front.syntax import parameters
from shoal.dsl.front.values import NONE, ArrayRef, LazyRef, Value, named_type
from shoal.dsl.scalars import kind_of
from shoal.dsl.types import TYPED_FLOATS, TYPED_NUMBERS, host_leaves, refuse_gradient

_HOLDING_KINDS = {int: "iufc", float: "fc", complex: "c"}


def bind_parameters(context: Context, function: Static, node: FunctionNode, args: Sequence[Any]) -> dict[str, Value]:
    guards = context.guards
    if node.args.kwarg:
        raise CompileError(f"a kernel can't take **{node.args.kwarg.arg}", hint="name each parameter")
    annotations = read_annotations(guards, function, strict=True, defaults=context.defaults)
    bound: dict[str, Value] = {}
    generic = []
    for k, (parameter, value) in enumerate(zip(parameters(node), args, strict=True)):
        name, path = parameter.arg, guards.read(ARGUMENTS.item(k))
        wanted = annotations.get(name, ANYTHING)
        if parameter is node.args.vararg and wanted.kind != "constant":
            guards.require(path, Predicate.HAS_LENGTH, len(value))
            bound[name] = tuple(
                _argument(context, f"{name}_{j}", item, guards.read(path.item(j)), wanted)
                for j, item in enumerate(value)
            )
        elif wanted.kind == "any" and wanted.variable and type(value) in (int, float, complex):
            generic.append((name, value, path, wanted.variable))
        else:
            bound[name] = _argument(context, name, value, path, wanted)
            if wanted.variable and isinstance(bound[name], ArrayRef | LazyRef):
                context.type_variables.setdefault(wanted.variable, attribute(context, bound[name], "dtype"))
    for name, number, path, variable in generic:  # a Python number for a `T` takes the type of the `Array[T]`
        guards.require(path, Predicate.TYPE_IS, type(number))
        of = named_type(context.type_variables.get(variable, NONE))
        adapts = of is not None and kind_of(of.dtype) in _HOLDING_KINDS[type(number)]
        bound[name] = _argument(context, name, number, path, Annotation("value", of) if adapts else ANYTHING)
    return bound


def _argument(context: Context, name: str, value: Any, path: AccessPath, wanted: Annotation) -> Value:
    guards = context.guards
    if wanted.kind == "constant":
        if isinstance(value, StoredArray | LazyArray | np.ndarray):
            refuse_gradient(value)
            raise TypeError(f"{name} is a Const, so it can't be an array")
        if wanted.type and wanted.type.dtype.kind in "iu" and isinstance(value, (float, *TYPED_FLOATS)):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        if isinstance(value, TYPED_NUMBERS):  # a `Const` is weak, wherever it came from
            guards.require(path, Predicate.TYPE_IS, type(value))
            value, path = value.item(), guards.read(Derived(np.generic.item, (path,)))
        return load(context, value, path, name, "constant", name)
    if value is None or wanted.type is None:
        return load(context, value, path, name, "argument", name)
    if wanted.kind == "value" and is_device_scalar(value):
        return convert(context, load(context, value, path, name, "argument", name), wanted.type)
    if wanted.kind == "value":
        try:
            host_leaves(value, wanted.type)
        except (TypeError, OverflowError) as error:
            raise type(error)(f"{name}: {error}") from None
        guards.require(path, Predicate.IS_NOT, None)
        return run_time_value(context, wanted.type, path, name)
    if isinstance(value, StoredArray | np.ndarray):
        return stored_ref(context, value, path, name, wanted.type)
    if not isinstance(value, LazyArray):
        raise TypeError(f"{name} must be an array of {wanted.type}, not {type(value).__name__}; use shoal.asarray")
    view = load(context, value, path, name, "argument", name)
    assert isinstance(view, LazyRef)
    if (given := named_type(read_attribute(context, view.source, "dtype"))) is not wanted.type:
        raise TypeError(f"{name} must be an array of {wanted.type}, not of {given}")
    return view
