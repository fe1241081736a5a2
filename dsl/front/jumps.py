"""Structurisation: turns the forward jumps of `return`, `continue` and `break` into the IR's `If` and `Break`.

The code after `if c: return` moves into the `else` branch. Where that can't be done, the jump clears a flag, `running`,
which the code that it skips is conditional on.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from shoal.dsl.diagnostics import Span
from shoal.dsl.front.values import Value
from shoal.dsl.ir.nodes import FALSE, TRUE, Break, If, Op, Statement, Var
from shoal.dsl.ir.walk import blocks
from shoal.dsl.scalars import BOOL

_MAX_EXIT_DEPTH = 8  # past this many early exits in a row, a flag keeps the code flat


@dataclass(eq=False)
class Label:
    jumps: list[Jump] = field(default_factory=list)


@dataclass(eq=False)
class Jump:
    """A placeholder statement, until its label is placed. `copies` assign the phi variables of the label."""

    label: Label
    variables: dict[str, Value]
    value: Value
    span: Span
    copies: list[Statement] = field(default_factory=list)


def structurize(region: list[Any], label: Label) -> list[Statement]:
    """The region without jumps to the label, which stands at the region's end."""
    if region and isinstance(region[-1], Jump) and region[-1].label is label:
        region = region[:-1] + region[-1].copies
        if len(label.jumps) == 1:
            return region
    structurizer = _Structurizer(label)
    structurizer.find(region)
    body = structurizer.structure(region, more_follows=False, depth=0)
    set_flag = Op("copy", (structurizer.running,), (TRUE,), label.jumps[0].span)
    return [set_flag, *body] if structurizer.uses_flag else body


def _always_jumps(block: list[Any]) -> bool:
    last = block[-1] if block else None
    return isinstance(last, Jump) or (isinstance(last, If) and all(map(_always_jumps, blocks(last))))


class _Structurizer:
    def __init__(self, label: Label) -> None:
        self.label = label
        self.running = Var(BOOL, "running", mutable=True)
        self.uses_flag = False
        self.jumping: dict[Any, Span] = {}  # the statements that are or hold a jump to the label

    def find(self, block: list[Any]) -> Span | None:
        found = None
        for statement in block:
            if isinstance(statement, Jump):
                spans = [statement.span if statement.label is self.label else None]
            else:
                spans = [self.find(inner) for inner in blocks(statement)]
            for span in filter(None, spans):
                found = self.jumping[statement] = span
        return found

    def _taken(self, jump: Jump, flagged: bool) -> list[Statement]:
        self.uses_flag |= flagged
        return jump.copies + [Op("copy", (self.running,), (FALSE,), jump.span)] * flagged

    def structure(self, block: list[Any], more_follows: bool, depth: int) -> list[Statement]:
        """The block without jumps to the label. `more_follows` says that they must skip code after the block too."""
        position = next((k for k, statement in enumerate(block) if statement in self.jumping), None)
        if position is None:
            return block
        before, statement, rest = block[:position], block[position], block[position + 1 :]
        if isinstance(statement, Jump):
            return before + self._taken(statement, more_follows)
        if isinstance(statement, If) and rest and depth < _MAX_EXIT_DEPTH:
            if _always_jumps(statement.then):
                statement, rest = replace(statement, otherwise=statement.otherwise + rest), []
            elif _always_jumps(statement.otherwise):
                statement, rest = replace(statement, then=statement.then + rest), []
        skips = more_follows or bool(rest)
        if isinstance(statement, If):
            then, otherwise = (self.structure(inner, skips, depth + 1) for inner in blocks(statement))
            return [*before, replace(statement, then=then, otherwise=otherwise), *self._if_running(rest, more_follows)]
        loop = replace(statement, body=self._breaking(statement.body, skips))
        return [*before, loop, *self._if_running(rest, more_follows)]

    def _if_running(self, rest: list[Any], more_follows: bool) -> list[Statement]:
        ends = [k + 1 for k, statement in enumerate(rest[:-1]) if statement in self.jumping]
        span = self.label.jumps[0].span
        return [
            If(self.running, self.structure(rest[start:end], more_follows or end < len(rest), 0), [], span)
            for start, end in zip([0, *ends], [*ends, len(rest)], strict=True)
            if rest
        ]

    def _breaking(self, block: list[Any], flagged: bool) -> list[Statement]:
        """A loop's body, in which each jump breaks out."""
        body: list[Statement] = []
        for statement in block:
            if statement not in self.jumping:
                body.append(statement)
            elif isinstance(statement, Jump):
                body += [*self._taken(statement, flagged), Break(statement.span)]
            elif isinstance(statement, If):
                then, otherwise = (self._breaking(inner, flagged) for inner in blocks(statement))
                body.append(replace(statement, then=then, otherwise=otherwise))
            else:
                span = self.jumping[statement]
                body.append(replace(statement, body=self._breaking(statement.body, True)))
                body.append(If(self.running, [], [Break(span)], span))
        return body
