"""Captures: turning the host objects that a kernel reads into values, with the guards that keep each reading true."""

from __future__ import annotations

import builtins
import inspect
import weakref
from collections.abc import Callable, Hashable
from enum import Enum
from types import BuiltinFunctionType, EllipsisType, FunctionType, GenericAlias, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray, StoredArray, is_device_scalar
from shoal.dsl.builtins.registry import find_builtin
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.access_paths import AccessPath, Component, Derived, Fixed, FixedClass
from shoal.dsl.front.annotations import annotation_scope
from shoal.dsl.front.buffers import lazy_ref, stored_ref
from shoal.dsl.front.context import MAX_UNROLL, Context
from shoal.dsl.front.defaults import DefaultTypes
from shoal.dsl.front.guards import GuardSet, Predicate, Static, evaluate, is_users_object
from shoal.dsl.front.memory import read_on_entry
from shoal.dsl.front.size_limits import bounded_tuple
from shoal.dsl.front.source import defining_module
from shoal.dsl.front.values import Method, NamedItems, Value, assemble
from shoal.dsl.ir.nodes import Const
from shoal.dsl.scalars import Scalar
from shoal.dsl.trust import is_trusted, is_trusted_module
from shoal.dsl.types import Aggregate, ValueType, host_leaves, leaves, type_of_host

_IMMUTABLE = (NoneType, str, bytes, range, np.dtype, np.ufunc, Scalar, Aggregate, Enum, GenericAlias, EllipsisType)
_FIXED_PACKAGES = ("math", "cmath", "numpy", "operator", "builtins")  # whose attributes are taken never to change
_MAX_UNPACKED = 8  # a longer table of numbers is guarded whole


def load(
    context: Context,
    value: Any,
    path: AccessPath | None = None,
    origin: Hashable = None,
    role: str = "constant",
    name: str = "",
) -> Value:
    """A host object as a value in the kernel. `Static` explains `path`, `origin` and `role`."""
    guards, static = context.guards, Static(value, path, origin, role)
    if isinstance(value, np.generic) or (not isinstance(value, type) and hasattr(type(value), "_shoal_type")):
        return _typed(context, static, name)
    if isinstance(value, int | float | complex):
        return _number(guards, static, name, context.defaults)
    if isinstance(value, tuple | list):
        return _sequence(context, static, name)
    if _is_fixed(value):
        return guards.guard_value(static) if path else static
    if not path and not isinstance(value, StoredArray | np.ndarray | LazyArray | FunctionType | MethodType):
        return static
    path = static.path = path or guards.read(Fixed(value))
    if is_device_scalar(value):
        return read_on_entry(context, stored_ref(context, value, path, name or "scalar"))
    if isinstance(value, StoredArray | np.ndarray):
        return stored_ref(context, value, path, name or "array")
    guards.guard_type(static)
    if isinstance(value, LazyArray):
        return lazy_ref(context, static, name or "view")
    if isinstance(value, MethodType):
        return Method(read_attribute(context, static, "__func__"), read_attribute(context, static, "__self__"))
    if isinstance(value, FunctionType):
        guard_function(guards, path, value)
    return static


def guard_function(guards: GuardSet, path: AccessPath, function: FunctionType) -> None:
    guards.require(path.attribute("__code__"), Predicate.IS, function.__code__)
    guards.assume(Derived(_markings, (path,)), _markings(function))


def _markings(function: FunctionType) -> tuple[object, ...]:
    """What decorators do to a function, and the compiler heeds."""
    return function.__name__, is_trusted(function), *vars(function)


def _is_fixed(value: object) -> bool:
    """Whether the guard is on the object itself, rather than on its type and on what is read from it."""
    if find_builtin(value):
        return True
    if isinstance(value, FunctionType):
        return is_trusted(value) and "<locals>" not in value.__qualname__ and not value.__closure__
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType | None)
    return isinstance(value, (*_IMMUTABLE, type, ModuleType))


def _varies(guards: GuardSet, static: Static, numbers: object) -> bool:
    """Whether a capture has had other numbers in an earlier compilation, and so should become a parameter."""
    history = guards.history
    return static.role in ("capture", "member") and history is not None and history.has_changed(static.origin, numbers)


