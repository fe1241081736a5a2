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
from types import CellType, CodeType, FunctionType
from typing import Any

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.annotations import annotation_scope, declared_annotations, types_among
from shoal.dsl.front.reachability import outer_variables
from shoal.dsl.front.source import find_definition, register_source
from shoal.runtime.serialization.formats import VERSION, require_version


def reduce_function(function: FunctionType) -> tuple[Any, ...] | None:
    """None for one that no kernel could call anyway: it has no source, or assigns to a global."""
    try:
        node: Any = copy.copy(find_definition(function)[1])
    except CompileError:
        return None
    if any(isinstance(inner, ast.Global) for inner in ast.walk(node)):
        return None
    if isinstance(node, ast.FunctionDef):
        vars(node).update(decorator_list=[], type_params=[])
    references = _references(function, node)
    fields = VERSION, ast.unparse(node), tuple(references), function.__module__, function.__qualname__
    state = references, function.__defaults__, function.__kwdefaults__, _annotations(function, references)
    return restore_function, fields, state, None, None, restore_references


def _references(function: FunctionType, node: ast.AST) -> dict[str, Any]:
    """Globals and closure variables together. The syntax has names that the code lacks: those in annotations."""
    code = function.__code__
    names = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
    names -= {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    variables = {variable.name: variable.value for variable in outer_variables(function, sorted(names))}
    scope = {name: value for name, value in annotation_scope(function).items() if name in names}
    return variables | scope


def _annotations(function: FunctionType, references: dict[str, Any]) -> dict[str, Any]:
    """With the postponed ones evaluated, as the scope in which they were written stays behind."""
    annotations = dict(declared_annotations(function))
    for name, annotation in annotations.items():
        if isinstance(annotation, str):
            with contextlib.suppress(Exception):  # compiling it will say what is wrong, if it matters
                annotations[name] = eval(annotation, function.__globals__, annotation_scope(function) | references)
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
    unseen = {name: value for name, value in references.items() if name not in function.__code__.co_freevars}
    vars(function)["_shoal_annotation_scope"] = types_among(unseen)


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
