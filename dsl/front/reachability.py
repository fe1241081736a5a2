"""What a function can reach on the host, found without compiling it.

The exact answer is a compilation's `GuardSet`. Where there is none, this walk of the object graph gives a superset: it
follows every variable that the code mentions, and every part of the objects that it finds.
"""

import functools
import gc
import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple

from shoal.dsl.arguments import StoredArray
from shoal.dsl.types import Aggregate

_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})
_DYNAMIC_LOOKUPS = frozenset({"getattr", "attrgetter", "vars", "__dict__"})
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


class Reference(NamedTuple):
    """An edge of the object graph, which is one of three kinds:

    - a "part" is an item or attribute, which a copy of the holder would have its own of;
    - a "variable" is a global, a closure variable, a function's defaults, or an attribute of a class or module;
    - an "implied" one can't be assigned, such as the one from an object to its class.
    """

    kind: Literal["part", "variable", "implied"]
    holder: Any
    key: Any
    value: Any
    name: str = ""  # of a variable

    def current(self) -> Any:
        """What the variable holds now."""
        holder = vars(self.holder) if isinstance(self.holder, type) else self.holder
        return holder[self.key] if isinstance(self.holder, dict | type) else getattr(holder, self.key)

    def assign(self, value: object) -> None:
        (operator.setitem if isinstance(self.holder, dict) else setattr)(self.holder, self.key, value)


