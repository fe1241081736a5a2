"""The `match` statement, as a chain of conditions: on values, alternatives, sequences, captures and guards."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial, reduce

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.comparisons import equal
from shoal.dsl.front.context import Context, evaluates
from shoal.dsl.front.control_flow import branch
from shoal.dsl.front.conversions import truth
from shoal.dsl.front.expressions import condition
from shoal.dsl.front.guards import Static
from shoal.dsl.front.iteration import items_of
from shoal.dsl.front.values import NONE, EnumMember, Value, as_atom, find_value_type, is_none, is_vector
from shoal.dsl.front.variables import assign
from shoal.dsl.ir.nodes import FALSE, TRUE, Atom
from shoal.dsl.scalars import BOOL

Captures = dict[str, Value]


def _matches(context: Context, pattern: ast.pattern, subject: Value, captures: Captures) -> Atom:
    """Whether the subject matches. It adds the names that the pattern then binds to `captures`."""
    builder = context.builder
    match pattern:
        case ast.MatchValue(value):
            return equal(context, subject, context.evaluate(value))
        case ast.MatchSingleton(None):
            return TRUE if is_none(subject) else FALSE
        case ast.MatchSingleton(flag):
            return equal(context, truth(context, subject), Static(flag)) if find_value_type(subject) is BOOL else FALSE
        case ast.MatchAs(inner, name):
            if name:
                captures[name] = subject
            return _matches(context, inner, subject, captures) if inner else TRUE
        case ast.MatchOr(options):
            own: Captures = {}
            found = reduce(partial(builder.op, "or"), [_matches(context, option, subject, own) for option in options])
            if own:
                raise CompileError("in a kernel, the alternatives of a pattern can't bind names", hint="use two cases")
            return found
        case ast.MatchSequence(patterns):
            items = items_of(context, subject) if isinstance(subject, tuple) or is_vector(subject) else None
            if any(isinstance(inner, ast.MatchStar) for inner in patterns):
                raise CompileError("in a kernel, a pattern can't have a starred name", hint="write _ for each item")
            if items is None or len(items) != len(patterns):
                return FALSE
            votes = [_matches(context, inner, item, captures) for inner, item in zip(patterns, items, strict=True)]
            return reduce(partial(builder.op, "and"), [TRUE, *votes])
    raise CompileError("kernels have no class or mapping patterns", context.span(pattern), "compare the fields with if")


def _covers_every_member(context: Context, subject: Value, cases: Sequence[ast.match_case]) -> bool:
    if not isinstance(subject, EnumMember):
        return False
    patterns = [case.pattern for case in cases if not case.guard]
    options = [each for p in patterns for each in (p.patterns if isinstance(p, ast.MatchOr) else [p])]
    named = [context.evaluate(option.value) for option in options if isinstance(option, ast.MatchValue)]
    return all(any(isinstance(each, Static) and each.unguarded is member for each in named) for member in subject.enum)


@evaluates(ast.Match)
def _match(context: Context, node: ast.Match) -> None:
    subject = context.evaluate(node.subject)
    is_exhaustive = _covers_every_member(context, subject, node.cases)

    def run(body: list[ast.stmt]) -> Value:
        context.run(body)
        return NONE

    def from_case(position: int) -> Value:
        if position == len(node.cases):
            return NONE
        case, captures = node.cases[position], Captures()
        test = _matches(context, case.pattern, subject, captures)
        if is_exhaustive and position == len(node.cases) - 1 and not case.guard:
            test = TRUE
        # A name that has a value keeps it unless the pattern matches. A new one may be bound either way.
        kept = {name: captures.pop(name) for name in list(captures) if name in context.frame.variables}

        def bind(names: Captures) -> Value:
            for name, value in names.items():
                assign(context, name, value)
            return NONE

        bind(captures)
        if not (guard := case.guard):
            return branch(context, test, lambda: bind(kept) and run(case.body), lambda: from_case(position + 1), False)
        test = as_atom(branch(context, test, lambda: bind(kept) and condition(context, guard), lambda: FALSE))
        return branch(context, test, lambda: run(case.body), lambda: from_case(position + 1), may_select=False)

    from_case(0)
