"""Ways to mark elements: those to select, or those that start a run. `of` is kernel code, for consecutive items."""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import assume
from shoal.stdlib.collectives.tile_load import load_vector
from shoal.stdlib.core.element_ops import apply
from shoal.stdlib.core.operator_traits import Function, Operator
from shoal.stdlib.core.views import Input


class Marks:
    reads: tuple[Input, ...] = ()  # in runs, besides the items

    def of(self, first: int, items: tuple[Any, ...]) -> tuple[bool, ...]:
        return (False,) * len(items)


class Chosen(Marks):
    """The items for which a predicate's truth is `wanted`."""

    def __init__(self, pred: Function, wanted: bool = True) -> None:
        self.pred, self.wanted = pred, wanted

    def of(self, first: int, items: tuple[Any, ...]) -> tuple[bool, ...]:
        return tuple(bool(apply(self.pred, item)) == self.wanted for item in items)


class Masked(Marks):
    """Wherever a mask is nonzero."""

    def __init__(self, mask: Input) -> None:
        self.reads = (mask,)

    def of(self, first: int, items: tuple[Any, ...]) -> tuple[bool, ...]:
        return tuple(bool(value) for value in load_vector(self.reads[0], first, len(items)))


class Heads(Marks):
    """The first of each run of equal keys. `held` says if items are each a "key", or a "pair" that starts with one."""

    def __init__(self, keys: Input, equal: Operator, held: str = "") -> None:
        self.reads, self.equal, self.held = (keys,), equal, held

    def of(self, first: int, items: tuple[Any, ...]) -> tuple[bool, ...]:
        if self.held == "key":
            keys = items
        elif self.held == "pair":
            keys = tuple(item[0] for item in items)
        else:
            keys = load_vector(self.reads[0], first, len(items))
        previous = self.reads[0][max(first - 1, 0)]
        later = tuple(not self.equal(keys[k - 1], keys[k]) for k in range(1, len(keys)))
        return (first == 0 or not self.equal(previous, keys[0]), *later)


class LineStarts(Marks):
    """Every `length`th element."""

    def __init__(self, length: Any) -> None:
        self.length = length  # an i32

    def of(self, first: int, items: tuple[Any, ...]) -> tuple[bool, ...]:
        length = assume(self.length, low=1)
        place = assume(first, low=0) % length
        marks: tuple[bool, ...] = ()
        for _ in items:
            marks = (*marks, place == 0)
            place = 0 if place + 1 == length else place + 1
        return marks
