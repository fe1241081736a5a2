"""IR as text. `docs/internals/ir.md` describes the format, and `parser.py` reads it back."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from shoal.dsl.diagnostics import NOWHERE, Span
from shoal.dsl.ir.nodes import (
    TRUE,
    Access,
    Atom,
    Break,
    Call,
    Const,
    For,
    Function,
    If,
    Kernel,
    Loop,
    Memory,
    Op,
    Report,
    Statement,
    Var,
)
from shoal.dsl.scalars import BOOL, F32, I32

VERSION = 1

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def print_kernel(kernel: Kernel) -> str:
    """The text of a kernel and of the functions that it calls. It need not be valid. Breakpoints are left out."""
    return _Printer().kernel(kernel)


def _quoted(text: str) -> str:
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() else f"\\u{{{ord(letter):x}}}" for letter in text)
    return f'"{text}"'


def _constant(constant: Const) -> str:
    scalar, value = constant.type, constant.value
    if scalar is BOOL:
        return "true" if value else "false"
    if not scalar.is_float:
        return str(value) if scalar is I32 else f"{value}:{scalar}"
    if math.isnan(value):
        return f"{int(value.view(f'u{scalar.size}')):#x}:{scalar}"
    digits = repr(float(str(value)))
    if Const(scalar, float(digits)) != constant:  # the shortest digits can round twice on their way back
        digits = repr(float(value))
    return digits if scalar is F32 else f"{digits}:{scalar}"


def _type_and_range(variable: Var) -> str:
    scalar = variable.type
    text = f"mut {scalar.name}" if variable.mutable else scalar.name
    if variable.low != scalar.lowest or variable.high != scalar.highest:
        text += f" in {variable.low:d}..{variable.high:d}"
    return f"{text} zeros {variable.zeros}" if variable.zeros else text


class _Labels:
    """Makes labels that are all different from hints that need not be."""

    def __init__(self, sigil: str) -> None:
        self._sigil = sigil
        self._uses: dict[str, int] = {}

    def new(self, hint: str) -> str:
        earlier = self._uses.get(hint, 0)
        self._uses[hint] = earlier + 1
        if not hint:
            return f"{self._sigil}{earlier}"
        label = self._sigil + (hint if _PLAIN_NAME.fullmatch(hint) else _quoted(hint))
        return f"{label}.{earlier}" if earlier else label


class _Routine:
    """The text of one kernel or function. A variable is declared where it is first mentioned."""

    def __init__(self, printer: _Printer) -> None:
        self.lines: list[str] = []
        self._printer = printer
        self._labels = _Labels("%")
        self._atoms: dict[Atom, str] = {}
        self._span = NOWHERE

    def atom(self, atom: Atom) -> str:
        if text := self._atoms.get(atom):
            return text
        if isinstance(atom, Const):
            text = self._atoms[atom] = _constant(atom)
            return text
        text = self._atoms[atom] = self._labels.new(atom.name)
        return f"{text}: {_type_and_range(atom)}"

    def atoms(self, atoms: Sequence[Atom]) -> str:
        return ", ".join(map(self.atom, atoms))

    def position(self, span: Span) -> str:
        if span is self._span or span == self._span:
            return ""
        self._span = span
        return f"  @{self._printer.position(span)}"

    def block(self, body: Sequence[Statement], indent: str) -> None:
        for statement in body:
            if isinstance(statement, If):
                self._open(f"if {self.atom(statement.condition)}", statement.span, statement.then, indent)
                if statement.otherwise:
                    self.lines[-1] += " else {"
                    self.block(statement.otherwise, indent + "  ")
                    self.lines.append(indent + "}")
            elif isinstance(statement, Loop):
                self._open("loop", statement.span, statement.body, indent)
            elif isinstance(statement, For):
                counter, start, stop = map(self.atom, (statement.counter, statement.start, statement.stop))
                self._open(f"for {counter} = {start} to {stop}", statement.span, statement.body, indent)
            elif text := self._simple(statement):
                self.lines.append(indent + text + self.position(statement.span))

    def _open(self, heading: str, span: Span, body: Sequence[Statement], indent: str) -> None:
        self.lines.append(f"{indent}{heading} {{{self.position(span)}")
        self.block(body, indent + "  ")
        self.lines.append(indent + "}")

    def _simple(self, statement: Statement) -> str:
        if isinstance(statement, Op):
            return f"{self._results(statement.results)}{statement.name} {self.atoms(statement.args)}".rstrip()
        if isinstance(statement, Access):
            return self._results(statement.results) + self._access(statement)
        if isinstance(statement, Call):
            label = self._printer.function(statement.function)
            return f"{self._results(statement.results)}call {label}({self.atoms(statement.args)})"
        if isinstance(statement, Report):
            site, values = statement.site, self.atoms(statement.args)
            return f"report {site.kind} {_quoted(site.template)} ({values}) unless {self.atom(statement.ok)}"
        return "break" if isinstance(statement, Break) else ""

    def _results(self, results: Sequence[Var]) -> str:
        return f"{self.atoms(results)} = " if results else ""

    def _access(self, access: Access) -> str:
        address = self.atom(access.index)
        if access.stride:
            address += f" * {access.stride}"
        if access.offset:
            address += f" + {access.offset}"
        text = f"{access.kind} {access.element.name} {self._printer.memory(access.memory)}[{address}]"
        if access.args:
            text += f", {self.atoms(access.args)}"
        if access.guard != TRUE:
            text += f" if {self.atom(access.guard)}"
        if access.order != "relaxed":
            text += f" order {access.order}"
        if access.uniform:
            text += " uniform"
        return f"{text} as {access.form}" if access.form else text


class _Printer:
    """What the routines of one text share."""

    def __init__(self) -> None:
        self._function_labels, self._memory_labels = _Labels("&"), _Labels("$")
        self._functions: dict[Function, str] = {}
        self._memories: dict[Memory, str] = {}
        self._positions: dict[Span, int] = {NOWHERE: 0}
        self._function_lines: list[str] = []
        self._memory_lines: list[str] = []
        self._position_lines: list[str] = []

    def kernel(self, kernel: Kernel) -> str:
        routine = _Routine(self)
        heading = f"kernel {_quoted(kernel.name)}"
        heading += " cooperative" * kernel.cooperative + " fast_math" * kernel.fast_math
        if kernel.subgroup_size != 1:
            heading += f" subgroup_size {kernel.subgroup_size}"
        head = [f"{heading} {{{routine.position(kernel.span)}"]
        head += [f"  param {routine.atom(param)}" for param in kernel.params]
        for axis in kernel.axes:
            head.append(
                f"  axis {axis.group_size} ({routine.atoms((axis.thread, axis.group, axis.size, axis.first_group))})"
            )
        for buffer in kernel.buffers:
            self.memory(buffer)
        routine.block(kernel.body, "  ")
        lines = [f"shoal-ir {VERSION}", "", *self._function_lines, *head, *self._memory_lines, *routine.lines, "}"]
        if self._position_lines:
            lines += ["", *self._position_lines]
        return "\n".join(lines) + "\n"

    def function(self, function: Function) -> str:
        if function not in self._functions:
            label = self._functions[function] = self._function_labels.new(function.name)
            routine = _Routine(self)
            heading = f"function {label}({routine.atoms(function.params)}) {{"
            routine.block(function.body, "  ")
            self._function_lines += [heading, *routine.lines, f"  return {routine.atoms(function.results)}", "}", ""]
        return self._functions[function]

    def memory(self, memory: Memory) -> str:
        if memory not in self._memories:
            label = self._memories[memory] = self._memory_labels.new(memory.name)
            line = f"  {memory.space} {label}"
            if memory.element:
                line += f": {memory.element.name}"
            if memory.length:
                line += f"[{memory.length}]"
            self._memory_lines.append(line if memory.width == 1 else f"{line} width {memory.width}")
        return self._memories[memory]

    def position(self, span: Span) -> int:
        number = self._positions.get(span)
        if number is None:
            caller = f" from @{self.position(span.caller)}" if span.caller else ""
            number = self._positions[span] = len(self._positions)
            self._position_lines.append(
                f"@{number} = {_quoted(span.filename)} {span.lineno} {span.column}..{span.end_column}"
                f" {_quoted(span.function)} {_quoted(span.line)}{' internal' * span.internal}{caller}"
            )
        return number
