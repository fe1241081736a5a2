"""Turning what a kernel reads from the host into values, with the guards that keep each reading true."""

from __future__ import annotations

import builtins
import inspect
import operator
from collections.abc import Callable, Hashable
from enum import Enum
from types import BuiltinFunctionType, EllipsisType, FunctionType, GenericAlias, MethodType, ModuleType, NoneType
from typing import Any, cast

import numpy as np

from shoal.dsl.arguments import LazyArray, StoredArray
from shoal.dsl.builtins.registry import find_builtin
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.annotations import annotation_scope
from shoal.dsl.front.buffers import lazy_ref, stored_ref
from shoal.dsl.front.context import MAX_UNROLL, Context
from shoal.dsl.front.guards import Static, same_constant
from shoal.dsl.front.size_limits import bounded_tuple
from shoal.dsl.front.source import defining_module
from shoal.dsl.front.values import Method, NamedItems, Value, assemble
from shoal.dsl.ir.nodes import Const
from shoal.dsl.scalars import Scalar
from shoal.dsl.trust import is_trusted, is_trusted_module
from shoal.dsl.types import Aggregate, ValueType, host_leaves, leaves, type_of_host

_IMMUTABLE = (NoneType, str, bytes, range, np.dtype, np.ufunc, Scalar, Aggregate, Enum, GenericAlias, EllipsisType)
_FIXED_PACKAGES = ("math", "numpy", "operator", "builtins")
_LONGEST_UNPACKED = 8  # a longer table of numbers is guarded whole


def load(
    context: Context, value: Any, slot: str = "", origin: Hashable = None, role: str = "constant", name: str = ""
) -> Value:
    """The kernel's view of a host object. `slot` names it in the guard, and is empty if it can never change."""
    guards = context.guards
    if isinstance(value, np.generic) or (not isinstance(value, type) and hasattr(type(value), "_shoal_type")):
        return _typed(context, value, slot, origin, role, name)
    if isinstance(value, int | float):
        return _number(context, value, slot, origin, role, name)
    if isinstance(value, tuple | list):
        return _sequence(context, bounded_tuple(value, name or "this"), slot, origin, role, name)
    if _is_fixed(value):
        static = Static(value, slot, origin, role)
        if slot:
            guards.pin(static)
        return static
    if not slot and not isinstance(value, StoredArray | np.ndarray | LazyArray | FunctionType | MethodType):
        return Static(value)
    slot = slot or guards.bind(guards.constant(value))
    if isinstance(value, StoredArray | np.ndarray):
        return stored_ref(context, value, slot, name or "array")
    static = guards.unpinned(Static(value, slot, origin, role))
    if isinstance(value, LazyArray):
        return lazy_ref(context, static, name or "view")
    if isinstance(value, MethodType):
        return Method(read_attribute(context, static, "__func__"), read_attribute(context, static, "__self__"))
    if isinstance(value, FunctionType):
        guards.require(f"{slot}.__code__ is {guards.constant(value.__code__)}")
    return static


def _is_fixed(value: Any) -> bool:
    """Whether the object is keyed by identity or equality, rather than by what is read from it."""
    if find_builtin(value):
        return True
    if isinstance(value, FunctionType):
        return is_trusted(value) and "<locals>" not in value.__qualname__ and not value.__closure__
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType | None)
    return isinstance(value, (*_IMMUTABLE, type, ModuleType))


def _varies(context: Context, value: Any, origin: Hashable, role: str) -> bool:
    history = context.guards.history
    return role in ("capture", "member") and history is not None and history.has_changed(origin, value)


def _number(context: Context, value: float, slot: str, origin: Hashable, role: str, name: str) -> Value:
    guards, static = context.guards, Static(value, slot, origin, role)
    if not slot:
        return static
    if role == "argument":
        of = type_of_host(value)
        assert isinstance(of, Scalar)
        param = guards.param(of, guards.unpinned(static).path, name)
        param.weak = None if isinstance(value, bool) else static
        return param
    return guards.unpinned(static) if _varies(context, value, origin, role) else guards.pin(static)


