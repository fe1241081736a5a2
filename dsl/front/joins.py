"""Join points: merging the values that a variable has on the paths that meet, as phi nodes do in SSA form.

The IR has no phi node. A `Phi` here makes one from a `select`, or from a mutable variable that each path assigns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import common_type, complex_parts, part_type
from shoal.dsl.front.enums import as_run_time_member
from shoal.dsl.front.guards import Static, same_constant
from shoal.dsl.front.tiles import differ_in_layout, standardized
from shoal.dsl.front.values import (
    ArrayRef,
    Closure,
    Composite,
    EnumMember,
    TileValue,
    Typed,
    Undefined,
    Value,
    any_complex,
    as_atom,
    compile_time,
    describe,
    is_atom,
    is_complex,
    is_none,
    is_number,
    is_numeric,
    is_weak,
    is_weak_atom,
)
from shoal.dsl.ir import value_ranges
from shoal.dsl.ir.nodes import Atom, Const, Statement, Var
from shoal.dsl.scalars import Scalar
from shoal.dsl.types import complex_type

Phi = Callable[[Sequence[Value], Scalar, str], Atom]


def is_same(a: Value, b: Value) -> bool:
    """Whether the values are known to be identical, so that they need no phi."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Static) and isinstance(b, Static):
        return a.is_guarded and b.is_guarded and same_constant(a.unguarded, b.unguarded)
    if isinstance(a, Closure) and isinstance(b, Closure):
        return a.node is b.node and a.frame is b.frame and not a.defaults
    if isinstance(a, Const) and isinstance(b, Const):
        return a == b and (a.weak is b.weak or _exact_value(a) == _exact_value(b))
    return False


def _exact_value(constant: Const) -> object:
    return constant.weak.unguarded if constant.weak else compile_time(constant, "a constant")


def _parts(value: Value) -> tuple[Value, ...] | None:
    """The parts that may differ between paths."""
    if isinstance(value, EnumMember):
        return (value.value,)
    if isinstance(value, ArrayRef):
        return value.offset, value.guard, *value.shape, *value.strides
    if isinstance(value, TileValue):
        return value.registers if is_none(value.accumulator) else None
    return value.items if isinstance(value, Composite) else value if isinstance(value, tuple) else None


def _with_parts(like: Value, parts: tuple[Value, ...]) -> Value:
    if isinstance(like, EnumMember):
        return EnumMember(like.enum, as_atom(parts[0]))
    if isinstance(like, TileValue):
        return replace(like, registers=parts)
    if isinstance(like, ArrayRef):
        rank, atoms = len(like.shape), tuple(map(as_atom, parts))
        return replace(like, offset=atoms[0], guard=atoms[1], shape=atoms[2 : 2 + rank], strides=atoms[2 + rank :])
    return Composite(like.type, cast("tuple[Typed, ...]", parts)) if isinstance(like, Composite) else parts


def _structure(value: Value) -> object:
    """What must be equal for two values to be merged part by part. None for a value that has no parts."""
    if isinstance(value, EnumMember):
        return value.enum
    if isinstance(value, ArrayRef):
        return value.memories, value.use, value.element, len(value.shape), value.contiguous, value.steps
    if isinstance(value, TileValue):
        return value.layout.unguarded if is_none(value.accumulator) else None
    return value.type if isinstance(value, Composite) else len(value) if isinstance(value, tuple) else None


def conflict(name: str, a: Value, b: Value) -> Undefined:
    if isinstance(a, ArrayRef) and isinstance(b, ArrayRef):
        return Undefined(
            f"{name} is the array {a.name} on one path and {b.name} on another",
            "choose between rows of one array, as in both[k], or put the code in a helper and call it for each",
        )
    return Undefined(
        f"{name} is {describe(a)} on one path and {describe(b)} on another",
        "give it one type with a cast or an annotation, or use two names",
    )


def merge(context: Context, values: Sequence[Value], phi: Phi, name: str, promotes: bool) -> Value:
    """The value at a join point, or `Undefined` if the paths conflict. Unless it `promotes`, types must agree."""
    first = values[0]
    other = next((value for value in values if not is_same(first, value)), first)
    if other is first:
        return first
    for value in values:
        if isinstance(value, Undefined):
            return value
    if all(map(is_number, values)):
        return _merge_numbers(context, values, phi, name, promotes)
    if any_complex(*values):
        part = part_type(context, values)
        reals, imags = zip(*[complex_parts(context, value) for value in values], strict=True)
        return Composite(complex_type(part), (phi(reals, part, name), phi(imags, part, name)))
    if differ_in_layout(values):
        values = _standardized_on_each_path(context, values, phi)
    values = [as_run_time_member(value) for value in values]
    first = values[0]
    form = _structure(first)
    for value in values:
        if value is not first and (form is None or _structure(value) != form) and not is_same(first, value):
            return conflict(name or "the result", first, value)
    columns = zip(*[_parts(value) or () for value in values], strict=True)
    parts = tuple(merge(context, column, phi, name, promotes) for column in columns)
    return next((part for part in parts if isinstance(part, Undefined)), None) or _with_parts(first, parts)


