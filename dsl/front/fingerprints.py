"""Fingerprints: digests of host objects that are the same in every process where the objects mean the same.

Objects are described by name and content, never by address. Where identity counts, as for classes and functions, an
object is numbered when it is first met and is that number afterwards, so equal fingerprints also mean equal aliasing.
"""

import builtins
import dataclasses
import functools
import hashlib
import marshal
import operator
import typing
import weakref
from collections.abc import Iterable
from enum import Enum
from types import CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from shoal.dsl.front.reachability import is_users_module
from shoal.dsl.front.source import defining_module, source_digest
from shoal.dsl.scalars import Scalar
from shoal.dsl.structs import field_defaults
from shoal.dsl.trust import is_trusted, is_trusted_module
from shoal.dsl.types import Aggregate, find_type, host_leaves, type_of_dtype, type_of_host

_LITERALS = frozenset({NoneType, EllipsisType, bool, int, str, bytes, range, Scalar})
_HAVE_IDENTITY = (type, FunctionType, ModuleType, Aggregate, Enum, typing.TypeVar)
_NATIVE_MODULES = ("builtins", "numpy")  # of the types of functions that are written in C
_UNSHARED_MARSHAL = 2  # the last version whose output doesn't depend on reference counts


class NoStableNameError(Exception):
    """Another process would have no way to recognise the object."""


class Fingerprint:
    """A running digest of objects. `numbered` lists those with an identity that it has met."""

    def __init__(self) -> None:
        self.numbered: list[object] = []
        self._numbers: dict[int, int] = {}
        self._descriptions: list[object] = []

    def add(self, value: object) -> None:
        self._descriptions.append(self._describe(value))

    def number(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    def hexdigest(self) -> str:
        return hashlib.sha256(ascii(self._descriptions).encode()).hexdigest()

    def _describe(self, value: object) -> object:
        """Nested tuples of text and integers."""
        if type(value) in _LITERALS:
            return hex(value) if type(value) is int else repr(value)
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        if isinstance(value, _HAVE_IDENTITY) or is_namespace(value):
            self._numbers[id(value)] = len(self.numbered)
            self.numbered.append(value)
        kind = type(value)
        described_kind = self._describe(kind) if _is_users(kind) and kind is not value else _name(kind)
        return described_kind, *map(self._describe, _contents(value))


def fingerprint(*values: object) -> str:
    digest = Fingerprint()
    digest.add(values)
    return digest.hexdigest()


def is_namespace(value: object) -> bool:
    """Whether it is a module's globals, of which each one that is read has its own guard."""
    return type(value) is dict and ("__builtins__" in value or value is vars(builtins))


def code_digest(code: CodeType) -> bytes:
    """Covers the bytecode, the constants, the file's name and the positions that errors show."""
    try:
        return hashlib.sha256(marshal.dumps(code, _UNSHARED_MARSHAL)).digest()
    except ValueError:  # a tool has put an object among its constants
        raise NoStableNameError from None


def _name(thing: Any) -> str:
    return f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', None) or thing.__name__}"


def _is_users(cls: type) -> bool:
    return is_users_module(defining_module(cls))


def _contents(value: Any) -> Iterable[object]:
    """What tells the value from others of its type."""
    match value:
        case Enum():
            return value.name, value.value
        case np.void():
            return value.dtype, value.tobytes()
        case float() | complex() | np.generic():
            return np.asarray(value).dtype.str, np.asarray(value).tobytes()
        case int() | str() | bytes():
            return value.__getnewargs__()
        case tuple() | list():
            return value
        case slice():
            return value.start, value.stop, value.step
        case frozenset() | set() if all(type(item) in _LITERALS or type(item) is float for item in value):
            return sorted(value, key=repr)
        case dict():
            return [value.get("__name__")] if is_namespace(value) else value.items()
        case weakref.ref():
            return [value()]
        case np.dtype():
            return repr(value), type_of_dtype(value)
        case typing.TypeVar():
            return [repr(value)]
        case Aggregate(kind="struct"):
            return value.fields, value.items, value.host, field_defaults(value)
        case Aggregate():
            return value.kind, value.shape, value.items
        case ModuleType():
            return [value.__name__]
        case _ if origin := typing.get_origin(value):
            return origin, *typing.get_args(value)
        case type():
            return _name(value), value.__mro__[1:], find_type(value), _members(value) if _is_users(value) else None
        case CodeType():  # the text counts too, as only it has the annotations of local variables
            return code_digest(value), source_digest(value)
        case FunctionType() if is_trusted(value):
            return _name(value), code_digest(value.__code__), *(cell.cell_contents for cell in value.__closure__ or ())
        case FunctionType():  # what it captures has its own guards
            return _name(value), value.__code__
        case functools.partial():
            return value.func, value.args, value.keywords
        case operator.attrgetter() | operator.itemgetter():
            return value.__reduce__()[1:]
        case _ if of := type_of_host(value):  # a vector or a struct
            return of, host_leaves(value, of)
        case _ if dataclasses.is_dataclass(value) and is_trusted_module(defining_module(type(value))):
            return [getattr(value, field.name) for field in dataclasses.fields(value)]
        case _ if callable(value) and hasattr(value, "__name__") and type(value).__module__ in _NATIVE_MODULES:
            return _name(value), getattr(value, "__self__", None)
    raise NoStableNameError(value)


def _members(cls: type) -> list[object]:
    """What the compiler may see of a user's class without a guard, such as the fields of a named tuple."""

    def outline(member: object) -> object:
        if isinstance(member, FunctionType):
            return code_digest(member.__code__)
        is_names = isinstance(member, tuple | list) and all(type(item) is str for item in member)
        return member if is_names else type(member).__name__

    members = [(name, outline(member)) for name, member in vars(cls).items() if name != "__slotnames__"]
    return [*members, *cls.__members__.items()] if issubclass(cls, Enum) else [*members]
