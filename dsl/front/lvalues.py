"""Lvalues: subscripts and attributes that name part of an element or variable, so only that part is accessed."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Protocol

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front import weak
from shoal.dsl.front.attributes import attribute
from shoal.dsl.front.captures import read_item
from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import convert, strong
from shoal.dsl.front.guards import Static
from shoal.dsl.front.indexing import as_indices, call_lazy, checked_positions, evaluate_index, index_array
from shoal.dsl.front.joins import select
from shoal.dsl.front.memory import Element
from shoal.dsl.front.operators import special_method
from shoal.dsl.front.slices import compile_time_slice, slice_array
from shoal.dsl.front.values import (
    ArrayRef,
    Composite,
    DynamicSequence,
    FlatRef,
    LazyRef,
    Slice,
    Typed,
    Value,
    as_atom,
    assemble,
    compile_time,
    compile_time_int,
    describe,
    find_value_type,
    is_number,
    misuse_hint,
    scalars,
    type_of,
)
from shoal.dsl.ir.nodes import TRUE, Atom, Const
from shoal.dsl.scalars import I32, Scalar
from shoal.dsl.types import Aggregate, ValueType, leaves, shaped_type
from shoal.dsl.vectors import swizzle


class ScalarStore(Protocol):
    """What an lvalue is part of: an array's `Element`, or a local value. `leaf_ids` number its scalars."""

    def read(self, leaf_ids: Sequence[int]) -> list[Atom]: ...

    def write(self, leaf_ids: Sequence[int], values: Sequence[Atom], when: Atom) -> None: ...


def _predicated(context: Context, when: Atom, new: Atom, old: Atom) -> Atom:
    if when == TRUE:
        return new if old.weak else strong(context, new)
    return weak.select(context, when, new, old, old.type)


@dataclass(frozen=True)
class _LocalValue:
    """A vector, struct or tuple in registers. `name` is the variable that holds it, or empty for a temporary."""

    context: Context
    value: Value
    name: str = ""

    def read(self, leaf_ids: Sequence[int]) -> list[Atom]:
        current = self.context.frame.variables.get(self.name)  # a method may have changed it since
        if not (isinstance(current, Composite) and current.type is find_value_type(self.value)):
            current = self.value
        atoms = scalars(weak.materialize(self.context, current))
        return [atoms[leaf] for leaf in leaf_ids]

    def write(self, leaf_ids: Sequence[int], values: Sequence[Atom], when: Atom) -> None:
        variables = self.context.frame.variables
        if self.name not in variables:
            raise CompileError("only a local variable or an array's element can be changed", hint="copy it to a local")
        current = variables[self.name]
        atoms = scalars(weak.materialize(self.context, current))
        for leaf, value in zip(leaf_ids, values, strict=True):
            atoms[leaf] = _predicated(self.context, when, value, atoms[leaf])
        variables[self.name] = assemble(type_of(current), iter(atoms))


@dataclass(frozen=True)
class LValue:
    """An assignable part of `root`, such as `particles[i].position.x`.

    Each of the `cases` is a condition and the scalars that are meant when it holds. A run-time index into a vector
    gives one case for each component, because registers can't be indexed.
    """

    context: Context
    root: ScalarStore
    type: ValueType
    cases: tuple[tuple[Atom, tuple[int, ...]], ...]

    def read(self) -> Typed:
        atoms = scalars(weak.typed_zero(self.context, self.type)) if self.cases[0][0] != TRUE else []
        for when, leaf_ids in self.cases:
            found = self.root.read(leaf_ids)
            pairs = zip(found, atoms or found, strict=True)
            atoms = found if when == TRUE else [_predicated(self.context, when, new, old) for new, old in pairs]
        return assemble(self.type, iter(atoms))

    def write(self, value: Value) -> None:
        context, root, of = self.context, self.root, self.type
        is_in_tuple = isinstance(root, _LocalValue) and isinstance(root.value, tuple)  # whose numbers may be weak
        atoms = scalars(weak.materialize(context, value, of) if is_in_tuple else convert(context, value, of))
        for when, leaf_ids in self.cases:
            if len(set(leaf_ids)) < len(leaf_ids):
                raise CompileError("a swizzle that repeats a component can't be assigned")
            self.root.write(leaf_ids, atoms, when)

    def narrowed(self, of: ValueType, options: Sequence[tuple[Atom, Sequence[int]]]) -> LValue:
        """A part of this lvalue. `options` are its cases, with scalars numbered within this one."""
        cases = tuple(
            (self.context.builder.op("and", outer, inner), tuple(leaf_ids[leaf] for leaf in chosen))
            for outer, leaf_ids in self.cases
            for inner, chosen in options
        )
        return replace(self, type=of, cases=cases)


