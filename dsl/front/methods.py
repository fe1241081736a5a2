"""Calling a struct's methods, which change the variable or element on which they are called."""

from __future__ import annotations

from types import FunctionType

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context
from shoal.dsl.front.guards import Static
from shoal.dsl.front.inlining import inline, prepare
from shoal.dsl.front.joins import is_same
from shoal.dsl.front.lvalues import LValue
from shoal.dsl.front.syntax import local_names
from shoal.dsl.front.values import Method, Value, as_atom, scalars


def call_method(
    context: Context, method: Method, args: list[Value], named: dict[str, Value], owner: LValue | Value | None
) -> Value:
    """Calls a struct's method, and writes back the fields that it changes."""
    if not (isinstance(method.function, Static) and isinstance(method.function.unguarded, FunctionType)):
        return context.call(method, *args, **named)
    callee = prepare(context, method.function, [method.receiver, *args], named)
    first = [*callee.node.args.posonlyargs, *callee.node.args.args][:1]
    if not first or first[0].arg in local_names(callee.node).repeated:
        return inline(context, callee)
    callee.receiver = first[0].arg
    result = inline(context, callee)
    pairs = zip(scalars(method.receiver), scalars(callee.final_receiver), strict=True)
    if changed := {leaf: as_atom(new) for leaf, (old, new) in enumerate(pairs) if not is_same(old, new)}:
        if not isinstance(owner, LValue):
            hint = "only a method that is called on a local variable or an array's element can change self"
            raise CompileError(f"{callee.name} changes a struct that can't be changed here", hint=hint)
        for when, leaf_ids in owner.cases:
            owner.root.write([leaf_ids[leaf] for leaf in changed], list(changed.values()), when)
    return result
