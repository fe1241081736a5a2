"""Checks on the functions and values that users pass to algorithms, and a search for the arrays that they capture."""

from __future__ import annotations

import functools
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from shoal.dsl.scalars import Scalar
from shoal.dsl.types import Aggregate, ValueType, host_leaves, host_value, leaves
from shoal.runtime.arrays import Array
from shoal.runtime.devices import Device
from shoal.runtime.inference import result_type
from shoal.stdlib.base.algebra import NAMED, Function, Operator, canonical, is_tuple
from shoal.stdlib.operators import add, maximum, minimum, mul, sub

_ARITHMETIC = (add, mul, minimum, maximum)
_OPAQUE_PACKAGES = ("numpy", "math", "operator", "builtins")


def require_function(function: Any, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {type(function).__name__}")


def mapped_type(function: Function, element: ValueType, device: Device, name: str) -> ValueType:
    """What a map, key or predicate returns. It gets a tuple's items as separate arguments."""
    require_function(function, name)
    if isinstance(element, Aggregate) and element.kind == "tuple":
        return result_type(function, *element.items, device=device)
    return result_type(function, element, device=device)


def checked_predicate(function: Function, element: ValueType, device: Device, name: str = "pred") -> Function:
    _require_truth(mapped_type(function, element, device, name), name)
    return function


def checked_relation(
    function: Operator, element: ValueType, device: Device, name: str, second: ValueType | None = None
) -> Operator:
    """For `less=` and `equal=`, which take two elements."""
    require_function(function, name)
    _require_truth(result_type(function, element, second or element, device=device), name)
    return function


def _require_truth(result: ValueType, name: str) -> None:
    if not isinstance(result, Scalar):
        raise TypeError(f"{name} must return a truth value, not {result}")


def checked_operator(op: Operator, element: ValueType, device: Device, name: str = "op") -> Operator:
    """The canonical form of an associative operator whose result can be stored as an element."""
    op = canonical(op)
    if op in _ARITHMETIC and isinstance(element, Scalar):
        return op
    require_function(op, name)
    if op is sub:
        raise ValueError(f"{name} must be associative, and subtraction is not")
    result = result_type(op, element, element, device=device)
    if not storable(result, element):
        raise TypeError(f"{name} returns {result}, but the elements are {element}: cast its result, or pass dtype=")
    return op


def storable(value: ValueType, element: ValueType) -> bool:
    """Whether a store converts `value` to `element` without a cast."""
    if isinstance(value, Scalar) or isinstance(element, Scalar):
        return isinstance(value, Scalar) and isinstance(element, Scalar) and (element.is_float or not value.is_float)
    if "struct" in (value.kind, element.kind):
        return value is element
    return (
        value.shape == element.shape
        and len(value.items) == len(element.items)
        and all(map(storable, value.items, element.items))
    )


def typed_value(value: Any, element: ValueType, name: str) -> Any:
    """A host value of exactly that type, which a kernel takes at run time. A number fills a vector."""
    if isinstance(value, Array):
        raise TypeError(f"{name} must be a host value, not an Array: read it with .item()")
    try:
        if isinstance(element, Scalar):
            if element.is_int and isinstance(value, float | np.floating) and float(value).is_integer():
                value = int(value)
        elif element.shape and np.isscalar(value):
            value = np.full(element.shape, value)
        elif is_tuple(element) and isinstance(value, list):
            value = tuple(value)
        return host_value(element, iter(host_leaves(value, element)))
    except (TypeError, OverflowError) as error:
        raise type(error)(f"{name}: {error}") from None


def require_castable(source: ValueType, element: ValueType) -> None:
    both_scalar = isinstance(source, Scalar) and isinstance(element, Scalar)
    if not both_scalar and (
        isinstance(source, Scalar) or isinstance(element, Scalar) or len(leaves(source)) != len(leaves(element))
    ):
        raise TypeError(f"dtype: elements of {source} can't be converted to {element}")


def captured_arrays(function: Any) -> list[Array]:
    """Every `Array` that a function could read, and perhaps a few more."""
    if function is None or id(function) in NAMED:
        return []
    found: list[Array] = []
    seen: dict[tuple[int, frozenset[str]], Any] = {}
    pending: list[tuple[Any, frozenset[str]]] = [(function, frozenset())]
    while pending:
        thing, names = pending.pop()
        if isinstance(thing, Array):
            found.append(thing)
        elif not isinstance(thing, int | float | str | np.generic | np.ndarray | np.ufunc | None):
            if isinstance(thing, FunctionType):
                names = names | _names_in(thing.__code__)
            if (id(thing), names) not in seen:
                seen[id(thing), names] = thing
                pending += [(held, names) for held in _held_by(thing, names)]
    return found


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(*[_names_in(inner) for inner in code.co_consts if type(inner) is CodeType])


def _held_by(thing: Any, names: frozenset[str]) -> list[Any]:
    """What code that mentions only `names` could reach from `thing` in one step."""
    if isinstance(thing, FunctionType):
        if (thing.__module__ or "").partition(".")[0] in ("shoal", *_OPAQUE_PACKAGES):
            return [thing.__wrapped__] if hasattr(thing, "__wrapped__") else []
        held = [thing.__globals__.get(name) for name in _names_in(thing.__code__)]
        held += [*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
        return held + [_contents(cell) for cell in thing.__closure__ or ()]
    if isinstance(thing, tuple | list | dict):
        return list(thing.values() if isinstance(thing, dict) else thing)
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, property | staticmethod | classmethod):
        return [thing.fget if isinstance(thing, property) else thing.__func__]
    if isinstance(thing, ModuleType):
        is_opaque = thing.__name__.partition(".")[0] in ("shoal", *_OPAQUE_PACKAGES)
        return [] if is_opaque else [vars(thing).get(name) for name in names]
    classes = (thing if isinstance(thing, type) else type(thing)).__mro__
    held = [vars(cls).get(name) for cls in classes for name in (*names, "__call__")]
    if not isinstance(thing, type):
        held += getattr(thing, "__dict__", {}).values()
        held += [getattr(thing, slot, None) for cls in classes for slot in vars(cls).get("__slots__", ())]
    return held


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
