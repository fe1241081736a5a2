"""Pickling a function that another process can't import: as its source, with the values that it refers to.

Bytecode would not do, as a kernel is compiled from source.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import functools
import hashlib
import importlib
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, GenericAlias, ModuleType
from typing import Any

from shoal.dsl.front.source import find_definition, register_source
from shoal.dsl.types import Aggregate, find_type
from shoal.dsl.vectors import mat, vec
from shoal.runtime.pickling import VERSION, published, require_version, restore_global, restore_wrapped


class _Recipe:
    """Unpickles as the result of a call, and then has its state set."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.reduced: tuple[Any, ...] = (function, args)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced


def shippable(value: Any, seen: dict[int, _Recipe] | None = None) -> Any:
    """Something that pickles, and unpickles as an equivalent of the value."""
    seen = {} if seen is None else seen
    if name := _public_name(value):
        return _Recipe(restore_global, "shoal", name)
    if isinstance(value, FunctionType):
        return _function(value, seen)
    if isinstance(value, ModuleType):
        return _Recipe(importlib.import_module, value.__name__)
    if type(value) in (tuple, list):
        return type(value)(shippable(item, seen) for item in value)
    if type(value) is dict:
        return {key: shippable(item, seen) for key, item in value.items()}
    if isinstance(value, GenericAlias):
        return _Recipe(GenericAlias, value.__origin__, shippable(value.__args__, seen))
    if isinstance(value, type) and isinstance(named := find_type(value), Aggregate) and named.shape:
        return _Recipe(vec if named.kind == "vec" else mat, *named.shape, named.dtype.base)
    return value


def _public_name(value: Any) -> str | None:
    """Shoal's own objects go by the names that later releases keep, and not by the modules that now define them."""
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    if not isinstance(home, str) or not home.startswith("shoal."):
        return None
    return next((name for name, public in list(vars(sys.modules["shoal"]).items()) if public is value), None)


def _function(function: FunctionType, seen: dict[int, _Recipe]) -> Any:
    named = published(function)
    if named is function:
        return function
    if getattr(named, "_function", None) is function:
        return _Recipe(restore_wrapped, function.__module__, function.__qualname__)
    if id(function) not in seen:
        node = copy.copy(find_definition(function)[1])
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
        references = _references(function, node)
        place = function.__module__, function.__qualname__
        recipe = seen[id(function)] = _Recipe(restore_function, VERSION, ast.unparse(node), tuple(references), *place)
        state = references, function.__defaults__, function.__kwdefaults__, _annotations(function, references)
        recipe.reduced += (shippable(state, seen), None, None, restore_references)
    return seen[id(function)]


def _references(function: FunctionType, node: ast.AST) -> dict[str, Any]:
    """Globals and closure variables together. The syntax has names that the code lacks: those in annotations."""
    code = function.__code__
    names = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
    names -= {*code.co_varnames, *code.co_cellvars}
    found = {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}
    found.update(getattr(function, "_shoal_annotation_scope", {}))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            found.pop(name, None)
    return found


def _annotations(function: FunctionType, references: dict[str, Any]) -> dict[str, Any]:
    """With the postponed ones evaluated, as the scope in which they were written stays behind."""
    annotations = dict(function.__annotations__)
    for name, annotation in annotations.items():
        if isinstance(annotation, str):
            with contextlib.suppress(Exception):  # compiling it will say what is wrong, if it matters
                annotations[name] = eval(annotation, function.__globals__, references)
    return annotations


def restore_function(version: int, *fields: Any) -> FunctionType:
    require_version(version)
    text, names, module, qualified_name = fields
    code, scope = _compiled(text, names, module)
    function = FunctionType(code, scope, closure=tuple(CellType() for _ in code.co_freevars))
    # Shoal compares the annotations only of functions that a factory could have made, as it did this one.
    function.__qualname__ = qualified_name if "<locals>" in qualified_name else f"unpickled.<locals>.{qualified_name}"
    return function


def restore_references(function: FunctionType, state: tuple[Any, ...]) -> None:
    references, function.__defaults__, function.__kwdefaults__, function.__annotations__ = state
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        cell.cell_contents = references[name]


@functools.lru_cache(256)
def _compiled(text: str, names: tuple[str, ...], module: str) -> tuple[CodeType, dict[str, Any]]:
    """The code of a closure over the names, and its globals. A kernel that is sent many times thus compiles once."""
    factory = ast.parse(f"def factory({', '.join(names)}): pass")
    assert isinstance(factory.body[0], ast.FunctionDef)
    factory.body[0].body = ast.parse(text).body
    text = ast.unparse(factory)
    filename = f"<unpickled {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    register_source(filename, text)
    code = _last_code(_last_code(compile(text, filename, "exec", dont_inherit=True)))
    return code, {"__builtins__": builtins, "__name__": module}


def _last_code(code: CodeType) -> CodeType:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]