def outer_variables(function: FunctionType, global_names: Iterable[str] | None = None) -> Iterator[Reference]:
    """The function's closure variables that have a value, and then these globals: by default, those it mentions."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield Reference("variable", cell, "cell_contents", cell.cell_contents, name)
        except ValueError:  # not assigned yet
            continue
    table = function.__globals__
    for name in _names_in(function.__code__) if global_names is None else global_names:
        if name in table:
            yield Reference("variable", table, name, table[name], name)


@functools.lru_cache(maxsize=1024)
def is_users_module(name: str | None) -> bool:
    """Whether it is no part of Shoal, NumPy or Python's standard library, whose names a user's file may shadow."""
    package = (name or "").partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package not in ("shoal", "numpy")
    file = getattr(sys.modules.get(package), "__file__", None)
    return bool(file and not file.startswith(os.path.dirname(os.__file__)))


def is_self_contained(value: object) -> bool:
    """Whether it is a function that mentions nothing but its parameters, like most lambdas, and so needs no walk."""
    if type(value) is not FunctionType:
        return False
    return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__ or _names_in(value.__code__))


class ObjectWalker:
    """A breadth-first walk, which enters each object once however often `walk` is called.

    `enters_object` says whether the attributes of an instance are followed. Containers, closures, bound methods and
    partial functions always are. `enters_module` says by a module's name whether its globals and classes are.
    """

    def __init__(
        self, enters_object: Callable[[object], bool], enters_module: Callable[[str | None], bool] = is_users_module
    ) -> None:
        self._enters_object, self._enters_module = enters_object, enters_module
        self._entered: dict[int, object] = {}  # held, so that their ids stay their own
        self._names: set[str] = set()  # every global and attribute that the code found so far mentions
        self._namespaces: list[type | ModuleType | FunctionType] = []
        self._variables: set[tuple[int, str]] = set()

    def walk(self, roots: Iterable[object]) -> Iterator[Reference]:
        """Every reference that the roots lead to, except those to plain numbers and text."""
        pending = deque(roots)
        while pending:
            value = pending.popleft()
            found: list[Reference] = []
            if id(value) not in self._entered:
                self._entered[id(value)] = value
                found += self._references(value)
            if not pending:  # the code found since the last look may mention more of their attributes
                found += [variable for owner in self._namespaces for variable in self._mentioned(owner)]
            for reference in found:
                if type(reference.value) not in _PLAIN and self._is_new(reference):
                    pending.append(reference.value)
                    yield reference

    def _is_new(self, reference: Reference) -> bool:
        if reference.kind != "variable":
            return True
        count = len(self._variables)
        self._variables.add((id(reference.holder), reference.key))
        return len(self._variables) > count

    def _references(self, value: Any) -> Iterator[Reference]:
        if isinstance(value, FunctionType):
            yield from self._function_variables(value)
        elif isinstance(value, StoredArray):
            if isinstance(element := value._array_type.element, Aggregate):  # a struct's methods may capture something
                yield Reference("implied", value, None, element)
        elif isinstance(value, ModuleType):
            self._namespaces += [value] if self._enters_module(value.__name__) else []
        else:
            if isinstance(value, type) and self._enters_module(value.__module__):
                self._namespaces.append(value)
            parts, implied = self._contents(value)
            yield from (Reference("part", value, key, part) for key, part in parts if type(part) not in _PLAIN)
            if not type(value).__flags__ & _IMMUTABLE_TYPE and self._enters_module(type(value).__module__):
                implied = (*implied, type(value))
            yield from (Reference("implied", value, None, other) for other in implied)

    def _function_variables(self, function: FunctionType) -> Iterator[Reference]:
        if not self._enters_module(function.__globals__.get("__name__")):
            yield from outer_variables(function, ())
            return
        self._names.update(_names_in(function.__code__))
        self._namespaces += [function] if vars(function) else []
        yield from outer_variables(function)
        for table in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, table):
                yield Reference("variable", function, table, defaults, f"{function.__name__}.{table}")

    def _contents(self, value: Any) -> tuple[Iterable[tuple[object, object]], Iterable[object]]:
        """The object's parts, each with its key, and what else it leads to."""
        if isinstance(value, tuple | list | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            return items, getattr(value, "__dict__", {}).values()
        if isinstance(value, type):
            return (), value.__bases__
        if isinstance(value, MethodType):
            return [("__func__", value.__func__), ("__self__", value.__self__)], ()
        if isinstance(value, functools.partial):
            return [("func", value.func), ("args", value.args), ("keywords", value.keywords)], ()
        if isinstance(value, staticmethod | classmethod | property):
            return (), [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, Aggregate):
            return (), [value.host, *value.items] if not value.shape else ()
        if isinstance(value, operator.attrgetter):
            self._names.add("attrgetter")
        if not self._enters_object(value):
            return (), ()
        parts = attributes(value)
        return parts.items(), () if parts else gc.get_referents(value)  # the latter for C's containers, such as `deque`

    def _mentioned(self, owner: type | ModuleType | FunctionType) -> Iterator[Reference]:
        """The attributes that the code may read. Operators call a class's special methods without naming them."""
        members, is_class = vars(owner), isinstance(owner, type)
        names = members.keys() & self._names
        if not self._names.isdisjoint(_DYNAMIC_LOOKUPS):
            names.update(name for name in members if not name.startswith("__"))
        if is_class:
            special = (name for name in members if name.startswith("__"))
            names.update(name for name in special if callable(members[name]) or isinstance(members[name], classmethod))
        for name in sorted(names):
            if isinstance(owner, ModuleType):
                yield Reference("variable", members, name, members[name], name)
            else:
                yield Reference("variable", owner, name, members[name], f"{owner.__name__}.{name}")


def attributes(value: object) -> dict[str, Any]:
    """An instance's own attributes, from its slots and its dictionary."""
    slots = (
        name
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    )
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


def is_importable(thing: type | FunctionType | ModuleType) -> bool:
    """Whether its name leads to it, as it doesn't to one that was made inside a function. C's types always count."""
    if isinstance(thing, ModuleType):
        return sys.modules.get(thing.__name__) is thing
    if isinstance(thing, type) and thing.__flags__ & _IMMUTABLE_TYPE:
        return True
    found: object = sys.modules.get(thing.__module__)
    for name in thing.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found is thing


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that the code and the functions inside it mention, in order."""
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant)]
    own = filter(str.isidentifier, code.co_names)  # the others come from tools that rewrite code, such as pytest
    return tuple(dict.fromkeys([*own, *inner]))