def _typed(context: Context, value: Any, slot: str, origin: Hashable, role: str, name: str) -> Value:
    guards, of = context.guards, type_of_host(value)
    if of is None:
        raise CompileError(f"{name or 'this'} is a {type(value).__name__}, which kernels have no type for")
    scalars = host_leaves(value, of)
    if slot:
        guards.require(f"type({slot}) is {guards.constant(type(value))}")
        if isinstance(value, np.void):
            guards.require(f"{slot}.dtype == {guards.constant(value.dtype)}")
        if role in ("argument", "member", "setting") or _varies(context, scalars, origin, role):
            return run_time_value(context, of, slot, name)
        if isinstance(of, Scalar):
            guards.pin(Static(value, slot))
        else:
            guards.pin(Static(scalars, guards.bind(f"{guards.constant(host_leaves)}({slot}, {guards.constant(of)})")))
    return assemble(of, (Const(scalar, item) for (scalar, _), item in zip(leaves(of), scalars, strict=True)))


def run_time_value(context: Context, of: ValueType, slot: str, name: str) -> Value:
    """Parameters that carry whatever the slot holds, converted to that type."""
    guards = context.guards
    if isinstance(of, Scalar):
        return guards.param(of, slot, name)
    items = guards.bind(f"{guards.constant(host_leaves)}({slot}, {guards.constant(of)})")
    return assemble(of, (guards.param(scalar, f"{items}[{k}]", name) for k, (scalar, _) in enumerate(leaves(of))))


def _sequence(context: Context, value: Any, slot: str, origin: Hashable, role: str, name: str) -> Value:
    guards = context.guards
    if len(value) > MAX_UNROLL:
        raise CompileError(f"{name or 'this'} has over {MAX_UNROLL} items", hint="make it a NumPy array")
    if slot and role == "argument" and isinstance(value, list):
        raise TypeError(f"{name} is a list: pass a tuple, a NumPy array or shoal.asarray({name})")
    source = Static(value, slot, origin, role)
    is_table = len(value) > _LONGEST_UNPACKED and all(type(item) in (int, float, bool) for item in value)
    if slot and is_table and role != "argument" and type(value) in (tuple, list):
        guards.require(f"{guards.constant(same_constant)}({slot}, {guards.constant(value[:])})")
        slot = ""
    elif slot:
        guards.require(f"type({slot}) is {guards.constant(type(value))} and len({slot}) == {len(value)}")
    items = tuple(
        load(context, item, slot and guards.bind(f"{slot}[{k}]"), (origin, k), role, f"{name}_{k}")
        for k, item in enumerate(value)
    )
    return NamedItems(items, source) if hasattr(value, "_fields") else items


def _read(
    context: Context, owner: Static, key: Hashable, value: Callable[[], Any], expression: str, role: str, name: str
) -> Value:
    """Loads something reached from `owner`, once. `expression` has "{}" for the owner."""
    guards = context.guards
    if not owner.path:
        return load(context, value(), name=name)
    if (owner.path, key) not in guards.known:
        found = value()
        origin = (getattr(owner.unguarded, "__code__", None) or owner.origin, key)
        slot = guards.bind(expression.replace("{}", owner.path, 1))
        guards.known[owner.path, key] = load(context, found, slot, origin, role, name)
    return cast("Value", guards.known[owner.path, key])


def _home(namespace: ModuleType | type) -> str:
    return namespace.__name__ if isinstance(namespace, ModuleType) else str(defining_module(namespace))


def _is_trusted_namespace(namespace: ModuleType | type) -> bool:
    """Counts `shoal` itself, which only gathers the public names, and the classes that give it as their module."""
    return _home(namespace) == "shoal" or is_trusted_module(_home(namespace))


def _has_fixed_attributes(namespace: ModuleType | type) -> bool:
    return _home(namespace).partition(".")[0] in _FIXED_PACKAGES or _is_trusted_namespace(namespace)


def _member_role(owner: Static) -> str:
    if owner.role not in ("argument", "member", "setting"):
        return owner.role
    return "setting" if _is_trusted_namespace(type(owner.unguarded)) else "member"