def _number(guards: GuardSet, number: Static, name: str, defaults: DefaultTypes) -> Value:
    """One of Python's numbers, which is weakly typed."""
    if not number.path:
        return number
    if number.role == "argument" and isinstance(number.unguarded, complex):
        return guards.guard_type(number)  # its parts become parameters, of whichever type they meet
    if number.role == "argument":
        of = defaults.of_number(number.unguarded)
        param = guards.param(of, guards.guard_type(number).path, name)
        param.weak = number if of.bits == 32 else None
        return param
    return guards.guard_type(number) if _varies(guards, number, number.unguarded) else guards.guard_value(number)


def _typed(context: Context, static: Static, name: str) -> Value:
    """A NumPy scalar, a vector, a matrix or a struct."""
    guards, value, path = context.guards, static.unguarded, static.path
    if (of := type_of_host(value)) is None:
        raise CompileError(f"{name or 'this'} is a {type(value).__name__}, which kernels have no type for")
    scalars = host_leaves(value, of)
    if path:
        guards.require(path, Predicate.TYPE_IS, type(value))
        if isinstance(value, np.void):
            guards.require(path.attribute("dtype"), Predicate.EQUALS, value.dtype)
        if static.role in ("argument", "member", "setting") or _varies(guards, static, scalars):
            return run_time_value(context, of, path, name)
        guards.guard_value(static if isinstance(of, Scalar) else Static(scalars, _flattened(guards, path, of)))
    return assemble(of, (Const(scalar, item) for (scalar, _), item in zip(leaves(of), scalars, strict=True)))


def _flattened(guards: GuardSet, path: AccessPath, of: ValueType) -> AccessPath:
    return guards.read(Derived(host_leaves, (path, Fixed(of))))


def run_time_value(context: Context, of: ValueType, path: AccessPath, name: str) -> Value:
    """Parameters that carry whatever is at the path, converted to that type."""
    guards = context.guards
    if isinstance(of, Scalar):
        return guards.param(of, path, name)
    items = _flattened(guards, path, of)
    return assemble(of, (guards.param(scalar, Component(items, k), name) for k, (scalar, _) in enumerate(leaves(of))))


def _sequence(context: Context, static: Static, name: str) -> Value:
    guards, path, role = context.guards, static.path, static.role
    value = bounded_tuple(static.unguarded, name or "this")
    if len(value) > MAX_UNROLL:
        raise CompileError(f"{name or 'this'} has over {MAX_UNROLL} items", hint="make it a NumPy array")
    if path and role == "argument" and isinstance(value, list):
        raise TypeError(f"{name} is a list: pass a tuple, a NumPy array or shoal.asarray({name})")
    is_table = len(value) > _MAX_UNPACKED and all(type(item) in (int, float, bool) for item in value)
    if path and is_table and role != "argument" and type(value) in (tuple, list):
        guards.require(path, Predicate.SAME_CONSTANT, value[:])
        path = None
    elif path:
        guards.require(path, Predicate.TYPE_IS, type(value))
        guards.require(path, Predicate.HAS_LENGTH, len(value))
    items = tuple(
        load(context, item, path and guards.read(path.item(k)), (static.origin, k), role, f"{name}_{k}")
        for k, item in enumerate(value)
    )
    return NamedItems(items, static) if hasattr(value, "_fields") else items


def _read(
    context: Context, owner: Static, key: Hashable, fetch: Callable[[], object], path: AccessPath, role: str, name: str
) -> Value:
    """Loads, once, the part of `owner` that `key` stands for. `fetch` gets it now, and `path` at each launch."""
    guards = context.guards
    if not owner.path:
        value = evaluate(fetch)
        if is_users_object(owner.unguarded):
            guards.assume(path, value)
        return load(context, value, name=name)
    if (owner.path, key) not in guards.known:
        origin = (getattr(owner.unguarded, "__code__", None) or owner.origin, key)
        guards.known[owner.path, key] = load(context, evaluate(fetch), guards.read(path), origin, role, name)
    found: Value = guards.known[owner.path, key]
    return found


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
    host = owner.unguarded
    if isinstance(host, ModuleType | type) and _has_fixed_attributes(host):
        owner = Static(host)
    path = owner.reference.attribute(name)
    return _read(context, owner, name, lambda: getattr(host, name), path, _member_role(owner), name)


