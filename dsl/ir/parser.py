"""Reads the text that `printer.py` writes."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from shoal.dsl.diagnostics import NOWHERE, CompileError, Span
from shoal.dsl.ir.nodes import (
    FALSE,
    TRUE,
    Access,
    Atom,
    Axis,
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
    Site,
    Statement,
    Var,
)
from shoal.dsl.ir.printer import VERSION
from shoal.dsl.ir.tokens import Tokens
from shoal.dsl.ir.verify import Node, verify

if TYPE_CHECKING:
    from lark import Lark, Token

MAX_NESTING = 100  # of blocks, and of a position's callers

_HEADER = re.compile(r"\ufeff?\s*shoal-ir[ \t]+([0-9]+)[ \t\r]*(?=\n)")


def parse_kernel(text: str, filename: str = "<ir>") -> Kernel:
    """The kernel that `text` describes, verified. Any fault is a `CompileError` that cites its line in `filename`."""
    from lark import UnexpectedInput, UnexpectedToken

    tokens = Tokens(text, filename)
    header = _HEADER.match(text + "\n")
    if not header:
        raise CompileError(f"IR text starts with the line 'shoal-ir {VERSION}'", tokens.line_span(1))
    blank_lines = "\n" * header[0].count("\n")
    if header[1] != str(VERSION):
        message = f"this IR text has version {header[1]}, but only version {VERSION} is known"
        raise CompileError(message, tokens.line_span(len(blank_lines) + 1), "a later release of Shoal may read it")
    try:
        tree = _grammar().parse(blank_lines + text[header.end() :] + "\n")
    except UnexpectedInput as error:
        problem = "this character is unexpected"
        if isinstance(error, UnexpectedToken):
            found = {"$END": "the end of the text", "_NL": "the end of the line"}.get(error.token.type)
            problem = f"{found or repr(str(error.token))} is unexpected"
        raise CompileError(f"bad IR text: {problem}", tokens.line_span(error.line, error.column)) from None
    reader = _Reader(tokens)
    kernel = reader.program(tree)
    verify(kernel, lambda node: tokens.line_span(reader.lines[node]))
    return kernel


@cache
def _grammar() -> Lark:
    from lark import Lark

    return Lark(files("shoal.dsl.ir").joinpath("grammar.lark").read_text("utf-8"), parser="lalr")


class _Reader:
    """Builds nodes from lark's trees, strictly in the order of the text: a variable's first mention declares it."""

    def __init__(self, tokens: Tokens) -> None:
        self.lines: dict[Node, int] = {}
        self._tokens = tokens
        self._positions: dict[str, Span] = {"@0": NOWHERE}
        self._functions: dict[str, Function] = {}
        self._memories: dict[str, Memory] = {}
        self._variables: dict[str, Var] = {}
        self._span = NOWHERE
        self._depth = 0

    def program(self, tree: Any) -> Kernel:
        parts = tree.children
        middle = next(k for k, part in enumerate(parts) if part.data == "kernel")
        for position in parts[middle + 1 :]:
            self._position(*position.children)
        for function in parts[:middle]:
            self._function(*function.children)
        return self._kernel(*parts[middle].children)

    def _declare(self, table: dict[str, Any], label: Token, value: object) -> None:
        if label in table:
            raise self._tokens.error(label, f"{label} is declared twice")
        table[label] = value

    def _find(self, table: dict[str, Any], label: Token, remedy: str = "") -> Any:
        if label not in table:
            raise self._tokens.error(label, f"{label} hasn't been declared{remedy}")
        return table[label]

    def _position(self, label: Token, *parts: Any) -> None:
        filename, lineno, column, end_column, function, line, internal, caller = parts
        string, integer = self._tokens.string, self._tokens.integer
        span = Span(
            string(filename),
            *(integer(lineno), integer(column), integer(end_column)),
            string(line),
            string(function),
            bool(internal),
            caller and self._find(self._positions, caller),
        )
        if len(span.chain()) > MAX_NESTING:
            raise self._tokens.error(label, f"a position has more than {MAX_NESTING} callers")
        self._declare(self._positions, label, span)

    def _function(self, label: Token, params: Any, body: Any, keyword: Token, results: Any) -> None:
        self._variables, self._span = {}, NOWHERE
        variables = tuple(map(self._variable, params.children))
        statements = self._body(body)
        function = Function(self._tokens.hint(label), variables, self._atoms(results), statements)
        self.lines[function] = label.line or 0
        self._declare(self._functions, label, function)

    def _kernel(
        self, name: Token, cooperative: Any, fast_math: Any, width: Any, end: Any, head: Any, body: Any
    ) -> Kernel:
        self._variables, self._span = {}, NOWHERE
        span = self._end(end)
        params, axes, buffers = [], [], []
        for declaration in head.children:
            first, *rest = declaration.children
            if declaration.data == "param":
                params.append(self._variable(first))
            elif declaration.data == "axis":
                axes.append(Axis(self._tokens.integer(first), *map(self._variable, rest)))
            elif (memory := self._memory(first, *rest)).space == "buffer":
                buffers.append(memory)
        kernel = Kernel(
            self._tokens.string(name),
            tuple(params),
            tuple(buffers),
            tuple(axes),
            self._body(body),
            bool(cooperative),
            self._tokens.integer(width, 1),
            bool(fast_math),
            span,
        )
        self.lines[kernel] = name.line or 0
        return kernel

    def _memory(self, space: Token, label: Token, element: Any, length: Any, width: Any) -> Memory:
        tokens = self._tokens
        scalar = element and tokens.scalar(element)
        memory = Memory(str(space), tokens.hint(label), scalar, tokens.integer(length, 0), tokens.integer(width, 1))
        self.lines[memory] = label.line or 0
        self._declare(self._memories, label, memory)
        return memory

    def _end(self, end: Any) -> Span:
        """The position of the statement whose line this ends."""
        if end.children[0]:
            self._span = self._find(self._positions, end.children[0])
        return self._span

    def _body(self, tree: Any) -> list[Statement]:
        self._depth += 1
        statements = []
        for child in tree.children:
            newline = next(part for part in child.children if getattr(part, "data", "") == "end").children[-1]
            if self._depth > MAX_NESTING:
                message = f"bad IR text: blocks are nested more than {MAX_NESTING} deep"
                raise CompileError(message, self._tokens.line_span(newline.line))
            statements.append(getattr(self, f"_{child.data.rstrip('_')}")(*child.children))
            self.lines[statements[-1]] = newline.line
        self._depth -= 1
        return statements

    def _op(self, results: Any, name: Token, args: Any, end: Any) -> Op:
        return Op(str(name), self._results(results), self._atoms(args), self._end(end))

    def _access(self, results: Any, kind: Token, element: Token, memory: Token, address: Any, *rest: Any) -> Access:
        index, stride, offset = address.children
        args, guard, order, uniform, form, end = rest
        variables, position, values = self._results(results), self._atom(index), self._atoms(args)
        return Access(
            str(kind),
            variables,
            values,
            self._find(self._memories, memory),
            self._tokens.scalar(element),
            position,
            self._tokens.integer(stride, 0),
            self._tokens.integer(offset, 0),
            self._atom(guard) if guard else TRUE,
            str(order or "relaxed"),
            bool(uniform),
            self._end(end),
            str(form or ""),
        )

    def _call(self, results: Any, label: Token, args: Any, end: Any) -> Call:
        function = self._find(self._functions, label, ": a function comes before its callers, and isn't recursive")
        return Call(function, self._results(results), self._atoms(args), self._end(end))

    def _report(self, kind: Token, template: Token, args: Any, ok: Any, end: Any) -> Report:
        site, values = Site(str(kind), self._tokens.string(template)), self._atoms(args)
        return Report(self._atom(ok), site, values, self._end(end))

    def _if(self, condition: Any, end: Any, then: Any, otherwise: Any) -> If:
        atom, span = self._atom(condition), self._end(end)
        return If(atom, self._body(then), self._body(otherwise) if otherwise else [], span)

    def _loop(self, end: Any, body: Any) -> Loop:
        span = self._end(end)
        return Loop(self._body(body), span)

    def _for(self, counter: Any, start: Any, stop: Any, end: Any, body: Any) -> For:
        heading, span = (self._variable(counter), self._atom(start), self._atom(stop)), self._end(end)
        return For(*heading, self._body(body), span)

    def _break(self, end: Any) -> Break:
        return Break(self._end(end))

    def _results(self, tree: Any) -> tuple[Var, ...]:
        return tuple(map(self._variable, tree.children)) if tree else ()

    def _atoms(self, tree: Any) -> tuple[Atom, ...]:
        return tuple(map(self._atom, tree.children)) if tree else ()

    def _atom(self, tree: Any) -> Atom:
        return self._variable(tree) if tree.data == "variable" else self._constant(tree)

    def _constant(self, tree: Any) -> Const:
        if tree.data == "truth":
            return TRUE if tree.children[0] == "true" else FALSE
        return self._tokens.constant(*tree.children)

    def _variable(self, tree: Any) -> Var:
        tokens = self._tokens
        if tree.data != "variable":
            raise tokens.error(tree.children[0], "a parameter can't be a constant")
        label, declaration = tree.children
        if not declaration:
            variable: Var = self._find(self._variables, label, ": its first mention needs a type")
            return variable
        mutable, scalar, low, high, zeros = declaration.children
        variable = Var(tokens.scalar(scalar), tokens.hint(label), bool(mutable))
        variable.low, variable.high = tokens.integer(low, variable.low), tokens.integer(high, variable.high)
        variable.zeros = tokens.integer(zeros, 0)
        self._declare(self._variables, label, variable)
        return variable
