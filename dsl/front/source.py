"""Finding a function's source and syntax tree, and checking that they match the code that Python loaded."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import hashlib
import linecache
import os
import sys
import warnings
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, TypeAlias, TypeVar

from shoal.dsl.diagnostics import CompileError, Span
from shoal.dsl.front.annotations import keep_annotation_scope
from shoal.dsl.trust import is_trusted

FunctionNode: TypeAlias = ast.FunctionDef | ast.Lambda
_Entry = TypeVar("_Entry")


@dataclass(frozen=True, eq=False)
class SourceFile:
    name: str
    lines: list[str]
    trusted: bool

    def span(self, node: Any, function: str, caller: Span | None) -> Span:
        line = self.lines[node.lineno - 1] if node.lineno <= len(self.lines) else ""
        end = node.end_col_offset if node.end_lineno == node.lineno else len(line.encode())
        return Span(self.name, node.lineno, node.col_offset, end, line, function, self.trusted, caller)


def defining_module(definition: object) -> str | None:
    """The module whose source has a function or class. The `__module__` of a public one is its public path instead."""
    return getattr(definition, "__dict__", {}).get("_shoal_module") or getattr(definition, "__module__", None)


# Keyed by id, since equal code objects can come from different files.
_texts: dict[int, list[str]] = {}
_definitions: dict[int, tuple[SourceFile, FunctionNode]] = {}


def _remember(table: dict[int, _Entry], code: CodeType, value: _Entry) -> None:
    table[id(code)] = value
    weakref.finalize(code, table.pop, id(code), None).atexit = False


def keep_source(function: FunctionType) -> None:
    """Saves the function's source text now, before its file can be edited or its doctest ends."""
    code = function.__code__
    keep_annotation_scope(function)
    if id(code) not in _texts and not is_trusted(function):
        linecache.checkcache(code.co_filename)
        if lines := _read(function.__code__, function.__globals__):
            _remember(_texts, code, lines)


def register_source(filename: str, text: str) -> None:
    """Puts text in `linecache`, so that functions compiled from it under this file name have a source."""
    linecache.cache[filename] = (len(text), None, [line + "\n" for line in _split(text)], filename)


def find_definition(function: FunctionType) -> tuple[SourceFile, FunctionNode]:
    code = function.__code__
    if id(code) not in _definitions:
        _remember(_definitions, code, _locate(function))
    return _definitions[id(code)]


def enclosing_functions(file: SourceFile, node: FunctionNode) -> list[ast.FunctionDef]:
    functions = [each for each in ast.walk(_tree("\n".join(file.lines))) if isinstance(each, ast.FunctionDef)]
    return [outer for outer in functions if outer.lineno < node.lineno <= (outer.end_lineno or 0)]


def source_digest(code: CodeType) -> bytes:
    """A digest of the whole text that the code was compiled from, or would be."""
    if id(code) in _definitions:
        return _digest("\n".join(_definitions[id(code)][0].lines))
    return _digest("\n".join(_split("".join(_texts.get(id(code)) or _read(code)))))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def _split(text: str) -> list[str]:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _read(code: CodeType, scope: dict[str, Any] | None = None) -> list[str]:
    if code.co_filename == "<string>":
        # Every `exec` shares this name with `python -c`, so the caller checks that the text gives this code.
        command = sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-c"] and len(sys.argv) < len(sys.orig_argv) else ""
        return [command] if command else []
    lines = linecache.getlines(code.co_filename, scope)
    if not lines and hasattr(linecache, "_getlines_from_code"):  # the prompt of Python 3.13 and later
        lines = linecache._getlines_from_code(code)
    return lines


