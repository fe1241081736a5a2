"""Finding every array that a call can reach, and making the same call on other arrays.

Containers and objects that hold an array are copied. Code is not, so that it keeps its compiled forms: a variable
through which it captures an array is rebound for the length of the call instead.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import random
from collections import deque
from collections.abc import Callable, Iterator
from types import MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from shoal.checking.object_inspection import Inspector, Variable, attributes
from shoal.dsl.arguments import LazyArray
from shoal.runtime.array.arrays import Array

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Path(NamedTuple):
    """The way to an object: from a variable, or from the root of that name, through keys and attribute names."""

    name: str
    start: Variable | str
    steps: tuple[Any, ...] = ()

    def then(self, holder: Any, key: Any) -> Path:
        if isinstance(holder, tuple) and hasattr(holder, "_fields"):
            suffix = f".{holder._fields[key]}"
        else:
            suffix = f"[{key!r}]" if isinstance(holder, tuple | list | dict) else f".{key}"
        is_bound = key == "__self__" or key == "_leading"
        name = "self" if is_bound else self.name if self.steps[-1:] == ("_leading",) else self.name + suffix
        return Path(name, self.start, (*self.steps, key))

    def follow(self, roots: dict[str, Any]) -> Any:
        """What is there now, or None."""
        try:
            value = roots[self.start] if isinstance(self.start, str) else self.start.get()
            for key in self.steps:
                value = value[key] if isinstance(value, tuple | list | dict) else getattr(value, key)
        except (LookupError, AttributeError, ValueError):
            return None
        return value


class Found(NamedTuple):
    array: Any
    path: Path


def is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject and not hasattr(value, "_mask")
    return isinstance(value, Array)


def _is_copied_whole(value: Any) -> bool:
    """Generators, so that each device draws the same numbers, and other libraries' arrays."""
    is_foreign = hasattr(type(value), "__array__") and not hasattr(type(value), "_shoal_type")
    return isinstance(value, _GENERATORS) or (is_foreign and not isinstance(value, np.generic | LazyArray))


class Reach:
    """All that some roots lead to."""

    def __init__(self, home: str | None) -> None:
        self.arrays: list[Found] = []
        self._inspector = Inspector(home)
        self._objects: dict[int, Any] = {}  # held, so that their ids stay their own
        self._contents: dict[int, dict[Any, Any]] = {}
        self._holders: dict[int, list[int]] = {}
        self._private: set[int] = set()  # what each call needs its own copy of
        self._scopes: list[Any] = []  # classes and modules, whose attributes count once some function names them
        self._variables: dict[tuple[int, str], tuple[Variable, Any]] = {}

    def add(self, roots: dict[str, Any]) -> list[Variable]:
        """Returns the variables that lead to arrays, of these roots and all earlier ones."""
        pending = deque((value, Path(name, name)) for name, value in roots.items())
        while pending:
            while pending:
                pending += self._visit(*pending.popleft())
            for scope in self._scopes:
                pending += self._new_variables(scope)
        unsettled = list(self._private)
        while unsettled:
            holders = set(self._holders.get(unsettled.pop(), ())) - self._private
            self._private |= holders
            unsettled += holders
        return [variable for variable, value in self._variables.values() if id(value) in self._private]

    @contextlib.contextmanager
    def replaced(
        self, roots: dict[str, Any], variables: list[Variable], substitute: Callable[[Any, bool], Any]
    ) -> Iterator[dict[str, Any]]:
        """Gives copies of the roots, and meanwhile rebinds the variables to copies.

        `substitute(array, is_captured)` gives what stands for an array. For a lazy view it may give None, and then the
        view is copied like any other object.
        """
        made: dict[int, Any] = {}
        copies = {
            name: self._copy(value, made, lambda array: substitute(array, False)) for name, value in roots.items()
        }
        originals = [self._variables[variable.key][1] for variable in variables]
        values = [self._copy(value, made, lambda array: substitute(array, True)) for value in originals]
        with contextlib.ExitStack() as stack:
            for variable, original, value in zip(variables, originals, values, strict=True):
                stack.callback(variable.set, original)
                variable.set(value)
            yield copies

    def _visit(self, value: Any, path: Path) -> list[tuple[Any, Path]]:
        if id(value) in self._objects:
            return []
        self._objects[id(value)] = value
        if is_array(value):
            self.arrays.append(Found(value, path))
        if is_array(value) or _is_copied_whole(value):
            self._private.add(id(value))
            return []
        if isinstance(value, LazyArray):
            self._private.add(id(value))
        if isinstance(value, type | ModuleType):
            self._scopes.append(value)
            return []
        contents = self._contents[id(value)] = self._inspector.contents(value)
        for item in contents.values():
            self._holders.setdefault(id(item), []).append(id(value))
        inside = [(item, path.then(value, key)) for key, item in contents.items()]
        return inside + [(code, path) for code in self._inspector.code_of(value)] + self._new_variables(value)

    def _new_variables(self, owner: Any) -> list[tuple[Any, Path]]:
        found = []
        for variable in self._inspector.variables(owner):
            if variable.key not in self._variables:
                with contextlib.suppress(ValueError):  # a closure variable that has no value yet
                    value = variable.get()
                    self._variables[variable.key] = variable, value
                    found.append((value, Path(variable.name, variable)))
        return found

    def _copy(self, value: Any, made: dict[int, Any], substitute: Callable[[Any], Any]) -> Any:
        key = id(value)
        if key not in self._private or key in made:
            return made.get(key, value)
        if (is_array(value) or isinstance(value, LazyArray)) and (other := substitute(value)) is not None:
            return made.setdefault(key, other)
        if key not in self._contents:
            return made.setdefault(key, copy.deepcopy(value))
        is_filled_later = not isinstance(value, tuple | MethodType | functools.partial)
        if is_filled_later:  # it may be inside itself
            made[key] = _shallow_copy(value)
        parts = {name: self._copy(item, made, substitute) for name, item in self._contents[key].items()}
        if not is_filled_later:
            return made.setdefault(key, _rebuilt(value, parts))
        for name, part in parts.items():
            (type(value).__setitem__ if isinstance(value, list | dict) else object.__setattr__)(made[key], name, part)
        return made[key]


def _shallow_copy(value: Any) -> Any:
    if isinstance(value, list | dict):
        return copy.copy(value)
    try:
        shell = object.__new__(type(value))  # `copy` would go through the pickled form of a kernel
    except TypeError:
        return copy.copy(value)
    for name, item in attributes(value).items():
        object.__setattr__(shell, name, item)
    return shell


def _rebuilt(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, MethodType):
        return MethodType(parts["__func__"], parts["__self__"])
    if isinstance(value, functools.partial):
        return functools.partial(parts["func"], *parts["args"], **parts["keywords"])
    return tuple.__new__(type(value), [parts.get(position, item) for position, item in enumerate(value)])
