"""Pickling a function that another process can't import: as its source, with the values that it refers to.

Bytecode would not do, as a kernel is compiled from source.
"""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import hashlib
import importlib
from collections.abc import Callable
from types import CodeType, FunctionType, GenericAlias, ModuleType
from typing import Any

from shoal.dsl.front.source import find_definition, register_source
from shoal.dsl.types import Aggregate, find_type
from shoal.dsl.vectors import mat, vec
from shoal.runtime.pickling import VERSION, published, require_version, restore_wrapped


class _Recipe:
    """Unpickles as the result of a call, and then has its state set."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.reduced: tuple[Any, ...] = (function, args)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced


def shippable(value: Any, seen: dict[int, _Recipe] | None = None) -> Any:
    """Something that pickles, and unpickles as an equivalent of the value."""
    seen = {} if seen is None else seen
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
        recipe = seen[id(function)] = _Recipe(restore_function, VERSION, ast.unparse(node), function.__qualname__)
        state = _references(function, node), function.__defaults__, function.__kwdefaults__, function.__annotations__
        recipe.reduced += (shippable(state, seen), None, None, restore_references)
    return seen[id(function)]


def _references(function: FunctionType, node: ast.AST) -> dict[str, Any]:
    """Globals and closure variables together. The syntax has names that the code lacks: those in annotations."""
    code = function.__code__
    names = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)} - {
        *code.co_varnames,
        *code.co_cellvars,
    }
    found = {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            found.pop(name, None)
    return found | {"__name__": function.__globals__.get("__name__")}


def restore_function(version: int, *fields: Any) -> FunctionType:
    require_version(version)
    text, qualified_name = fields
    function = FunctionType(_code(text), {"__builtins__": __builtins__})
    function.__qualname__ = qualified_name
    return function


def restore_references(function: FunctionType, state: tuple[Any, ...]) -> None:
    references, function.__defaults__, function.__kwdefaults__, function.__annotations__ = state
    function.__globals__.update(references)


@functools.lru_cache(256)
def _code(text: str) -> CodeType:
    """One code object for each text, so that a kernel that is sent many times compiles once."""
    filename = f"<unpickled {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    register_source(filename, text)
    module = compile(text, filename, "exec", __future__.annotations.compiler_flag, dont_inherit=True)
    return [constant for constant in module.co_consts if isinstance(constant, CodeType)][-1]
