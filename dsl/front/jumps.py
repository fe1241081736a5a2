"""`return`, `continue` and `break` are jumps until their target is known. Then they become structured control flow."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from shoal.dsl.diagnostics import Span
from shoal.dsl.front.values import Value
from shoal.dsl.ir.nodes import FALSE, TRUE, Break, If, Op, Statement, Var
from shoal.dsl.ir.walk import blocks
from shoal.dsl.scalars import BOOL

_DEEPEST_NESTING = 8  # past this many early exits in a row, a flag keeps the code flat


@dataclass(eq=False)
class Label:
    jumps: list[Jump] = field(default_factory=list)


@dataclass(eq=False)
class Jump:
    """Stands in a block as a statement. `moves` give the variables their values for what follows the label."""

    label: Label
    variables: dict[str, Value]
    value: Value
    span: Span
    moves: list[Statement] = field(default_factory=list)


def resolve(region: list[Any], label: Label) -> list[Statement]:
    """The region without jumps to the label, which stands at its end."""
    if region and isinstance(region[-1], Jump) and region[-1].label is label:
        region = region[:-1] + region[-1].moves
        if len(label.jumps) == 1:
            return region
    resolver = _Resolver(label)
    resolver.find(region)
    body = resolver.structure(region, followed=False, depth=0)
    return [Op("copy", (resolver.running,), (TRUE,), label.jumps[0].span), *body] if resolver.uses_flag else body


def _always_leaves(block: list[Any]) -> bool:
    last = block[-1] if block else None
    return isinstance(last, Jump) or (isinstance(last, If) and all(map(_always_leaves, blocks(last))))


class _Resolver:
    def __init__(self, label: Label) -> None:
        self.label = label
        self.running = Var(BOOL, "running", mutable=True)
        self.uses_flag = False
        self.leaving: dict[Any, Span] = {}  # the statements that are or hold a jump to the label

    def find(self, block: list[Any]) -> Span | None:
        found = None
        for statement in block:
            if isinstance(statement, Jump):
                spans = [statement.span if statement.label is self.label else None]
            else:
                spans = [self.find(inner) for inner in blocks(statement)]
            for span in filter(None, spans):
                found = self.leaving[statement] = span
        return found

    def _moves(self, jump: Jump, flagged: bool) -> list[Statement]:
        self.uses_flag |= flagged
        return jump.moves + [Op("copy", (self.running,), (FALSE,), jump.span)] * flagged

    def structure(self, block: list[Any], followed: bool, depth: int) -> list[Statement]:
        """`followed` says that a jump has to skip code after this block too."""
        position = next((k for k, statement in enumerate(block) if statement in self.leaving), None)
        if position is None:
            return block
        before, statement, rest = block[:position], block[position], block[position + 1 :]
        if isinstance(statement, Jump):
            return before + self._moves(statement, followed)
        if isinstance(statement, If) and rest and depth < _DEEPEST_NESTING:
            if _always_leaves(statement.then):
                statement, rest = replace(statement, otherwise=statement.otherwise + rest), []
            elif _always_leaves(statement.otherwise):
                statement, rest = replace(statement, then=statement.then + rest), []
        skips = followed or bool(rest)
        if isinstance(statement, If):
            then, otherwise = (self.structure(inner, skips, depth + 1) for inner in blocks(statement))
            return [*before, replace(statement, then=then, otherwise=otherwise), *self._unless_left(rest, followed)]
        loop = replace(statement, body=self._breaking(statement.body, skips))
        return [*before, loop, *self._unless_left(rest, followed)]

    def _unless_left(self, rest: list[Any], followed: bool) -> list[Statement]:
        ends = [k + 1 for k, statement in enumerate(rest[:-1]) if statement in self.leaving]
        span = self.label.jumps[0].span
        return [
            If(self.running, self.structure(rest[start:end], followed or end < len(rest), 0), [], span)
            for start, end in zip([0, *ends], [*ends, len(rest)], strict=True)
            if rest
        ]

    def _breaking(self, block: list[Any], flagged: bool) -> list[Statement]:
        """A loop's body, in which each jump breaks out."""
        body: list[Statement] = []
        for statement in block:
            if statement not in self.leaving:
                body.append(statement)
            elif isinstance(statement, Jump):
                body += [*self._moves(statement, flagged), Break(statement.span)]
            elif isinstance(statement, If):
                then, otherwise = (self._breaking(inner, flagged) for inner in blocks(statement))
                body.append(replace(statement, then=then, otherwise=otherwise))
            else:
                span = self.leaving[statement]
                body.append(replace(statement, body=self._breaking(statement.body, True)))
                body.append(If(self.running, [], [Break(span)], span))
        return body
