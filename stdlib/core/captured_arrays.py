"""Finds the arrays that users' functions capture, which count as inputs when `out` might overlap one."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from shoal.runtime.array.arrays import Array
from shoal.stdlib.core.views import View

_MAX_OBJECTS = 500
_HOLD_NOTHING = (int, float, str, np.generic, np.ndarray, np.ufunc, type(None))
_KNOWN_PACKAGES = ("shoal", "numpy", "math", "operator", "builtins")


def reachable_arrays(functions: Iterable[Any]) -> list[Array] | None:
    """Every `Array` that the functions could read, and perhaps a few more. None if they reach too far to tell."""
    found: list[Array] = []
    seen: set[int] = set()
    names: set[str] = set()  # every global and attribute that the code found so far mentions
    namespaces: list[Any] = []
    pending = list(functions)
    while pending:
        while pending:
            thing = pending.pop()
            if isinstance(thing, _HOLD_NOTHING) or id(thing) in seen:
                continue
            seen.add(id(thing))
            if len(seen) > _MAX_OBJECTS:
                return None
            if isinstance(thing, Array):
                found.append(thing)
            elif isinstance(thing, ModuleType | type):
                namespaces += [] if _is_known(thing) else [thing]
            else:
                pending += _held_by(thing, names)
        mentioned = (vars(namespace).get(name) for namespace in namespaces for name in (*names, "__call__"))
        pending = [thing for thing in mentioned if id(thing) not in seen and not isinstance(thing, _HOLD_NOTHING)]
    return found


def _is_known(thing: Any) -> bool:
    module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    return str(module).partition(".")[0] in _KNOWN_PACKAGES


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    own = frozenset(filter(str.isidentifier, code.co_names))  # the others come from tools that rewrite code
    return own.union(*[_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)])


def _held_by(thing: Any, names: set[str]) -> Iterable[Any]:
    if isinstance(thing, FunctionType):
        if _is_known(thing):
            return ()
        names |= _names_in(thing.__code__)
        held = [thing.__globals__.get(name) for name in _names_in(thing.__code__)]
        held += [*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
        return held + [_contents(cell) for cell in thing.__closure__ or ()]
    if isinstance(thing, tuple | list | dict):
        return (type(thing), *(thing.values() if isinstance(thing, dict) else thing))
    if isinstance(thing, MethodType):
        return thing.__func__, thing.__self__
    if isinstance(thing, functools.partial):
        return thing.func, *thing.args, *thing.keywords.values()
    if isinstance(thing, property | staticmethod | classmethod):
        return (thing.fget if isinstance(thing, property) else thing.__func__,)
    if isinstance(thing, View):
        return *thing._sources, getattr(thing, "_function", None)
    classes = type(thing).__mro__
    slots = [getattr(thing, slot, None) for cls in classes for slot in vars(cls).get("__slots__", ())]
    return *classes, *slots, *getattr(thing, "__dict__", {}).values()


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
