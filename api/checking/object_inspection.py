"""What Python objects hold: the data inside them, and the variables that their code can read."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from shoal.dsl.arguments import LazyArray
from shoal.dsl.front.source import defining_module

_OWN_HOLDERS = (
    "shoal.runtime.jit.kernels",
    "shoal.stdlib.algorithms.elementwise.ufuncs",
    "shoal.runtime.jit.autotuner",
)
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_PLAIN = (int, float, bool, str, bytes, type(None))


class Variable(NamedTuple):
    """A global, a closure variable, a function's defaults, or an attribute of a class or module."""

    name: str
    key: tuple[int, str]
    get: Callable[[], Any]
    set: Callable[[Any], None]


class Inspector:
    """Looks into the user's code only. That includes the installed package, if any, that `home` comes from."""

    def __init__(self, home: str | None) -> None:
        self._home = (home or "").partition(".")[0]
        self.names: set[str] = set()  # every global and attribute that the functions seen so far mention

    def is_users(self, module_name: str | None) -> bool:
        package = (module_name or "").partition(".")[0]
        if package in ("shoal", "numpy"):
            return False
        path = getattr(sys.modules.get(package), "__file__", None) or ""
        if package in sys.stdlib_module_names and (not path or path.startswith(os.path.dirname(os.__file__))):
            return False
        return package == self._home or _INSTALL_FOLDERS.isdisjoint(path.split(os.sep))

    def contents(self, value: Any) -> dict[Any, Any]:
        """The items or attributes that a copy of the value would need, less plain numbers and text."""
        if isinstance(value, tuple | list | dict):
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            return {key: item for key, item in pairs if type(item) not in _PLAIN}
        if isinstance(value, MethodType):
            return {"__func__": value.__func__, "__self__": value.__self__}
        if isinstance(value, functools.partial):
            return {"func": value.func, "args": value.args, "keywords": value.keywords}
        if isinstance(value, type | ModuleType | FunctionType):
            return {}
        home = defining_module(type(value))
        is_open = isinstance(value, LazyArray | SimpleNamespace) or home in _OWN_HOLDERS or self.is_users(home)
        return attributes(value) if is_open else {}

    def variables(self, value: Any) -> Iterator[Variable]:
        if isinstance(value, FunctionType):
            yield from self._function_variables(value)
        elif isinstance(value, ModuleType) and self.is_users(value.__name__):
            yield from (_item(vars(value), name) for name in sorted(self.names.intersection(vars(value))))
        elif isinstance(value, type):
            for base in value.__mro__:
                if self.is_users(base.__module__):
                    names = (name for name in vars(base) if name in self.names or name.startswith("__"))
                    yield from (_class_attribute(base, name) for name in names)

    def code_of(self, value: Any) -> list[Any]:
        """Code that comes with the value, and is shared by its copies."""
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        is_instance = not isinstance(value, type) and self.is_users(type(value).__module__)
        return [type(value)] if is_instance else []

    def _function_variables(self, function: FunctionType) -> Iterator[Variable]:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            yield _attribute(cell, "cell_contents", name)
        if self.is_users(function.__globals__.get("__name__")):
            names = list(_names_in(function.__code__))
            self.names.update(names)
            yield from (_item(function.__globals__, name) for name in names if name in function.__globals__)
            for table in ("__defaults__", "__kwdefaults__"):
                yield _attribute(function, table, f"{function.__name__}.{table}")


def attributes(value: Any) -> dict[str, Any]:
    slots = (
        name
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    )
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _item(table: dict[str, Any], name: str) -> Variable:
    return Variable(name, (id(table), name), lambda: table[name], functools.partial(table.__setitem__, name))


def _attribute(owner: Any, attribute: str, name: str) -> Variable:
    setter = functools.partial(setattr, owner, attribute)
    return Variable(name, (id(owner), attribute), lambda: getattr(owner, attribute), setter)


def _class_attribute(owner: type, name: str) -> Variable:
    return _attribute(owner, name, f"{owner.__name__}.{name}")._replace(get=lambda: vars(owner)[name])
