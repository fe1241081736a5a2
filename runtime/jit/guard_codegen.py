"""Generating the Python that checks a `GuardSet`. Straight-line code is several times as quick as walking the data."""

from __future__ import annotations

import keyword
import weakref
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

from shoal.dsl.arguments import StoredArray
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import access_paths as paths
from shoal.dsl.front.guards import ArrayUse, Guard, GuardSet, Predicate, same_constant
from shoal.dsl.front.reachability import is_importable
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.device.api import device as default_device
from shoal.runtime.jit.host_arrays import stage

# What following a path raises once it no longer leads anywhere. Compiling again then reports it at the kernel's line.
_BROKEN_PATH = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError, CompileError)

_FAILS_IF = {
    Predicate.IS: "{0} is not {1}",
    Predicate.IS_NOT: "{0} is {1}",
    Predicate.EQUALS: "{0} != {1}",
    Predicate.SAME_CONSTANT: "{0} is not {1} and not same_constant({0}, {1})",
    Predicate.TYPE_IS: "type({0}) is not {1}",
    Predicate.INSTANCE_OF: "not isinstance({0}, {1})",
    Predicate.HAS_LENGTH: "len({0}) != {1}",
    Predicate.LACKS_KEY: "{1} in {0}",
}


def define(header: str, body: Iterable[str], scope: dict[str, Any]) -> Callable[..., Any]:
    """The function with these lines, whose globals are `scope`."""
    namespace: dict[str, Callable[..., Any]] = {}
    lines = "".join(f"\n    {line}" for statement in body for line in statement.split("\n"))
    exec(compile(f"def {header}:{lines}", "<shoal launch>", "exec"), scope, namespace)
    return namespace.popitem()[1]


def constant_in(scope: dict[str, Any], value: object) -> str:
    """Adds a value to the globals of generated code, and gives its name there."""
    name = f"c{len(scope)}"
    scope[name] = value
    return name


def listed(expressions: Iterable[str]) -> str:
    """The items of a tuple of any length."""
    return "".join(f"{expression}, " for expression in expressions)


class GuardCode:
    """The start of a function of `function` and `args`: lines that return None unless the compilation applies.

    They leave buffer k's storage in `s{k}`, and any NumPy arrays, laid out but not yet copied, in `staged`. With
    `joins_shared`, those that lie in the memory of one of the `Array`s are laid out in its storage.
    """

    def __init__(self, guards: GuardSet, device: Device | None = None, joins_shared: bool = False) -> None:
        self.scope: dict[str, Any] = {"broken_path": _BROKEN_PATH, "same_constant": same_constant, "stage": stage}
        self.scope.update(Array=Array, device=device, default_device=default_device)
        self._lines: list[str] = []
        self._variables: dict[paths.AccessPath, str] = {}
        self._weakly_held: dict[int, str] = {}
        for step in guards.steps:
            if isinstance(step, Guard):
                self._check(step)
            else:
                value = self.expression(step)
                self._variables[step] = f"v{len(self._lines)}"
                self._lines.append(f"{self._variables[step]} = {value}")
        arrays = self._check_arrays(guards.arrays, joins_shared)
        self._check_buffers(guards, arrays, device)

    def define(self, header: str, rest: Iterable[str]) -> Callable[..., Any]:
        """The function that checks the guards, and then runs the rest."""
        checks = [f"    {line}" for line in self._lines or ["pass"]]
        return define(header, ["try:", *checks, "except broken_path: return None", *rest], self.scope)

    def expression(self, path: paths.AccessPath) -> str:
        if path in self._variables:
            return self._variables[path]
        match path:
            case paths.Root(name):
                return name
            case paths.Fixed(value):
                return self._constant(value)
            case paths.FixedClass(reference):
                return self._constant(reference(), weakly=True)
            case paths.Attribute(owner, name) if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
                return f"{self.expression(owner)}.{name}"
            case paths.Attribute(owner, name):
                return f"getattr({self.expression(owner)}, {self._constant(name)})"
            case paths.Item(owner, key):
                return f"{self.expression(owner)}[{key if type(key) is int else self._constant(key)}]"
            case paths.Component(owner, index):
                return f"{self.expression(owner)}[{index}]"
            case paths.Derived(function, args):
                return f"{self._constant(function)}({listed(map(self.expression, args))})"
            case paths.DescriptorField(array):
                return f"{self.descriptor(array)}[{path.index}]"
        raise AssertionError(f"{path} is no kind of access path")

    def descriptor(self, array: paths.AccessPath) -> str:
        return f"{self._variables[array]}_descriptor"

    def _constant(self, value: object, weakly: bool = False) -> str:
        """With `weakly`, an object made at run time is held by weak reference, as it may own large arrays."""
        if weakly and _is_transient(value):
            if id(value) not in self._weakly_held:
                name = self._weakly_held[id(value)] = f"w{len(self._weakly_held)}"
                self._return_if(f"({name} := {self._constant(weakref.ref(value))}()) is None")
            return self._weakly_held[id(value)]
        return constant_in(self.scope, value)

    def _return_if(self, *conditions: str) -> None:
        if conditions:
            self._lines.append(f"if {' or '.join(conditions)}: return None")

    def _check(self, guard: Guard) -> None:
        if guard.predicate is Predicate.ASSUMED:
            return
        operand = self._constant(guard.operand, weakly=guard.predicate in (Predicate.IS, Predicate.TYPE_IS))
        fails_if = _FAILS_IF[guard.predicate]
        if guard.predicate is Predicate.INSTANCE_OF and guard.operand is StoredArray:
            fails_if = "type({0}) is not Array and " + fails_if  # which is quicker
        self._return_if(fails_if.format(self.expression(guard.path), operand))

    def _check_arrays(self, uses: list[ArrayUse], joins_shared: bool) -> dict[ArrayUse, str]:
        """Checks each array's type. Returns the expressions for them as `StoredArray`s."""
        arrays = {use: self.expression(use.path) for use in uses}
        if from_numpy := [use for use in uses if use.is_numpy]:
            beside = [f"{arrays[use]}._storage" for use in uses if joins_shared and not use.is_numpy]
            self._lines.append(f"staged = stage(({listed(arrays[use] for use in from_numpy)}), ({listed(beside)}))")
            arrays.update({use: f"staged[{k}]" for k, use in enumerate(from_numpy)})
        for use, array in arrays.items():
            self._return_if(f"{array}._array_type is not {self._constant(use.array_type)}")
            self._lines.append(f"{self.descriptor(use.path)} = {array}._descriptor")
        return arrays

    def _check_buffers(self, guards: GuardSet, arrays: dict[ArrayUse, str], device: Device | None) -> None:
        """Checks that the arrays alias each other as they did, and are on the device."""
        if device and all(use.is_numpy for use in guards.arrays):
            self._return_if("default_device() is not device")
        for k, uses in enumerate(guards.buffers.values()):
            self._lines.append(f"s{k} = {arrays[uses[0]]}._storage")
            self._return_if(
                *[f"{arrays[use]}._storage is not s{k}" for use in uses[1:]],
                *[f"s{k} is s{earlier}" for earlier in range(k)],
                *[f"s{k}.device is not device"] if device and not all(use.is_numpy for use in uses) else [],
            )


def _is_transient(value: object) -> bool:
    """Whether it is a class, function or module that no import keeps alive, or an instance of such a class."""
    if isinstance(value, type | FunctionType | ModuleType):
        return not is_importable(value)
    return bool(type(value).__weakrefoffset__) and not is_importable(type(value))
