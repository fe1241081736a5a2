"""What the annotations of a host function's parameters ask for."""

from __future__ import annotations

import contextlib
import re
import sys
import typing
from types import FrameType, FunctionType
from typing import Annotated, Any, NamedTuple

from shoal.dsl.arguments import StoredArray
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.trace import Static, Trace
from shoal.dsl.types import COMPILE_TIME, ValueType, find_type

_SCOPE = "_shoal_annotation_scope"


class Wanted(NamedTuple):
    kind: str  # "array", "value", "constant", or "any"
    type: ValueType | None = None
    variable: object = None  # the `T` of `Array[T]`, or `T` alone


ANYTHING = Wanted("any")


def keep_annotation_scope(function: FunctionType) -> None:
    """Notes the enclosing function's variables that postponed annotations name, while it is still running."""
    if "<locals>" not in function.__qualname__:
        return
    texts = [text for text in _declared(function).values() if isinstance(text, str)]
    frame: FrameType | None = sys._getframe(1)
    while texts and frame:
        if any(constant is function.__code__ for constant in frame.f_code.co_consts):
            names, scope = re.findall(r"\w+", " ".join(texts)), frame.f_locals
            setattr(function, _SCOPE, {name: scope[name] for name in names if name in scope})
            return
        frame = frame.f_back


def _declared(function: FunctionType) -> dict[str, Any]:
    try:
        return function.__annotations__
    except NameError as error:
        raise CompileError(f"the annotations of {function.__name__} can't be read: {error}") from None


def read_annotations(trace: Trace, function: Static, strict: bool) -> dict[str, Wanted]:
    """Unless `strict`, an annotation that can't be evaluated asks for nothing."""
    host = function.peek
    if (function.slot, _SCOPE) in trace.known:
        return dict(trace.known[function.slot, _SCOPE])
    declared, kept = _declared(host), getattr(host, _SCOPE, None)
    if declared and function.slot and "<locals>" in host.__qualname__:
        # Functions from one factory share their code, but not their annotations.
        trace.require(f"{function.slot}.__annotations__ == {trace.constant(dict(declared))}")
        if kept:
            trace.require(f"{function.slot}.{_SCOPE} == {trace.constant(kept)}")
    scope = {variable.__name__: variable for variable in getattr(host, "__type_params__", ())} | (kept or {})
    for name, cell in zip(host.__code__.co_freevars, host.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            scope.setdefault(name, cell.cell_contents)
    wanted = {}
    for name, annotation in declared.items():
        try:
            for _ in range(2):  # quoted, and postponed as well
                if isinstance(annotation, str):
                    annotation = eval(annotation, host.__globals__, scope)
        except Exception as error:
            if strict and name != "return":
                raise CompileError(f"the annotation of {name} can't be evaluated: {error}") from None
        else:
            wanted[name] = _meaning(name, annotation)
    if function.slot:
        trace.known[function.slot, _SCOPE] = wanted
    return dict(wanted)


def _meaning(name: str, annotation: Any) -> Wanted:
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return Wanted("constant", find_type(args[0])) if COMPILE_TIME in args[1:] else _meaning(name, args[0])
    if isinstance(annotation, typing.TypeVar):
        return Wanted("any", None, annotation)
    base = origin or annotation
    if isinstance(base, type) and issubclass(base, StoredArray):
        if not args or args[0] is Any or isinstance(args[0], typing.TypeVar):
            return Wanted("array", None, args[0] if args else None)
        if len(args) > 1 or not (element := find_type(args[0])):
            raise CompileError(f"{name} is annotated {annotation}", hint="give one element type, as in Array[f32]")
        return Wanted("array", element)
    return Wanted("value", of) if (of := find_type(annotation)) else ANYTHING
