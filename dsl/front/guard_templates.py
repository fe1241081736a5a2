"""Guard templates: a `GuardSet` as plain data, from which another process makes its own.

A template has the questions that a compilation asked, which are the access paths and predicates, but not the answers.
`TemplateReader` follows the paths through the new process's objects, and guards on what it finds there. If the
fingerprint of that is one that `TemplateWriter` gave, the front end would do again just what it did then.
"""

import copy
import dataclasses
import functools
import importlib
import weakref
from collections.abc import Iterator, Sequence
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.front import access_paths as paths
from shoal.dsl.front.access_paths import AccessPath
from shoal.dsl.front.fingerprints import Fingerprint, NoStableNameError, code_digest, is_namespace
from shoal.dsl.front.guards import Guard, GuardSet, Predicate, Stage, is_users_object
from shoal.dsl.front.source import code_objects, defining_module
from shoal.dsl.scalars import Scalar, scalar_named
from shoal.dsl.types import Aggregate, shaped_type, tuple_type

Data: TypeAlias = Any  # what JSON can hold

# The packages whose objects are stored by name. The cache's key has the version of each.
_NAMED_PACKAGES = ("shoal", "numpy", "builtins", "math", "operator", "_operator")
_GIVEN_OPERAND = (Predicate.IS_NOT, Predicate.LACKS_KEY, Predicate.INSTANCE_OF)  # the rest take theirs from the object


class MismatchError(Exception):
    """The template asks about objects of other kinds than are there."""


class TemplateWriter:
    """Raises `NoStableNameError` for guards that can't be stored."""

    def __init__(self, guards: GuardSet, options: object) -> None:
        """`options` are all else that the compilation was given."""
        self._fingerprint = Fingerprint()
        self._fingerprint.add(options)
        self._reads: dict[AccessPath, int] = {}
        self._arrays = iter(guards.arrays)
        self.template: Data = [self._step(step) for step in guards.steps]
        self.fingerprint = _finished(self._fingerprint, guards)

    def _step(self, step: AccessPath | Guard) -> Data:
        if not isinstance(step, Guard):
            read = ["READ", self.path(step), None]
            self._reads[step] = len(self._reads)
            return read
        path, predicate, operand = step
        question = [predicate.name, self.path(path)]
        if predicate not in _GIVEN_OPERAND:
            self._fingerprint.add(operand)
            return [*question, _kind(predicate, operand)]
        question.append(self.value(operand))
        if predicate is Predicate.INSTANCE_OF:
            self._fingerprint.add(next(self._arrays).array_type)
        return question

    def path(self, path: AccessPath) -> Data:
        if path in self._reads:
            return self._reads[path]
        match path:
            case paths.Root(name):
                return ["root", name]
            case paths.Fixed(value):
                return ["fixed", self.value(value)]
            case paths.FixedClass(reference):
                return ["class", self.value(reference())]
            case paths.Attribute(owner, name):
                return ["attribute", self.path(owner), name]
            case paths.Item(owner, key):
                return ["item", self.path(owner), self.value(key)]
            case paths.Derived(function, args):
                return ["derived", self.value(function), *map(self.path, args)]
            case paths.Component(owner, index):
                return ["component", self.path(owner), index]
            case paths.DescriptorField(array, ndim, field, axis):
                return ["descriptor", self.path(array), ndim, field, axis]
        raise NoStableNameError

    def value(self, value: Any) -> Data:
        """An object that a guard has met is its number. Any other has to be a constant, or Shoal's or NumPy's own."""
        kind = type(value)
        if value is None or kind in (bool, str):
            return value
        if (number := self._fingerprint.number(value)) is not None:
            return number
        if kind in (int, float):
            return ["int", hex(value)] if kind is int else ["float", np.float64(value).tobytes().hex()]
        if kind in (tuple, slice):
            parts = value if kind is tuple else (value.start, value.stop, value.step)
            return [kind.__name__, *map(self.value, parts)]
        if kind is frozenset:
            return ["frozenset", *map(self.value, sorted(value, key=repr))]
        if kind is MethodType:
            return ["method", self.value(value.__func__), self.value(value.__self__)]
        if dataclasses.is_dataclass(kind) and value.__dataclass_params__.frozen and not is_users_object(value):
            fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
            return ["record", *map(self.value, [kind, *fields])]
        if kind is Scalar:
            return ["scalar", value.name]
        if kind is Aggregate and value.kind == "struct":
            return ["struct", self.value(value.host)]
        if kind is Aggregate:
            return ["aggregate", self.value(value.shape), *map(self.value, value.items)]
        if is_namespace(value) and vars(_module(value.get("__name__"))) is value:
            return ["namespace", value["__name__"]]
        if kind is FunctionType and "<" in value.__qualname__ and not (value.__defaults__ or value.__kwdefaults__):
            module = _module(value.__globals__.get("__name__")).__name__
            cells = [self.value(cell.cell_contents) for cell in value.__closure__ or ()]
            return ["closure", module, value.__code__.co_qualname, code_digest(value.__code__).hex(), *cells]
        return ["named", *_name_of(value)]


