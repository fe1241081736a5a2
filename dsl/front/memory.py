"""Loads and stores of array elements, vectorised into wide accesses where their alignment allows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.front.buffers import trailing_zeros
from shoal.dsl.front.context import Context
from shoal.dsl.front.control_flow import branch
from shoal.dsl.front.values import NONE, ArrayRef, Value, as_atom, assemble, scalars
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import FALSE, TRUE, Access, Atom, Const, Var
from shoal.dsl.scalars import BOOL, I32, U8, U32, U64, Scalar, unsigned
from shoal.dsl.types import Aggregate, leaves


def mark_written(array: ArrayRef) -> None:
    if array.use:
        array.use.written = True


@dataclass(frozen=True)
class Element:
    """One element of an array: a view with no axes left. A `leaf` is the index of one of its scalars."""

    context: Context
    array: ArrayRef

    def access(self, kind: str, leaf: int, *args: Atom, when: Atom = TRUE, **options: object) -> Atom:
        builder, array = self.context.builder, self.array
        scalar, offset = leaves(array.element)[leaf]
        guard, index = builder.op("and", array.guard, when), array.offset
        if kind not in ("load", "atomic_load"):
            mark_written(array)
        if guard == FALSE:
            return Const(scalar, 0)
        if array.memories[0].space != "buffer":
            return builder.access(kind, array.memories[leaf], scalar, index, *args, guard=guard, **options)
        if array.steps:
            assert isinstance(array.element, Aggregate)
            for step, position in zip(array.steps, np.unravel_index(leaf, array.element.shape), strict=True):
                index = builder.op("add", index, builder.with_number("mul", step, int(position)))
            offset = 0
        stored = U8 if scalar is BOOL else scalar
        given = [builder.cast(arg, stored) for arg in args]
        options |= {"stride": array.unit, "offset": offset, "guard": guard}
        result = builder.access(kind, array.memories[0], stored, index, *given, **options)
        if isinstance(result, Var) and kind == "load":
            self.context.loaded_through[result] = array.use
        return result if kind.endswith("store") else builder.cast(result, scalar)

    def read(self, leaf_ids: Sequence[int]) -> list[Atom]:
        if self._can_vectorize(leaf_ids):
            return _load_wide(self.context, self.array, 1)
        return [self.access("load", leaf) for leaf in leaf_ids]

    def write(self, leaf_ids: Sequence[int], values: Sequence[Atom], when: Atom) -> None:
        if when == TRUE and self._can_vectorize(leaf_ids):
            _store_wide(self.context, self.array, 1, values)
            return
        for leaf, value in zip(leaf_ids, values, strict=True):
            self.access("store", leaf, value, when=when)

    def _can_vectorize(self, leaf_ids: Sequence[int]) -> bool:
        array, layout = self.array, leaves(self.array.element)
        if len(leaf_ids) < 2 or list(leaf_ids) != list(range(len(layout))):
            return False
        has_padding = sum(scalar.size for scalar, _ in layout) < array.element.size
        return not has_padding and _is_aligned(self.context, array, 1) == TRUE


def read_on_entry(context: Context, array: ArrayRef) -> Value:
    """The element of an array with no axes, loaded when the kernel starts, so that any block can use it."""
    with context.builder.elsewhere(context.prologue):
        return assemble(array.element, iter(Element(context, array).read(range(len(leaves(array.element))))))


def _width(array: ArrayRef, count: int) -> int:
    """The bytes in each wide access."""
    total = count * array.element.size
    return min(total & -total, WIDEST_ACCESS)


def _is_aligned(context: Context, first: ArrayRef, count: int) -> Atom:
    """Whether `count` consecutive elements are aligned for wide accesses, and would need fewer of those."""
    width = _width(first, count)
    smallest = min(scalar.size for scalar, _ in leaves(first.element))
    if first.memories[0].space != "buffer" or first.steps or first.guard == FALSE or width < max(4, 2 * smallest):
        return FALSE
    needed = max(0, trailing_zeros(width) - trailing_zeros(first.unit))
    if count == 1 and first.offset.zeros < needed:
        return FALSE
    builder = context.builder
    return builder.with_number("eq", builder.with_number("and", first.offset, (1 << needed) - 1), 0)


def _layout(array: ArrayRef, count: int) -> tuple[list[tuple[Scalar, int]], Scalar]:
    """Each scalar with its offset, and the type in which wide accesses move them."""
    size, own = array.element.size, leaves(array.element)
    layout = [(scalar, k * size + offset) for k in range(count) for scalar, offset in own]
    first = own[0][0]
    return layout, first if first.size >= 4 and all(scalar is first for scalar, _ in own) else U32


def _wide_access(context: Context, array: ArrayRef, count: int, words: Sequence[Atom], kind: str) -> None:
    builder, width, word = context.builder, _width(array, count), words[0].type
    for start in range(0, len(words), width // word.size):
        part = tuple(words[start : start + width // word.size])
        results = tuple(var for var in part if isinstance(var, Var)) if kind == "load" else ()
        where = array.memories[0], word, array.offset, array.unit, start * word.size, array.guard
        builder.body.append(Access(kind, results, () if results else part, *where, span=builder.span))


def _load_wide(context: Context, array: ArrayRef, count: int) -> list[Atom]:
    layout, word = _layout(array, count)
    words = [Var(word) for _ in range(count * array.element.size // word.size)]
    _wide_access(context, array, count, words, "load")
    context.loaded_through.update(dict.fromkeys(words, array.use))
    if all(scalar is word for scalar, _ in layout):
        return list(words)
    return [_unpacked(context.builder, words[offset // 4 :], scalar, offset % 4) for scalar, offset in layout]


def _store_wide(context: Context, array: ArrayRef, count: int, values: Sequence[Atom]) -> None:
    builder = context.builder
    layout, word = _layout(array, count)
    mark_written(array)
    if any(scalar is not word for scalar, _ in layout):
        parts: list[list[Atom]] = [[] for _ in range(count * array.element.size // 4)]
        for (_, offset), value in zip(layout, values, strict=True):
            for k, bits in enumerate(to_words(builder, value)):
                parts[offset // 4 + k].append(builder.with_number("shl", bits, offset % 4 * 8))
        values = [reduce(lambda a, b: builder.op("or", a, b), part or [Const(U32, 0)]) for part in parts]
    _wide_access(context, array, count, values, "store")


def to_words(builder: Builder, value: Atom) -> list[Atom]:
    """A scalar's bits in one `u32`, or in two with the low one first."""
    bits = value if value.type is BOOL else builder.bitcast(value, unsigned(value.type))
    halves = [bits, builder.with_number("shr", bits, 32)] if value.type.bits == 64 else [bits]
    return [builder.cast(half, U32) for half in halves]


