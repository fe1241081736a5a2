"""Flags on a scan's items: selection flags for a compaction, and head flags for a segmented scan."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from shoal.dsl.intrinsics import assume
from shoal.dsl.types import i32
from shoal.stdlib.collectives.tile_load import load_vector
from shoal.stdlib.core.element_ops import apply
from shoal.stdlib.core.hints import T
from shoal.stdlib.core.operator_traits import Function, Operator
from shoal.stdlib.core.views import Input

ItemForm: TypeAlias = Literal["key", "pair", "other"]  # a "pair" starts with its key


class Flags:
    """Flags no item."""

    inputs: tuple[Input, ...] = ()  # what `of` loads in vectors, besides the items

    def of(self, first: int, items: tuple[T, ...]) -> tuple[bool, ...]:
        """Kernel code: the flags of the consecutive items that start at index `first`."""
        return (False,) * len(items)


class PredicateFlags(Flags):
    """Flags the items for which a predicate's truth is `wanted`."""

    def __init__(self, pred: Function, wanted: bool = True) -> None:
        self.pred, self.wanted = pred, wanted

    def of(self, first: int, items: tuple[T, ...]) -> tuple[bool, ...]:
        return tuple(bool(apply(self.pred, item)) == self.wanted for item in items)


class MaskFlags(Flags):
    """Flags the items at which a mask is nonzero."""

    def __init__(self, mask: Input) -> None:
        self.inputs = (mask,)

    def of(self, first: int, items: tuple[T, ...]) -> tuple[bool, ...]:
        return tuple(bool(value) for value in load_vector(self.inputs[0], first, len(items)))


class HeadFlags(Flags):
    """Flags the first of each run of equal keys. Keys that the items hold aren't loaded a second time."""

    def __init__(self, keys: Input, equal: Operator, item_form: ItemForm) -> None:
        self.inputs, self.equal, self.item_form = (keys,), equal, item_form

    def of(self, first: int, items: tuple[Any, ...]) -> tuple[bool, ...]:
        if self.item_form == "key":
            keys = items
        elif self.item_form == "pair":
            keys = tuple(item[0] for item in items)
        else:
            keys = load_vector(self.inputs[0], first, len(items))
        previous = self.inputs[0][max(first - 1, 0)]
        later = tuple(not self.equal(keys[k - 1], keys[k]) for k in range(1, len(keys)))
        return (first == 0 or not self.equal(previous, keys[0]), *later)


class RowHeadFlags(Flags):
    """Flags the first item of each row of `length`."""

    def __init__(self, length: int) -> None:
        self.length = i32(length)  # typed, so that it is a run-time value

    def of(self, first: int, items: tuple[T, ...]) -> tuple[bool, ...]:
        length = assume(self.length, low=1)
        column = assume(first, low=0) % length
        flags: tuple[bool, ...] = ()
        for _ in items:
            flags = (*flags, column == 0)
            column = 0 if column + 1 == length else column + 1
        return flags
