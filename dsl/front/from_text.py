"""Kernels and helpers from text."""

from __future__ import annotations

import ast
import hashlib
from typing import Any

from shoal.dsl.diagnostics import CompileError, Span
from shoal.dsl.front.source import register_source


def from_source(text: str, globals: dict[str, Any] | None = None) -> Any:
    """Runs Python text, and returns the last function that it defines: a kernel, if it is decorated as one.

    The text runs with `globals` as its own, so later changes to that dict take effect.
    """
    if not isinstance(text, str):
        raise TypeError(f"from_source takes text, not {type(text).__name__}")
    text = text.removeprefix("\ufeff")
    filename = f"<shoal source {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}>"
    register_source(filename, text)
    try:
        tree = ast.parse(text, filename)
        code = compile(tree, filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        column = max(0, (error.offset or 1) - 1)
        span = Span(filename, error.lineno or 1, column, column + 1, (error.text or "").rstrip("\r\n"))
        raise CompileError(error.msg, span) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise CompileError(f"Python can't compile the text: {error}") from None
    names = [statement.name for statement in tree.body if isinstance(statement, ast.FunctionDef)]
    if not names:
        raise CompileError("the text defines no function", hint="write one with def, at the top level")
    scope = {} if globals is None else globals
    scope.setdefault("__name__", "__shoal_source__")
    exec(code, scope)
    return scope[names[-1]]