class TemplateReader:
    """Makes the `guards` that a template gives for a launch. Following its paths can raise anything."""

    def __init__(self, template: Data, function: object, args: Sequence[object], options: object, stage: Stage) -> None:
        self.guards = GuardSet(None, stage)
        self._fingerprint = Fingerprint()
        self._fingerprint.add(options)
        self._reads: list[AccessPath] = []
        self._found: dict[AccessPath, object] = {paths.FUNCTION: function, paths.ARGUMENTS: args}
        for name, stored, detail in template:
            path = self.path(stored)
            found = self._follow(path)
            if name == "READ":
                self._reads.append(self.guards.read(path))
                self._found[path] = found
            else:
                self._guard(path, Predicate[name], detail, found)
        self.fingerprint = _finished(self._fingerprint, self.guards)

    def _guard(self, path: AccessPath, predicate: Predicate, detail: Data, found: Any) -> None:
        """A mismatch stops the reading at once, as later steps may compute with the object."""
        if predicate not in _GIVEN_OPERAND:
            operand = _operand_for(predicate, found)
            _expect(_kind(predicate, operand) == detail)
            self._fingerprint.add(operand)
            self.guards.require(path, predicate, operand)
            return
        given = self.value(detail)
        if predicate is Predicate.INSTANCE_OF:
            _expect(isinstance(found, given))
            use, _ = self.guards.array(path, "", found)
            self._fingerprint.add(use.array_type)
        else:
            _expect(found is not given if predicate is Predicate.IS_NOT else given not in found)
            self.guards.require(path, predicate, given)

    def _follow(self, path: AccessPath) -> Any:
        if path in self._found:
            return self._found[path]
        match path:
            case paths.Fixed(value):
                return value
            case paths.FixedClass(reference):
                return reference()
            case paths.Attribute(owner, name):
                return getattr(self._follow(owner), name)
            case paths.Item(owner, key) | paths.Component(owner, key):
                return self._follow(owner)[key]
            case paths.Derived(function, args):
                return function(*map(self._follow, args))
        raise MismatchError

    def path(self, data: Data) -> AccessPath:
        match data:
            case int(number):
                return self._reads[number]
            case ["root", name]:
                return paths.FUNCTION if name == paths.FUNCTION.name else paths.ARGUMENTS
            case ["fixed", value]:
                return paths.Fixed(self.value(value))
            case ["class", value]:
                return paths.FixedClass(weakref.ref(self.value(value)))
            case ["attribute", owner, name]:
                return self.path(owner).attribute(name)
            case ["item", owner, key]:
                return self.path(owner).item(self.value(key))
            case ["derived", function, *args]:
                return paths.Derived(self.value(function), tuple(map(self.path, args)))
            case ["component", owner, int(index)]:
                return paths.Component(self.path(owner), index)
            case ["descriptor", array, ndim, field, axis]:
                return paths.DescriptorField(self.path(array), ndim, field, axis)
        raise MismatchError

    def value(self, data: Data) -> Any:
        match data:
            case None | bool() | str():
                return data
            case int(number):
                return self._fingerprint.numbered[number]
            case ["int", digits]:
                return int(digits, 16)
            case ["float", digits]:
                return np.frombuffer(bytes.fromhex(digits), np.float64).item()
            case ["tuple", *parts]:
                return tuple(map(self.value, parts))
            case ["slice", *parts]:
                return slice(*map(self.value, parts))
            case ["frozenset", *parts]:
                return frozenset(map(self.value, parts))
            case ["method", function, owner]:
                return MethodType(self.value(function), self.value(owner))
            case ["record", cls, *fields]:
                return self.value(cls)(*map(self.value, fields))
            case ["scalar", name]:
                return scalar_named(name)
            case ["struct", host]:
                return self.value(host)._shoal_type
            case ["aggregate", stored_shape, *stored_items]:
                shape, items = self.value(stored_shape), list(map(self.value, stored_items))
                return shaped_type(shape, items[0]) if shape else tuple_type(*items)
            case ["namespace", module]:
                return vars(_module(module))
            case ["closure", module, name, digest, *cells]:
                closure = tuple(CellType(self.value(cell)) for cell in cells)
                return FunctionType(_nested_code(module, name, digest), vars(_module(module)), closure=closure)
            case ["named", module, name]:
                return _named(module, name)
        raise MismatchError


def _finished(digest: Fingerprint, guards: GuardSet) -> str:
    """Adds which arrays share a buffer."""
    digest.add([[guards.arrays.index(use) for use in uses] for uses in guards.buffers.values()])
    return digest.hexdigest()


def _operand_for(predicate: Predicate, found: Any) -> object:
    """The operand with which a guard holds for this object, and goes on holding only while it is unchanged."""
    if predicate is Predicate.TYPE_IS:
        return type(found)
    if predicate is Predicate.HAS_LENGTH:
        return len(found)
    return copy.copy(found) if predicate is not Predicate.IS and type(found) in (list, dict) else found


def _kind(predicate: Predicate, operand: Any) -> Data:
    """The little of an operand that a template keeps."""
    if predicate is Predicate.HAS_LENGTH:
        return operand
    return (operand if predicate is Predicate.TYPE_IS else type(operand)).__qualname__


def _expect(condition: bool) -> None:
    if not condition:
        raise MismatchError


def _module(name: object) -> ModuleType:
    if not isinstance(name, str) or name.partition(".")[0] not in _NAMED_PACKAGES:
        raise NoStableNameError(name)
    return importlib.import_module(name)


def _named(module: str, name: str) -> object:
    return functools.reduce(getattr, name.split("."), _module(module))


def _name_of(value: object) -> tuple[str, str]:
    owner = getattr(value, "__objclass__", value)  # of a method that is written in C
    module = defining_module(owner) or type(owner).__module__
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
    try:
        if _named(module, name) is value:
            return module, name
    except AttributeError:
        pass
    raise NoStableNameError(value)


@functools.cache
def _nested_code(module: str, name: str, digest: str) -> CodeType:
    """The code of a lambda or an inner function, which no attribute leads to."""
    return next(code for code in _codes_of(module) if code.co_qualname == name and code_digest(code).hex() == digest)


def _codes_of(module: str) -> Iterator[CodeType]:
    loader: Any = _module(module).__loader__
    return code_objects(loader.get_code(module))
