"""One value from several, where paths meet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import common_type
from shoal.dsl.front.guards import Static, same_constant
from shoal.dsl.front.values import (
    ArrayRef,
    Closure,
    Composite,
    Typed,
    Undefined,
    Value,
    as_atom,
    compile_time,
    describe,
    is_atom,
    is_number,
    is_weak,
    is_weak_atom,
)
from shoal.dsl.ir import value_ranges
from shoal.dsl.ir.nodes import Atom, Const, Statement, Var
from shoal.dsl.scalars import Scalar

Combine = Callable[[Sequence[Value], Scalar, str], Atom]


def same(a: Value, b: Value) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Static) and isinstance(b, Static):
        return a.is_guarded and b.is_guarded and same_constant(a.unguarded, b.unguarded)
    if isinstance(a, Closure) and isinstance(b, Closure):
        return a.node is b.node and a.frame is b.frame and not a.defaults
    return isinstance(a, Const) and isinstance(b, Const) and a == b and (a.weak is b.weak or _in_full(a) == _in_full(b))


def _in_full(constant: Const) -> object:
    return constant.weak.unguarded if constant.weak else compile_time(constant, "a constant")


def _pieces(value: Value) -> tuple[Value, ...] | None:
    """The parts that may differ between paths."""
    if isinstance(value, ArrayRef):
        return value.offset, value.guard, *value.shape, *value.strides
    return value.items if isinstance(value, Composite) else value if isinstance(value, tuple) else None


def _with_pieces(like: Value, pieces: tuple[Value, ...]) -> Value:
    if isinstance(like, ArrayRef):
        rank, atoms = len(like.shape), tuple(map(as_atom, pieces))
        return replace(like, offset=atoms[0], guard=atoms[1], shape=atoms[2 : 2 + rank], strides=atoms[2 + rank :])
    return Composite(like.type, cast("tuple[Typed, ...]", pieces)) if isinstance(like, Composite) else pieces


def _form(value: Value) -> object:
    """What has to be equal for values to be merged piece by piece."""
    if isinstance(value, ArrayRef):
        return value.memories, value.use, value.element, len(value.shape), value.contiguous, value.steps
    return value.type if isinstance(value, Composite) else len(value) if isinstance(value, tuple) else None


def disagreement(name: str, a: Value, b: Value) -> Undefined:
    if isinstance(a, ArrayRef) and isinstance(b, ArrayRef):
        return Undefined(
            f"{name} is the array {a.name} on one path and {b.name} on another",
            "choose between rows of one array, as in both[k], or put the code in a helper and call it for each",
        )
    return Undefined(
        f"{name} is {describe(a)} on one path and {describe(b)} on another",
        "give it one type with a cast or an annotation, or use two names",
    )


def merge(context: Context, values: Sequence[Value], combine: Combine, name: str, promotes: bool) -> Value:
    """The value after paths meet, or `Undefined`. Unless it `promotes`, typed numbers have to agree."""
    first = values[0]
    other = next((value for value in values if not same(first, value)), first)
    if other is first:
        return first
    for value in values:
        if isinstance(value, Undefined):
            return value
    if all(map(is_number, values)):
        return _merge_numbers(context, values, combine, name, promotes)
    form = _form(first)
    for value in values:
        if value is not first and (form is None or _form(value) != form) and not same(first, value):
            return disagreement(name or "the result", first, value)
    columns = zip(*[_pieces(value) or () for value in values], strict=True)
    pieces = tuple(merge(context, column, combine, name, promotes) for column in columns)
    return next((piece for piece in pieces if isinstance(piece, Undefined)), None) or _with_pieces(first, pieces)


def _merge_numbers(context: Context, values: Sequence[Value], combine: Combine, name: str, promotes: bool) -> Value:
    atoms = sorted((value for value in values if is_atom(value)), key=is_weak_atom)
    if atoms and not promotes:
        for value in values:
            if not takes(atoms[0].type, value):
                return disagreement(name, atoms[0], value)
    try:
        return combine(values, atoms[0].type if atoms and not promotes else common_type(context, values), name)
    except CompileError as error:
        return Undefined(f"where paths meet, {error.message}", error.hint)


def takes(of: Scalar, value: Value) -> bool:
    """Whether a variable of this type can hold the value without changing its kind."""
    if is_weak(value):
        return of.is_float or isinstance(value.unguarded, int if of.is_int else bool)
    if is_weak_atom(value) and of.bits == 64:
        return of.is_float or value.type.is_int
    return is_atom(value) and value.type is of


def by_assignment(context: Context, blocks: Sequence[list[Statement]]) -> Combine:
    """Combines through a new variable, assigned at the end of each path's block."""

    def combine(values: Sequence[Value], of: Scalar, name: str) -> Atom:
        var, atoms = Var(of, name, mutable=True), []
        for value, block in zip(values, blocks, strict=True):
            with context.builder.elsewhere(block):
                atoms.append(weak.assign(context, var, value, among=values))
        if of.is_int:
            value_ranges.apply(var, value_ranges.either(atoms))
        return var

    return combine


def by_selection(context: Context, condition: Atom) -> Combine:
    def combine(values: Sequence[Value], of: Scalar, name: str) -> Atom:
        return weak.select(context, condition, values[0], values[1], of)

    return combine


def readable(value: Value) -> Value:
    if isinstance(value, Undefined):
        raise CompileError(value.reason, hint=value.hint)
    return value


def select(context: Context, condition: Atom, chosen: Value, other: Value) -> Value:
    """One of two values that are both already computed, in their common type."""
    return readable(merge(context, (chosen, other), by_selection(context, condition), "", promotes=True))


def carried(context: Context, value: Value, name: str, only_composites: bool = False) -> Value:
    """The value in variables of its own, which a loop can assign."""
    if only_composites and not isinstance(value, Composite):
        return tuple(carried(context, item, name, True) for item in value) if type(value) is tuple else value
    if is_number(value):
        var = Var(common_type(context, [value]), name, mutable=True)
        weak.assign(context, var, value)
        return var
    pieces = _pieces(value)
    return value if pieces is None else _with_pieces(value, tuple(carried(context, item, name) for item in pieces))


def find_moves(head: Value, value: Value, moves: list[tuple[Var, Value]]) -> bool:
    """Adds the assignments that put `value` in the variables of `head`. False if it doesn't fit them."""
    if same(head, value) or isinstance(head, Undefined):
        return True
    if isinstance(head, Var):
        moves.append((head, value))
        return head.mutable and takes(head.type, value)
    if _form(head) is None or _form(head) != _form(value):
        return False
    return all(find_moves(a, b, moves) for a, b in zip(_pieces(head) or (), _pieces(value) or (), strict=True))


def move_together(context: Context, moves: Sequence[tuple[Var, Value]]) -> None:
    """Makes the assignments as if all at once."""
    earlier, sources = set(), []
    for target, value in moves:
        atom = as_atom(weak.materialize(context, value, target.type))
        sources.append(weak.copy(context, atom) if atom in earlier else atom)
        earlier.add(target)
    for (target, _), source in zip(moves, sources, strict=True):
        weak.assign(context, target, source)