def _locate(function: FunctionType) -> tuple[SourceFile, FunctionNode]:
    code, trusted = function.__code__, is_trusted(function)
    is_file = os.path.isfile(code.co_filename)
    # A file may have been replaced since Python read it, whatever its time stamp says. A notebook's cell can't be.
    may_be_stale = not trusted and (is_file or code.co_filename.startswith(("<string>", "<doctest")))
    found_text = False
    for lines in _candidate_texts(function):
        found_text = True
        text = "".join(lines)
        with contextlib.suppress(SyntaxError, ValueError):
            node = _match(code, _functions_at(_tree(text), code.co_firstlineno))
            if node and not (may_be_stale and not _compiles_to(text, code)):
                return SourceFile(code.co_filename, _split(text), trusted), node
    name, span = function.__name__, Span(code.co_filename, code.co_firstlineno)
    if found_text and is_file:
        raise CompileError(f"the source of {name} has changed since Python loaded it", span, "reload its module")
    if code.co_filename == "<dynamic-code>":  # as cloudpickle names what it sends
        raise CompileError(f"{name} was pickled without its source", span, "send it with shoal.dask.by_source")
    was_file = code.co_filename == function.__globals__.get("__file__") and not code.co_filename.startswith("<")
    if was_file and not is_file:
        raise CompileError(
            f"{name} can't be compiled, because its file has been deleted or moved since Python loaded it",
            span,
            "put the file back, or import the module again from where it is now",
        )
    raise CompileError(
        f"Python kept no source for {name}, as happens with exec, piped input and prompts before 3.13",
        span,
        "put it in a file, or pass its text to shoal.from_source(text)",
    )


def _candidate_texts(function: FunctionType) -> Iterator[list[str]]:
    if lines := _texts.get(id(function.__code__)) or _read(function.__code__, function.__globals__):
        yield lines
    linecache.checkcache(function.__code__.co_filename)
    if lines := _read(function.__code__, function.__globals__):
        yield lines


def _compile(text: str, flags: int) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return compile("\n".join(_split(text)), "<source>", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)


@functools.lru_cache(64)
def _tree(text: str) -> Any:
    return _compile(text, ast.PyCF_ONLY_AST)


def _first_line(node: ast.stmt | ast.Lambda) -> int:
    return int((getattr(node, "decorator_list", None) or [node])[0].lineno)


def _functions_at(tree: ast.AST, line: int) -> list[FunctionNode]:
    found: list[FunctionNode] = []
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt) and not _first_line(node) <= line <= (node.end_lineno or line):
            continue
        if isinstance(node, ast.FunctionDef | ast.Lambda) and _first_line(node) == line:
            found.append(node)
        pending += ast.iter_child_nodes(node)
    return found


def _match(code: CodeType, nodes: list[FunctionNode]) -> FunctionNode | None:
    nodes = [node for node in nodes if getattr(node, "name", "<lambda>") == code.co_name]
    if len(nodes) < 2:
        return nodes[0] if nodes else None
    # Several lambdas on a line: take the smallest whose body holds all of the code's instructions.
    positions = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    if not positions:  # from Python 3.12, a body that is one constant has none
        return next((node for node in nodes if _is_same_constant(node, code)), None)

    def extent(node: Any) -> tuple[tuple[int, int], tuple[int, int]]:
        return (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)

    def covered(node: Any) -> int:
        start, end = extent(node)
        return sum(start <= first and last <= end for first, last in positions)

    return max(nodes, key=lambda node: (covered(node), extent(node)[0]))


def _is_same_constant(node: FunctionNode, code: CodeType) -> bool:
    """Whether a lambda compiles to this code, which reads no variable of another scope."""
    if not isinstance(node, ast.Lambda):
        return False
    compiled = code_objects(compile(ast.Expression(node), "<source>", "eval"))
    return any(_bytecode(each) == _bytecode(code) for each in compiled if each.co_name == "<lambda>")


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def _bytecode(code: CodeType) -> list[tuple[object, ...]]:
    return [
        (
            inner.co_code,
            inner.co_names,
            inner.co_varnames,
            inner.co_freevars,
            repr([value for value in inner.co_consts if not isinstance(value, CodeType)]),
        )
        for inner in code_objects(code)
    ]


@functools.lru_cache(8)
def _compiled(text: str, flags: int) -> list[CodeType]:
    return list(code_objects(_compile(text, flags)))


def _compiles_to(text: str, code: CodeType) -> bool:
    """Whether compiling the text gives this code object, so that it is not stale."""
    if any(name.startswith("@py") for inner in code_objects(code) for name in inner.co_names):
        return True  # pytest rewrote its assertions
    found = _compiled(text, code.co_flags & __future__.annotations.compiler_flag)
    return any(each.co_firstlineno == code.co_firstlineno and _bytecode(each) == _bytecode(code) for each in found)
