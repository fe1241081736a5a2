"""Snapshots of a library call's arguments, with which the call can be made again later, even on other arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, CellType, EllipsisType, FunctionType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.front.reachability import is_importable, is_users_module, outer_variables
from shoal.dsl.scalars import Scalar
from shoal.dsl.trust import is_trusted_module
from shoal.dsl.types import Aggregate, has_struct
from shoal.runtime.array.arrays import Array

_CONSTANTS = (NoneType, EllipsisType, bool, int, float, complex, str, slice, np.generic, np.dtype, np.ufunc, Scalar)
_MAX_OBJECTS, _MAX_DEPTH = 2000, 50  # the depth also ends a function's references to itself


class NoSnapshotError(Exception):
    """The value reaches something that could change unseen, such as an object, class or module of the user's."""


def snapshot(value: Any, for_array: Callable[[Array], Array]) -> Any:
    """A copy of the containers, lazy views and functions that lead to arrays and numbers, with each array mapped."""
    return _Copier(for_array).copy(value, 0)


def _is_constant(value: object) -> bool:
    if isinstance(value, Aggregate):
        return not has_struct(value)
    if isinstance(value, ModuleType):
        return not is_users_module(value.__name__)
    if isinstance(value, FunctionType):
        is_users = is_users_module(value.__globals__.get("__name__"))
        return not is_users and (not (value.__closure__ or value.__defaults__) or is_importable(value))
    if isinstance(value, BuiltinFunctionType):
        return isinstance(value.__self__, ModuleType | None)
    return not is_users_module(value.__module__) if isinstance(value, type) else isinstance(value, _CONSTANTS)


def _is_record(value: object) -> bool:
    """Whether it is one of the library's objects that never change: a lazy view or an operator."""
    is_librarys = isinstance(value, LazyArray) or (callable(value) and is_trusted_module(type(value).__module__))
    return is_librarys and not isinstance(value, Array) and hasattr(value, "__dict__")


def _is_setting(attribute: object) -> bool:
    """Whether an attribute of such an object is another of the library's, which holds only constants."""
    is_librarys = is_trusted_module(type(attribute).__module__) and hasattr(attribute, "__dict__")
    return is_librarys and not isinstance(attribute, Array) and all(map(_is_constant, vars(attribute).values()))


def _are_same(first: Iterable[object], second: Iterable[object]) -> bool:
    return all(map(operator.is_, first, second))


class _Copier:
    def __init__(self, for_array: Callable[[Array], Array]) -> None:
        self._for_array, self._count = for_array, 0

    def copy(self, value: Any, depth: int) -> Any:
        kind, self._count = type(value), self._count + 1
        if self._count > _MAX_OBJECTS or depth > _MAX_DEPTH:
            raise NoSnapshotError
        if kind is Array and not has_struct(value._layout.element):
            return self._for_array(value)
        if _is_constant(value):
            return value
        if is_users_module(kind.__module__):
            raise NoSnapshotError
        if isinstance(value, tuple | list):
            items = [self.copy(item, depth + 1) for item in value]
            return value if kind is not list and _are_same(items, value) else getattr(kind, "_make", kind)(items)
        if kind is dict:
            return {key: self.copy(item, depth + 1) for key, item in value.items()}
        if kind is FunctionType:
            return self._function(value, depth + 1)
        if not (kind is SimpleNamespace or _is_record(value)):
            raise NoSnapshotError
        others = {name: item for name, item in vars(value).items() if not _is_setting(item)}
        attributes = vars(value) | self.copy(others, depth)
        if kind is not SimpleNamespace and _are_same(attributes.values(), vars(value).values()):
            return value  # as the library knows some of its objects by their identity
        own = value.__new__(kind)  # not `copy.copy`, which gives some of these back as they are
        vars(own).update(attributes)
        return own

    def _function(self, function: FunctionType, depth: int) -> FunctionType:
        """Of a user's globals it keeps only constants and those that it mentions, so it keeps no other array alive."""
        table, cells = function.__globals__, []
        is_users = is_users_module(table.get("__name__"))
        if is_users:
            table = {name: value for name, value in table.items() if name.startswith("__") or _is_constant(value)}
        for variable in outer_variables(function, None if is_users else ()):
            if isinstance(variable.holder, dict):
                table[variable.name] = self.copy(variable.value, depth)
            else:
                cells.append(CellType(self.copy(variable.value, depth)))
        if len(cells) != len(function.__closure__ or ()):  # one has no value yet
            raise NoSnapshotError
        own = FunctionType(function.__code__, table, function.__name__, None, tuple(cells))
        own.__defaults__, own.__kwdefaults__ = self.copy((function.__defaults__, function.__kwdefaults__), depth)
        own.__annotations__ = function.__annotations__
        vars(own).update(self.copy(vars(function), depth))
        return own