def _whole(context: Context, root: ScalarStore, of: ValueType) -> LValue:
    return LValue(context, root, of, ((TRUE, tuple(range(len(leaves(of))))),))


def rvalue(found: LValue | Value) -> Value:
    return found.read() if isinstance(found, LValue) else found


def _members(of: Aggregate) -> list[tuple[ValueType, range]]:
    """The type and the scalars of each item. Those of a matrix are its rows."""
    row = of.items[0]
    items = [shaped_type(of.shape[1:], row)] * of.shape[0] if of.kind == "mat" and isinstance(row, Scalar) else of.items
    members, start = [], 0
    for item in items:
        members.append((item, range(start, start + len(leaves(item)))))
        start += len(leaves(item))
    return members


def locate(context: Context, node: ast.expr, writing: bool = False) -> LValue | Value:
    """Evaluates an expression as an lvalue where it is one, without loading it. `rvalue` does the load."""
    if isinstance(node, ast.Attribute):
        return member(context, locate(context, node.value, writing), node.attr)
    if isinstance(node, ast.Subscript):
        owner = locate(context, node.value, writing)
        index = evaluate_index(context, node.slice)
        if not context.frame.file.trusted:
            context.builder.span = context.span(node)
        return subscript(context, owner, index)
    value = context.evaluate(node)
    if isinstance(value, Composite) or (writing and type(value) is tuple and find_value_type(value)):
        name = node.id if isinstance(node, ast.Name) else ""
        return _whole(context, _LocalValue(context, value, name), type_of(value))
    return value


def member(context: Context, owner: LValue | Value, name: str) -> LValue | Value:
    if isinstance(owner, Composite):
        owner = _whole(context, _LocalValue(context, owner), owner.type)
    if isinstance(owner, LValue) and isinstance(of := owner.type, Aggregate):
        if name in of.fields:
            item, leaf_ids = _members(of)[of.fields.index(name)]
            return owner.narrowed(item, [(TRUE, leaf_ids)])
        scalar = of.items[0]
        if of.kind == "vec" and isinstance(scalar, Scalar) and (chosen := swizzle(name, of.shape[0])):
            return owner.narrowed(shaped_type((len(chosen),), scalar) if chosen[1:] else scalar, [(TRUE, chosen)])
    return attribute(context, rvalue(owner), name)


def subscript(context: Context, owner: LValue | Value, index: Value) -> LValue | Value:
    indices = as_indices(index)
    if isinstance(owner, ArrayRef | LazyRef | FlatRef):
        # Indices past the array's axes go on into its elements, if those have parts.
        rank = len(owner.shape) if isinstance(owner, ArrayRef) and type(owner.element) is Aggregate else len(indices)
        if _has_slice(indices[:rank]) and not isinstance(owner, FlatRef):
            return slice_array(context, owner, indices)
        found = _element(context, index_array(context, owner, indices[:rank]))
        return subscript(context, found, indices[rank:]) if indices[rank:] else found
    if isinstance(owner, DynamicSequence) and context.frame.file.trusted:
        return owner.item(index)
    if isinstance(owner, tuple):
        return owner[compile_time_slice(index)] if isinstance(index, Slice) else _tuple_item(context, owner, index)
    if isinstance(owner, Static) and not isinstance(index, Static) and _is_tensor(owner.unguarded):
        raise CompileError(f"{describe(owner)} can't be captured", hint="pass it as an argument, or use shoal.asarray")
    if isinstance(owner, Static) and hasattr(type(owner.unguarded), "__getitem__"):
        return read_item(context, owner, compile_time(index, "a key"))
    if isinstance(owner, Composite):
        owner = _whole(context, _LocalValue(context, owner), owner.type)
    if isinstance(owner, LValue) and isinstance(owner.type, Aggregate) and not owner.type.fields:
        if not indices:
            return owner
        if owner.type.shape and _has_slice(indices):
            return _block(context, owner, owner.type, indices)
        if isinstance(index, Slice):
            return subscript(context, owner.read(), index)
        first, *rest = indices
        found = _item(context, owner, owner.type, first)
        return subscript(context, found, tuple(rest)) if rest else found
    value = rvalue(owner)
    if not indices and is_number(value):  # as of a NumPy scalar, so that `x[()]` reads either it or an array
        return value
    if method := special_method(context, value, "getitem"):
        return context.call_accessor(method, value, index)
    action = "sliced" if _has_slice(indices) else "indexed"
    raise CompileError(f"{describe(value)} can't be {action}", hint=misuse_hint(value))


