"""Binding a launch's arguments to the kernel's parameters."""

import functools
import inspect
from types import CodeType, FunctionType

from shoal.dsl.front.annotations import read_annotations
from shoal.dsl.front.guards import GuardSet, Static
from shoal.runtime.jit.guard_codegen import define, listed


def plain_arity(code: CodeType) -> int:
    """How many positional arguments need no binding, or -1 if any number does."""
    return -1 if code.co_kwonlyargcount or code.co_flags & inspect.CO_VARARGS else code.co_argcount


def parameter_names(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)]


def const_parameters(function: FunctionType) -> set[str]:
    """The names of those that are annotated `Const`."""
    annotations = read_annotations(GuardSet(None, None), Static(function), strict=False)
    return {name for name, annotation in annotations.items() if annotation.kind == "constant"}


def binder(function: FunctionType) -> FunctionType:
    """A function with the same parameters and defaults that returns their values, so Python does the binding."""
    code = function.__code__
    binding = _binding_code(parameter_names(code), code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount)
    made = FunctionType(binding, {}, function.__name__, function.__defaults__)
    made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__name__
    return made


@functools.lru_cache(1024)
def _binding_code(names: tuple[str, ...], unnamed: int, positional: int, named: int) -> CodeType:
    parameters = [*names[:unnamed], *["/"] * bool(unnamed), *names[unnamed:positional]]
    if rest := names[positional + named :]:
        parameters.append(f"*{rest[0]}")
    elif named:
        parameters.append("*")
    parameters += names[positional : positional + named]
    return define(f"bind({', '.join(parameters)})", [f"return ({listed(names)})"], {}).__code__