def _standardized_on_each_path(context: Context, tiles: Sequence[Value], phi: Phi) -> list[Value]:
    if not isinstance(phi, _PhiByCopies):
        return [standardized(context, tile) for tile in tiles]
    found = []
    for tile, block in zip(tiles, phi.blocks, strict=True):
        with context.builder.elsewhere(block):
            found.append(standardized(context, tile))
    return found


def _merge_numbers(context: Context, values: Sequence[Value], phi: Phi, name: str, promotes: bool) -> Value:
    atoms = sorted((value for value in values if is_atom(value)), key=is_weak_atom)
    if atoms and not promotes:
        for value in values:
            if not can_hold(atoms[0].type, value):
                return conflict(name, atoms[0], value)
    try:
        return phi(values, atoms[0].type if atoms and not promotes else common_type(context, values), name)
    except CompileError as error:
        return Undefined(f"where paths meet, {error.message}", error.hint)


def can_hold(of: Scalar, value: Value) -> bool:
    """Whether a variable of type `of` can be given the value: a typed one of that type, or a suitable weak one."""
    if is_weak(value):
        return of.is_float or isinstance(value.unguarded, int if of.is_int else bool)
    if is_weak_atom(value) and of.bits == 64:
        return of.is_float or value.type.is_int
    return is_atom(value) and value.type is of


@dataclass(frozen=True)
class _PhiByCopies:
    context: Context
    blocks: Sequence[list[Statement]]

    def __call__(self, values: Sequence[Value], of: Scalar, name: str) -> Atom:
        var, atoms = Var(of, name, mutable=True), []
        for value, block in zip(values, self.blocks, strict=True):
            with self.context.builder.elsewhere(block):
                atoms.append(weak.assign(self.context, var, value, all_values=values))
        if of.is_int:
            value_ranges.apply(var, value_ranges.join(atoms))
        return var


def phi_by_copies(context: Context, blocks: Sequence[list[Statement]]) -> Phi:
    """A phi that assigns a new mutable variable at the end of each path's block."""
    return _PhiByCopies(context, blocks)


def phi_by_select(context: Context, condition: Atom) -> Phi:
    def phi(values: Sequence[Value], of: Scalar, name: str) -> Atom:
        return weak.select(context, condition, values[0], values[1], of)

    return phi


def require_defined(value: Value) -> Value:
    if isinstance(value, Undefined):
        raise CompileError(value.reason, hint=value.hint)
    return value


def select(context: Context, condition: Atom, chosen: Value, other: Value) -> Value:
    """One of two values that are both already computed, in their common type."""
    return require_defined(merge(context, (chosen, other), phi_by_select(context, condition), "", promotes=True))


def loop_carried(context: Context, value: Value, name: str, only_composites: bool = False) -> Value:
    """Copies the value into mutable variables, which a loop can assign: the phis at its header."""
    if only_composites and not isinstance(value, Composite):
        return tuple(loop_carried(context, item, name, True) for item in value) if type(value) is tuple else value
    if is_number(value):
        var = Var(common_type(context, [value]), name, mutable=True)
        weak.assign(context, var, value)
        return var
    if is_complex(value):
        value = weak.materialize(context, value)
    parts = _parts(value := as_run_time_member(value))
    return value if parts is None else _with_parts(value, tuple(loop_carried(context, item, name) for item in parts))


def with_common_layouts(context: Context, value: Value, other: Value) -> Value:
    """`value`, with each tile in it `standardized` if its layout differs from that of its counterpart in `other`."""
    if type(value) is tuple and type(other) is tuple and len(value) == len(other):
        items = tuple(with_common_layouts(context, a, b) for a, b in zip(value, other, strict=True))
        return value if all(map(is_same, items, value)) else items
    return standardized(context, value) if differ_in_layout((value, other)) else value


def collect_copies(carried: Value, value: Value, copies: list[tuple[Var, Value]]) -> bool:
    """Adds the copies that put `value` into the variables of `carried`. False if its type doesn't match theirs."""
    if is_same(carried, value) or isinstance(carried, Undefined):
        return True
    if isinstance(carried, Var):
        copies.append((carried, value))
        return carried.mutable and can_hold(carried.type, value)
    if is_complex(carried) and isinstance(value, Static) and is_numeric(value):
        number = complex(value.value)
        value = (Static(number.real), Static(number.imag))
        return collect_copies(_parts(carried) or (), value, copies)
    value = as_run_time_member(value)
    if _structure(carried) is None or _structure(carried) != _structure(value):
        return False
    return all(collect_copies(a, b, copies) for a, b in zip(_parts(carried) or (), _parts(value) or (), strict=True))


def parallel_copy(context: Context, copies: Sequence[tuple[Var, Value]]) -> None:
    """Performs the copies as if simultaneously, saving any source that an earlier copy overwrites."""
    earlier, sources = set(), []
    for target, value in copies:
        atom = as_atom(weak.materialize(context, value, target.type))
        sources.append(weak.copy(context, atom) if atom in earlier else atom)
        earlier.add(target)
    for (target, _), source in zip(copies, sources, strict=True):
        weak.assign(context, target, source)