def _has_slice(indices: Sequence[Value]) -> bool:
    return any(isinstance(index, Slice) for index in indices)


def _is_tensor(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") or hasattr(type(value), "__array__")


def _element(context: Context, indexed: ArrayRef | LazyRef) -> LValue | Value:
    if indexed.shape:
        return indexed
    if isinstance(indexed, LazyRef):
        return call_lazy(context, indexed, "_at")
    return _whole(context, Element(context, indexed), indexed.element)


def _constant_index(index: Value, size: int, what: str) -> int | None:
    """The position that a compile-time index names, or None for a run-time one."""
    if isinstance(index, Const) and index.type.is_int and not 0 <= index.value < size:
        return None  # it may be on a path that is never taken
    if not isinstance(index, Static | Const):
        return None
    position = compile_time_int(index, "an index")
    if not -size <= position < size:
        raise CompileError(f"index {position} is out of range for {what}")
    return position % size


def _index_conditions(context: Context, index: Value, size: int, what: str) -> list[Atom]:
    (position,), ok = checked_positions(context, what, [index], [Const(I32, size)])
    builder = context.builder
    matches = [builder.with_number("eq", position, k) for k in range(size)]
    return [builder.op("and", match, ok) for match in matches] if as_atom(index).type.bits == 64 else matches


def _item(context: Context, lvalue: LValue, of: Aggregate, index: Value) -> LValue | Value:
    members = _members(of)
    if (position := _constant_index(index, len(members), str(of))) is not None:
        return lvalue.narrowed(members[position][0], [(TRUE, members[position][1])])
    if any(item is not members[0][0] for item, _ in members):
        items = lvalue.read()
        assert isinstance(items, tuple)
        return _tuple_item(context, items, index)
    conditions = _index_conditions(context, index, len(members), f"a {of}")
    return lvalue.narrowed(members[0][0], [(when, ids) for when, (_, ids) in zip(conditions, members, strict=True)])


def _tuple_item(context: Context, items: tuple[Value, ...], index: Value) -> Value:
    if (position := _constant_index(index, len(items), describe(items))) is not None:
        return items[position]
    if not items or not find_value_type(items):
        raise CompileError(
            "a run-time index needs a tuple of numbers, vectors or structs", hint="loop over the tuple, or use unroll"
        )
    common = items[0]
    with context.builder.block():
        for item in items:
            common = select(context, TRUE, common, item)
    of = type_of(common)
    result: Value = weak.typed_zero(context, of)
    for when, item in zip(_index_conditions(context, index, len(items), "a tuple"), items, strict=True):
        result = select(context, when, weak.materialize(context, item, of), result)
    return result


def _block(context: Context, lvalue: LValue, of: Aggregate, indices: Sequence[Value]) -> LValue:
    """The part of a vector or matrix that slices and integers select, such as the column `m[:, c]`."""
    if len(indices) > len(of.shape):
        raise CompileError(f"a {of} can't take {len(indices)} indices")
    options: list[tuple[Atom, list[int]]] = [(TRUE, [0])]
    shape = []
    for index, size in zip_longest(indices, of.shape, fillvalue=None):
        assert size is not None
        choices: list[tuple[Atom, Sequence[int]]]
        if index is None or isinstance(index, Slice):
            choices = [(TRUE, range(size)[compile_time_slice(index)] if index else range(size))]
            shape.append(len(choices[0][1]))
        elif (position := _constant_index(index, size, str(of))) is not None:
            choices = [(TRUE, [position])]
        else:
            choices = [(when, [k]) for k, when in enumerate(_index_conditions(context, index, size, f"a {of}"))]
        options = [
            (context.builder.op("and", outer, inner), [leaf * size + k for leaf in leaf_ids for k in positions])
            for outer, leaf_ids in options
            for inner, positions in choices
        ]
    if min(shape) < 2:
        raise CompileError(f"this slice of a {of} has a size below 2", hint="take one row or component by its index")
    return lvalue.narrowed(shaped_type(tuple(shape), leaves(of)[0][0]), options)