def from_words(builder: Builder, words: Sequence[Atom], of: Scalar) -> Atom:
    bits = builder.cast(words[0], unsigned(of))
    if of.bits == 64:
        bits = builder.op("or", bits, builder.with_number("shl", builder.cast(words[1], U64), 32))
    return builder.cast(bits, BOOL) if of is BOOL else builder.bitcast(bits, of)


def _unpacked(builder: Builder, words: Sequence[Atom], of: Scalar, byte: int) -> Atom:
    return from_words(builder, [builder.with_number("shr", words[0], 8 * byte), *words[1:2]], of)


@dataclass(frozen=True)
class ElementRange:
    """`count` elements, `stride` apart, from `first` on. Unknown alignment is tested at run time."""

    context: Context
    first: ArrayRef
    stride: Atom
    count: int

    def _can_vectorize(self) -> Atom:
        if self.stride != Const(I32, self.first.element.size // max(1, self.first.unit)):
            return FALSE
        return _is_aligned(self.context, self.first, self.count)

    def _elements(self) -> list[Element]:
        builder, first = self.context.builder, self.first
        offsets = [
            builder.op("add", first.offset, builder.with_number("mul", self.stride, k)) for k in range(self.count)
        ]
        return [Element(self.context, first.at(offset)) for offset in offsets]

    def read(self) -> tuple[Atom, ...]:
        leaf_ids = range(len(leaves(self.first.element)))
        result = branch(
            self.context,
            self._can_vectorize(),
            lambda: tuple(_load_wide(self.context, self.first, self.count)),
            lambda: tuple(atom for element in self._elements() for atom in element.read(leaf_ids)),
        )
        return tuple(map(as_atom, scalars(result)))

    def write(self, values: Sequence[Atom]) -> None:
        each = len(leaves(self.first.element))

        def wide() -> Value:
            _store_wide(self.context, self.first, self.count, values)
            return NONE

        def singly() -> Value:
            for k, element in enumerate(self._elements()):
                element.write(range(each), values[k * each : (k + 1) * each], TRUE)
            return NONE

        branch(self.context, self._can_vectorize(), wide, singly)
