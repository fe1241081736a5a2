"""What the annotations of a host function's parameters ask for."""

from __future__ import annotations
import __future__

import contextlib
import importlib
import re
import sys
import typing
from collections.abc import Mapping
from types import FrameType, FunctionType, ModuleType
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from shoal.dsl.arguments import StoredArray
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.access_paths import Derived, Fixed
from shoal.dsl.front.defaults import NARROW, DefaultTypes
from shoal.dsl.front.guards import GuardSet, Predicate, Static
from shoal.dsl.scalars import Scalar
from shoal.dsl.trust import is_trusted
from shoal.dsl.types import COMPILE_TIME, ValueType, find_type

_SCOPE = "_shoal_annotation_scope"


class Annotation(NamedTuple):
    """What an annotation asks of its parameter: `Array[f32]`, a value type, `Const[int]`, or nothing."""

    kind: Literal["array", "value", "constant", "any"]
    type: ValueType | None = None
    variable: object = None  # the `T` of `Array[T]`, or `T` alone


ANYTHING = Annotation("any")


def keep_annotation_scope(function: FunctionType) -> None:
    """Saves the enclosing function's variables that postponed annotations may name, while it is still running.

    Annotations inside the body aren't visible from here, so every variable that holds a type is saved. From Python 3.14
    the closure doesn't hold those either.
    """
    if "<locals>" not in function.__qualname__:
        return
    names, code = _names_in_texts(function), function.__code__
    is_postponed = sys.version_info >= (3, 14) or code.co_flags & __future__.annotations.compiler_flag
    keeps_types = is_postponed and not is_trusted(function)
    frame: FrameType | None = sys._getframe(1)
    while (names or keeps_types) and frame:
        if any(constant is code for constant in frame.f_code.co_consts):
            scope = frame.f_locals
            kept = types_among(scope) if keeps_types else {}
            setattr(function, _SCOPE, kept | {name: scope[name] for name in names if name in scope})
            return
        frame = frame.f_back


def _names_in_texts(function: FunctionType) -> list[str]:
    """The words of those annotations that are quoted or postponed."""
    texts = [text for text in declared_annotations(function).values() if isinstance(text, str)]
    return [*dict.fromkeys(re.findall(r"\w+", " ".join(texts)))]


def types_among(variables: Mapping[str, Any]) -> dict[str, Any]:
    """The variables that an annotation could start with: types, type variables and modules."""
    return {
        name: value
        for name, value in variables.items()
        if isinstance(value, typing.TypeVar | ModuleType) or (isinstance(value, type | np.dtype) and find_type(value))
    }


def annotation_scope(function: FunctionType) -> dict[str, Any]:
    """The variables that only the function's annotations can see: the saved ones, and its type parameters."""
    own = {variable.__name__: variable for variable in getattr(function, "__type_params__", ())}
    return {**getattr(function, _SCOPE, {}), **own}


def declared_annotations(function: FunctionType) -> dict[str, Any]:
    """The function's annotations. Python 3.14 evaluates them on access; if that fails, they are given as text."""
    try:
        return function.__annotations__
    except NameError:
        library: Any = importlib.import_module("annotationlib")
        texts: dict[str, Any] = library.get_annotations(function, format=library.Format.STRING)
        return texts


def read_annotations(
    guards: GuardSet, function: Static, strict: bool, defaults: DefaultTypes = NARROW
) -> dict[str, Annotation]:
    """Evaluates the annotations, by parameter name. Unless `strict`, one that can't be evaluated is ignored."""
    host = function.unguarded
    if (function.path, _SCOPE) in guards.known:
        return dict(guards.known[function.path, _SCOPE])
    declared, kept = declared_annotations(host), getattr(host, _SCOPE, None)
    if declared and function.path and ("<locals>" in host.__qualname__ or not is_trusted(host)):
        # Functions from one factory or one loop share their code, but not their annotations.
        guards.require(Derived(declared_annotations, (function.path,)), Predicate.EQUALS, dict(declared))
        if kept:
            guards.require(function.path.attribute(_SCOPE), Predicate.EQUALS, kept)
    wanted = _evaluated(host, strict, *defaults)
    if not is_trusted(host):
        globals_path = function.reference.attribute("__globals__")
        for name in _names_in_texts(host):
            if name in host.__globals__ and name not in (kept or ()):
                guards.require(globals_path.item(name), Predicate.IS, host.__globals__[name])
        guards.assume(Derived(_evaluated, (function.reference, Fixed(strict), *map(Fixed, defaults))), wanted)
    if function.path:
        guards.known[function.path, _SCOPE] = wanted
    return dict(wanted)


def _evaluated(host: FunctionType, strict: bool, real: Scalar, integer: Scalar) -> dict[str, Annotation]:
    scope = annotation_scope(host)
    for name, cell in zip(host.__code__.co_freevars, host.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            scope.setdefault(name, cell.cell_contents)
    wanted = {}
    for name, annotation in declared_annotations(host).items():
        try:
            for _ in range(2):  # quoted, and postponed as well
                if isinstance(annotation, str):
                    annotation = eval(annotation, host.__globals__, scope)
        except Exception as error:
            if strict and name != "return":
                raise CompileError(f"the annotation of {name} can't be evaluated: {error}") from None
        else:
            wanted[name] = _interpret(name, annotation, DefaultTypes(real, integer))
    return wanted


def _interpret(name: str, annotation: Any, defaults: DefaultTypes) -> Annotation:
    if type(annotation).__name__ == "TypeAliasType":  # from a `type` statement
        return _interpret(name, annotation.__value__, defaults)
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        if COMPILE_TIME in args[1:]:
            return Annotation("constant", find_type(args[0]))
        return _interpret(name, args[0], defaults)
    if isinstance(annotation, typing.TypeVar):
        return Annotation("any", None, annotation)
    base = origin or annotation
    if isinstance(base, type) and issubclass(base, StoredArray):
        if not args or args[0] is Any or isinstance(args[0], typing.TypeVar):
            return Annotation("array", None, args[0] if args else None)
        if len(args) > 1 or not (element := defaults.find_type(args[0])):
            raise CompileError(f"{name} is annotated {annotation}", hint="give one element type, as in Array[f32]")
        return Annotation("array", element)
    return Annotation("value", of) if (of := defaults.find_type(annotation)) else ANYTHING
