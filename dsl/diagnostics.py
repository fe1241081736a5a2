"""Shoal's errors, and the source positions that they cite."""

from __future__ import annotations

import unicodedata
from pathlib import PurePath
from typing import Any, NamedTuple


class Span(NamedTuple):
    """A stretch of one source line, and the call through which it was reached."""

    filename: str
    lineno: int
    column: int = 0  # in UTF-8 bytes, as `ast` counts
    end_column: int = 0
    line: str = ""
    function: str = ""
    internal: bool = False  # in Shoal's own source
    caller: Span | None = None

    def chain(self) -> list[Span]:
        """This span and its callers, innermost first."""
        return [self, *(self.caller.chain() if self.caller else ())]

    def blamed(self) -> Span:
        """The innermost span in the user's code, if there is one."""
        return next((span for span in self.chain() if not span.internal), self)

    def without_folders(self) -> Span:
        """The same wherever the files are kept."""
        return self._replace(
            filename=PurePath(self.filename).name, caller=self.caller and self.caller.without_folders()
        )

    def show(self) -> str:
        """The position, the line and a caret under the stretch."""
        place = f'  File "{self.filename}", line {self.lineno}' + (f", in {self.function}" if self.function else "")
        if not self.line.strip():
            return place
        encoded = self.line.encode()
        before = encoded[: self.column].decode(errors="ignore").lstrip()
        marked = encoded[self.column : self.end_column].decode(errors="ignore").rstrip()
        line = self.line.strip().replace("\t", " ")
        return f"{place}\n    {line}\n    {' ' * _width(before)}{'^' * max(1, _width(marked))}"


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


NOWHERE = Span("<generated>", 0, internal=True)


class ShoalError(Exception):
    """The base of Shoal's own errors."""


class CompileError(ShoalError):
    """A kernel that can't be compiled. `filename` and `lineno` say where."""

    def __init__(self, message: str, span: Span | None = None, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self._span = span

    @property
    def filename(self) -> str | None:
        return self._span.blamed().filename if self._span else None

    @property
    def lineno(self) -> int | None:
        return self._span.blamed().lineno if self._span else None

    def __str__(self) -> str:
        lines = [self.message]
        if self._span:
            blamed, *callers = self._span.blamed().chain()
            lines.append(blamed.show())
            lines += [f"called from\n{caller.show()}" for caller in callers if not caller.internal]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self._span, self.hint)


class NegativePowerError(CompileError, ValueError):
    """An integer is raised to a negative power that is known at compile time."""


class UnsupportedError(ShoalError):
    """The device lacks a feature, or one of its limits is passed."""


class DeviceError(ShoalError):
    """A device is unavailable, or its driver failed."""


class BoundsError(ShoalError, IndexError):
    """A kernel indexed outside an array."""


class RaceError(ShoalError):
    """The simulator found a data race, or a read of uninitialised memory."""
