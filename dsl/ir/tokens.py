"""The values and source positions of the tokens of IR text: strings, numbers and labels."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING

import numpy as np

from shoal.dsl.diagnostics import CompileError, Span
from shoal.dsl.ir.nodes import Const
from shoal.dsl.scalars import F32, I32, Scalar, scalar_named

if TYPE_CHECKING:
    from lark import Token

_ESCAPE = re.compile(r"\\u\{([0-9a-f]+)\}|\\(.)")
_INTEGER = re.compile(r"-?[0-9]{1,20}")


class Tokens:
    def __init__(self, text: str, filename: str) -> None:
        self._lines = text.split("\n")
        self._filename = filename

    def line_span(self, lineno: int, column: int = 0, length: int = 1) -> Span:
        """All of a line, or a stretch of it from a column that counts characters from 1."""
        lineno = min(max(lineno, 1), len(self._lines))
        line = self._lines[lineno - 1].encode(errors="replace").decode()  # a lone surrogate couldn't be shown
        start, end = (column - 1, column - 1 + length) if column > 0 else (len(line) - len(line.lstrip()), len(line))
        return Span(self._filename, lineno, len(line[:start].encode()), len(line[:end].encode()), line)

    def error(self, token: Token, problem: str) -> CompileError:
        return CompileError(f"bad IR text: {problem}", self.line_span(token.line or 1, token.column or 0, len(token)))

    def string(self, token: Token) -> str:
        """What lies between a token's quotes."""

        def unescape(escape: re.Match[str]) -> str:
            if escape[1] and int(escape[1], 16) > sys.maxunicode:
                raise self.error(token, f"{escape[0]} isn't a character")
            return escape[2] or chr(int(escape[1], 16))

        return _ESCAPE.sub(unescape, token[token.index('"') + 1 : token.rindex('"')])

    def hint(self, label: Token) -> str:
        """The name in a label such as `%x.2`, `$"a b"` or `%7`."""
        if label[1] == '"':
            return self.string(label)
        return "" if label[1].isdigit() else label[1:].partition(".")[0]

    def integer(self, token: Token | None, default: int = 0) -> int:
        if token is None:
            return default
        if not _INTEGER.fullmatch(token):
            raise self.error(token, "this should be a decimal integer of at most 20 digits")
        return int(token)

    def scalar(self, token: Token) -> Scalar:
        try:
            return scalar_named(token)
        except KeyError:
            raise self.error(token, f"'{token}' isn't a type") from None

    def constant(self, number: Token, type_name: Token | None) -> Const:
        is_bits = number.startswith("0x")
        is_whole = is_bits or number.lstrip("-").isdigit()
        scalar = self.scalar(type_name) if type_name else I32 if is_whole else F32
        if is_bits:
            if (bits := int(number, 16)) < 1 << scalar.bits and (scalar.is_int or scalar.is_float):
                return Const(scalar, np.array(bits, f"u{scalar.size}").view(scalar.dtype)[()])
        elif scalar.is_float:
            constant = Const(scalar, float(number))
            if number.endswith("inf") or np.isfinite(constant.value):
                return constant
        elif scalar.lowest <= (value := self.integer(number)) <= scalar.highest:
            return Const(scalar, value)
        raise self.error(number, f"this number doesn't fit {scalar}")
