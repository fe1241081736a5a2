"""The fingerprint of a `GuardSet`: a digest that is the same in every process that compiles the same thing.

It covers each path and predicate, the arrays' types and aliasing, the parameters, and the source of the user's
functions. Objects are described by name and content, never by address. It does not cover what no guard watches, so a
cache's key has to add the version of Shoal, the target, the kernel's options and the launch's rank.
"""

import ast
import dataclasses
import functools
import hashlib
import operator
import typing
import weakref
from enum import Enum
from types import CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from shoal.dsl.front.access_paths import AccessPath
from shoal.dsl.front.guards import GuardSet
from shoal.dsl.front.source import known_definition
from shoal.dsl.scalars import Scalar
from shoal.dsl.trust import is_trusted
from shoal.dsl.types import Aggregate, find_type

FINGERPRINT_VERSION = 1

_LITERALS = (NoneType, EllipsisType, bool, int, str, bytes, range, slice)
_NATIVE_MODULES = ("builtins", "numpy")  # of the types of functions that are written in C


class _NoStableNameError(Exception):
    pass


def fingerprint(guards: GuardSet) -> str | None:
    """None if a guard is on the identity of an object that another process would have no way to name."""
    describe = _Describer(guards).describe
    arrays = [[(use.path, use.name, use.array_type, use.is_numpy) for use in uses] for uses in guards.buffers.values()]
    parameters = [(var.type, source) for var, source in guards.sources.items()]
    try:
        steps = [describe(step, in_full=True) for step in guards.steps]
        description = FINGERPRINT_VERSION, steps, describe([arrays, parameters, guards.assumed])
    except _NoStableNameError:
        return None
    return hashlib.sha256(repr(description).encode()).hexdigest()


class _Describer:
    """Makes nested tuples of text and integers, whose `repr` is the same everywhere."""

    def __init__(self, guards: GuardSet) -> None:
        self._reads = {step: number for number, step in enumerate(guards.steps) if isinstance(step, AccessPath)}

    def describe(self, value: Any, in_full: bool = False) -> object:
        """A path that an earlier step has read is that step's number, unless `in_full`."""
        if isinstance(value, AccessPath) and value in self._reads and not in_full:
            return self._reads[value]
        if type(value) in _LITERALS:
            return repr(value)
        return _name(type(value)), *map(self.describe, _contents(value))


def _name(thing: Any) -> str:
    return f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', None) or thing.__name__}"


def _contents(value: Any) -> typing.Iterable[object]:
    """What tells the value from others of its type."""
    match value:
        case Enum():
            return value.name, value.value
        case float() | complex() | np.generic():
            return np.asarray(value).dtype, np.asarray(value).tobytes()
        case int() | str() | bytes():
            return value.__getnewargs__()
        case tuple() | list():
            return value
        case frozenset() if all(type(item) in (*_LITERALS, float) for item in value):
            return sorted(value, key=repr)
        case {"__name__": str(module)}:  # a module's globals, of which each one that is read has its own guard
            return [module]
        case dict():
            return value.items()
        case weakref.ref():
            return [value()]
        case Scalar() | np.dtype() | typing.TypeVar():
            return [repr(value)]
        case Aggregate():
            return value.kind, value.shape, value.fields, value.items, value.host and _name(value.host)
        case ModuleType():
            return [value.__name__]
        case _ if origin := typing.get_origin(value):
            return origin, *typing.get_args(value)
        case type():
            return *map(_name, value.__mro__), find_type(value)
        case CodeType():
            return _code_contents(value)
        case FunctionType():  # what a user's function captures has its own guards
            cells = value.__closure__ if is_trusted(value) else None
            return _name(value), value.__code__, *(cell.cell_contents for cell in cells or ())
        case functools.partial():
            return value.func, value.args, value.keywords
        case operator.attrgetter() | operator.itemgetter():
            return value.__reduce__()[1:]
        case _ if dataclasses.is_dataclass(value):
            return [getattr(value, field.name) for field in dataclasses.fields(value)]
        case _ if callable(value) and hasattr(value, "__name__") and type(value).__module__ in _NATIVE_MODULES:
            return _name(value), getattr(value, "__self__", None)
    raise _NoStableNameError


def _code_contents(code: CodeType) -> tuple[object, ...]:
    """The syntax tree counts too, as it has the annotations of local variables, and the positions that errors show."""
    node = known_definition(code)
    syntax = node and ast.dump(node, include_attributes=True)
    return code.co_qualname, code.co_code, code.co_consts, code.co_names, code.co_varnames, code.co_freevars, syntax