def read_attribute(context: Context, owner: Static, name: str) -> Value:
    if isinstance(owner.unguarded, ModuleType | type) and _has_fixed_attributes(owner.unguarded):
        owner = Static(owner.unguarded)

    def value() -> Any:
        try:
            return getattr(owner.unguarded, name)
        except CompileError:
            raise
        except Exception as error:
            raise CompileError(str(error) or f"reading {name} raised {type(error).__name__}") from None

    getter = context.guards.constant(operator.attrgetter(name)) if owner.path and not name.isascii() else ""
    expression = f"{getter}({{}})" if getter else f"{{}}.{name}"
    return _read(context, owner, name, value, expression, _member_role(owner), name)


def read_item(context: Context, owner: Static, key: Any) -> Value:
    def value() -> Any:
        try:
            return owner.unguarded[key]
        except Exception as error:
            raise CompileError(f"at compile time, this raised {type(error).__name__}: {error}") from None

    expression = f"{{}}[{context.guards.constant(key)}]"
    return _read(context, owner, ("item", repr(key)), value, expression, _member_role(owner), "item")


def read_default(context: Context, function: Static, key: int | str, name: str) -> Value:
    """A positional default, counted from the end, or a keyword's."""
    table = "__defaults__" if isinstance(key, int) else "__kwdefaults__"
    role = "constant" if is_trusted(function.unguarded) else "capture"
    expression = f"{{}}.{table}[{key!r}]"
    return _read(
        context, function, (table, key), lambda: getattr(function.unguarded, table)[key], expression, role, name
    )


def read_outer(context: Context, function: Static, name: str) -> Value:
    """A closure variable, a global or a Python builtin, as `function` sees it."""
    guards, host = context.guards, function.unguarded
    if name in host.__code__.co_freevars:
        position = host.__code__.co_freevars.index(name)

        def contents() -> Any:
            try:
                return host.__closure__[position].cell_contents
            except ValueError:
                raise CompileError(f"{name} hasn't been assigned yet") from None

        role = "setting" if is_trusted(host) else "capture"
        return _read(context, function, position, contents, f"{{}}.__closure__[{position}].cell_contents", role, name)
    if name in (scope := annotation_scope(host)):
        expression = f"{guards.constant(annotation_scope)}({{}})[{name!r}]"
        return _read(context, function, ("annotation", name), lambda: scope[name], expression, "capture", name)
    table = host.__globals__
    if (fixed := guards.known.get((id(table), name))) is not None:
        return cast("Value", fixed)
    if name not in table and not hasattr(builtins, name):
        raise CompileError(f"{name} is not defined", hint="import or define it before the launch")
    value = table[name] if name in table else getattr(builtins, name)
    if is_trusted(host):
        return cast("Value", guards.known.setdefault((id(table), name), load(context, value, name=name)))
    if id(table) not in guards.known:
        guards.known[id(table)] = guards.constant(table)
    shared = guards.known[id(table)]
    if (function.path, shared) not in guards.known:
        guards.known[function.path, shared] = True
        guards.require(f"{guards.reference(function)}.__globals__ is {shared}")
    if (shared, name) not in guards.known:
        if name in table:
            loaded = load(context, value, guards.bind(f"{shared}[{name!r}]"), (id(table), name), "capture", name)
        else:
            guards.require(f"{name!r} not in {shared}")
            loaded = load(context, value)
        guards.known[shared, name] = loaded
    return cast("Value", guards.known[shared, name])


def class_attribute(context: Context, cls: type, name: str, functions_only: bool = False) -> Value | None:
    """What the class gives for the name, if anything. `functions_only` asks for a method that its author wrote."""
    found = inspect.getattr_static(cls, name, None)
    is_written = isinstance(found, FunctionType) and found.__module__ != "shoal.dsl.structs"
    if found is None or (functions_only and not is_written):
        return None
    known = context.guards.known
    if cls not in known:
        known[cls] = Static(cls, context.guards.constant(cls), cls, "capture")
    return read_attribute(context, known[cls], name)
