"""The user's line, for a refusal that no kernel's source explains."""

import linecache
import sys

from shoal.dsl.diagnostics import Span

_NOT_THE_USERS = ("shoal", "numpy", "contextlib", "")  # generated launchers are in no package


def callers_line() -> Span:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
    code = frame.f_code
    line = linecache.getline(code.co_filename, frame.f_lineno, frame.f_globals).rstrip()
    indent = len(line) - len(line.lstrip())
    return Span(code.co_filename, frame.f_lineno, indent, len(line.encode()), line, code.co_name)
