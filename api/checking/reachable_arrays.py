"""Finding every array that a call can reach, and making the same call on other arrays.

Containers and objects that hold an array are copied. Code is not, so that it keeps its compiled forms: a variable
through which it captures an array is rebound for the length of the call instead.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.front.reachability import ObjectWalker, Reference, attributes, is_users_module
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.autotuner import TunedKernel
from shoal.runtime.jit.kernels import Kernel, Launch
from shoal.stdlib.algorithms.elementwise.ufuncs import Elementwise
from shoal.stdlib.nn.quantization import Quantized

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# These are looked into, though they are not the user's.
_HOLDERS = (LazyArray, SimpleNamespace, Kernel, Launch, TunedKernel, Elementwise, Quantized)
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


class Path(NamedTuple):
    """The way to an object: from a variable, or from the root of that name, through keys and attribute names."""

    name: str
    start: Reference | str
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
            value = roots[self.start] if isinstance(self.start, str) else self.start.current()
            for key in self.steps:
                value = value[key] if isinstance(value, tuple | list | dict) else getattr(value, key)
        except (LookupError, AttributeError, ValueError):
            return None
        return value


class FoundArray(NamedTuple):
    array: Any
    path: Path


def is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject and not hasattr(value, "_mask")
    return isinstance(value, Array)


def _is_copied_whole(value: Any) -> bool:
    """Generators, so that each device draws the same numbers, and arrays of every library."""
    is_foreign = hasattr(type(value), "__array__") and not hasattr(type(value), "_shoal_type")
    return isinstance(value, _GENERATORS) or (is_foreign and not isinstance(value, np.generic | LazyArray))


class ReachableArrays:
    """All the arrays that some roots lead to.

    Only the user's code is looked into. That includes the installed package, if any, that the module `home` is in.
    """

    def __init__(self, home: str | None) -> None:
        self.arrays: list[FoundArray] = []
        self._home = (home or "").partition(".")[0]
        self._walker = ObjectWalker(self._enters_object, self._enters_module)
        self._paths: dict[int, Path] = {}  # by the object's id, as are the next three
        self._parts: dict[int, dict[object, object]] = defaultdict(dict)
        self._holders: dict[int, list[int]] = defaultdict(list)
        self._private: set[int] = set()  # what each call needs its own copy of
        self._variables: list[Reference] = []

    def add(self, roots: dict[str, Any]) -> list[Reference]:
        """Returns the variables that lead to arrays, of these roots and all earlier ones."""
        for name, value in roots.items():
            self._note(value, Path(name, name))
        for reference in self._walker.walk(roots.values()):
            kind, holder, key, value, name = reference
            if kind == "variable":
                self._variables.append(reference)
                self._note(value, Path(name, reference))
            elif kind == "part":
                self._parts[id(holder)][key] = value
                self._holders[id(value)].append(id(holder))
                self._note(value, self._paths[id(holder)].then(holder, key))
            else:
                self._paths.setdefault(id(value), self._paths[id(holder)])
        pending = list(self._private)
        while pending:  # whatever holds a private object is private too
            holders = set(self._holders[pending.pop()]) - self._private
            self._private |= holders
            pending += holders
        return [variable for variable in self._variables if id(variable.value) in self._private]

    @contextlib.contextmanager
    def replaced(
        self, roots: dict[str, Any], variables: list[Reference], substitute: Callable[[Any, bool], Any]
    ) -> Iterator[dict[str, Any]]:
        """Gives copies of the roots, and meanwhile rebinds the variables to copies.

        `substitute(array, is_captured)` gives what stands for an array. For a lazy view it may give None, and then the
        view is copied like any other object.
        """
        made: dict[int, Any] = {}
        copies = {
            name: self._copy(value, made, lambda array: substitute(array, False)) for name, value in roots.items()
        }
        values = [self._copy(variable.value, made, lambda array: substitute(array, True)) for variable in variables]
        with contextlib.ExitStack() as stack:
            for variable, value in zip(variables, values, strict=True):
                stack.callback(variable.assign, variable.value)
                variable.assign(value)
            yield copies

    def _enters_module(self, name: str | None) -> bool:
        package = (name or "").partition(".")[0]
        folders = (getattr(sys.modules.get(package), "__file__", None) or "").split(os.sep)
        return is_users_module(name) and (package == self._home or _INSTALL_FOLDERS.isdisjoint(folders))

    def _enters_object(self, value: object) -> bool:
        is_users = isinstance(value, _HOLDERS) or self._enters_module(type(value).__module__)
        return is_users and not _is_copied_whole(value)

    def _note(self, value: object, path: Path) -> None:
        self._paths.setdefault(id(value), path)
        if id(value) not in self._private and (isinstance(value, Array | LazyArray) or _is_copied_whole(value)):
            self._private.add(id(value))
            self.arrays += [FoundArray(value, path)] if is_array(value) else []

    def _copy(self, value: Any, made: dict[int, Any], substitute: Callable[[Any], Any]) -> Any:
        key = id(value)
        if key not in self._private or key in made:
            return made.get(key, value)
        if (is_array(value) or isinstance(value, LazyArray)) and (other := substitute(value)) is not None:
            return made.setdefault(key, other)
        if _is_copied_whole(value):
            return made.setdefault(key, copy.deepcopy(value))
        is_filled_later = not isinstance(value, tuple | MethodType | functools.partial)
        if is_filled_later:  # it may be inside itself
            made[key] = _shallow_copy(value)
        parts = {name: self._copy(item, made, substitute) for name, item in self._parts[key].items()}
        if not is_filled_later:
            return made.setdefault(key, _rebuilt(value, parts))
        put: Callable[..., None] = type(value).__setitem__ if isinstance(value, list | dict) else object.__setattr__
        for name, part in parts.items():
            put(made[key], name, part)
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