def read_item(context: Context, owner: Static, key: object) -> Value:
    host, path = owner.unguarded, owner.reference.item(key)
    return _read(context, owner, ("item", repr(key)), lambda: host[key], path, _member_role(owner), "item")


def read_default(context: Context, function: Static, key: int | str, name: str) -> Value:
    """A positional default, counted from the end, or a keyword's."""
    host, table = function.unguarded, "__defaults__" if isinstance(key, int) else "__kwdefaults__"
    path, role = function.reference.attribute(table).item(key), "constant" if is_trusted(host) else "capture"
    return _read(context, function, (table, key), lambda: getattr(host, table)[key], path, role, name)


def read_outer(context: Context, function: Static, name: str) -> Value:
    """A closure variable, a global or a Python builtin, as `function` sees it."""
    host, known = function.unguarded, context.guards.known
    if name in host.__code__.co_freevars:
        return _read_closure(context, function, name)
    if name in (scope := annotation_scope(host)):
        path = Derived(annotation_scope, (function.reference,)).item(name)
        return _read(context, function, ("annotation", name), lambda: scope[name], path, "capture", name)
    table = host.__globals__
    if function.path and ("globals of", function.path) not in known and not is_trusted(host):
        known["globals of", function.path] = True
        context.guards.require(function.path.attribute("__globals__"), Predicate.IS, table)
    if (id(table), name) not in known:
        known[id(table), name] = _read_global(context, host, name)
    found: Value = known[id(table), name]
    return found


def _read_closure(context: Context, function: Static, name: str) -> Value:
    host = function.unguarded
    position = host.__code__.co_freevars.index(name)
    try:
        value = host.__closure__[position].cell_contents
    except ValueError:
        raise CompileError(f"{name} hasn't been assigned yet") from None
    path = function.reference.attribute("__closure__").item(position).attribute("cell_contents")
    return _read(context, function, position, lambda: value, path, "setting" if is_trusted(host) else "capture", name)


def _read_global(context: Context, function: FunctionType, name: str) -> Value:
    guards, table = context.guards, function.__globals__
    holder = table if name in table else vars(builtins)
    if name not in holder:
        raise CompileError(f"{name} is not defined", hint="import or define it before the launch")
    value = holder[name]
    if is_trusted(function):
        return load(context, value, name=name)
    if holder is not table:
        guards.require(Fixed(table), Predicate.LACKS_KEY, name)
        if getattr(value, "__module__", None) == "builtins":  # Python's own, and not one that a program put there
            guards.assume(Fixed(holder).item(name), value)
            return load(context, value)
    return load(context, value, guards.read(Fixed(holder).item(name)), (id(holder), name), "capture", name)


def class_attribute(context: Context, cls: type, name: str, functions_only: bool = False) -> Value | None:
    """What the class gives for the name, if anything. `functions_only` asks for a method that its author wrote."""
    found, known = inspect.getattr_static(cls, name, None), context.guards.known
    is_written = isinstance(found, FunctionType) and found.__module__ != "shoal.dsl.structs"
    if found is None or (functions_only and not is_written):
        _guard_against_definition(context.guards, cls, name)
        return None
    if cls not in known:  # classes from one factory have one origin, as closures do
        known[cls] = Static(cls, FixedClass(weakref.ref(cls)), (cls.__module__, cls.__qualname__), "capture")
    return read_attribute(context, known[cls], name)


def _guard_against_definition(guards: GuardSet, cls: type, name: str) -> None:
    """The code relies on the class not defining the name, so a launch has to notice if it, or a base, comes to."""
    for base in cls.__mro__:
        if not _has_fixed_attributes(base) and (base, name) not in guards.known:
            guards.known[base, name] = True
            members = FixedClass(weakref.ref(base)).attribute("__dict__")
            if name in vars(base):
                guards.require(members.item(name), Predicate.IS, vars(base)[name])
            else:
                guards.require(members, Predicate.LACKS_KEY, name)
        if name in vars(base):
            return
