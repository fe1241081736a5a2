"""What the one scan engine can be asked to do. All methods but `__init__` are kernel code.

A job reads items and marks some of them. It lifts each item to a value, the engine scans the values, and the job
writes what it likes from the totals before and after each item.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.intrinsics import require
from shoal.dsl.language import unroll
from shoal.dsl.scalars import I32
from shoal.dsl.types import ValueType
from shoal.stdlib.algorithms.scan.flags import Marks
from shoal.stdlib.collectives.reduce_scan import subgroup_scan
from shoal.stdlib.collectives.span_reduce import Fold
from shoal.stdlib.collectives.tile_load import load_vector
from shoal.stdlib.core.element_ops import capacity, combine, put, put_vector, tree_reduce
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operands import Output, columns_of
from shoal.stdlib.core.operator_traits import Operator, commutes
from shoal.stdlib.core.views import Input, element_of

_NO_MARKS = Marks()
_ZERO = np.int32(0)


class Job(Fold):
    counts = False  # its values are its marks, as 0 and 1
    closes = False  # it wants the total of everything

    def __init__(
        self, source: Input, marks: Marks, op: Operator, dtype: ValueType, seed: Any = None, in_runs: Output = ()
    ) -> None:
        """`seed` comes before all values. `in_runs` is what it writes at the places from which it reads."""
        super().__init__(source, op, dtype, commutes(op, dtype))
        self.item, self.marks, self.seed, self.in_runs = element_of(source), marks, seed, in_runs

    def read(self, first: int, run: int) -> tuple[tuple[Any, ...], tuple[bool, ...]]:
        items = load_vector(self.source, first, run)
        return items, self.marks.of(first, items)

    def values(self, first: int, run: int) -> tuple[Any, ...]:
        items, marks = self.read(first, run)
        return self.lifted(items, marks)

    def lifted(self, items: tuple[Any, ...], marks: tuple[bool, ...]) -> tuple[Any, ...]:
        return items

    def followed_by(self, total: Any, value: Any, mark: bool) -> Any:
        """`total`, and then one item's value."""
        return combine(self.op, total, value)

    def total_of(self, items: tuple[Any, ...], marks: tuple[bool, ...]) -> Any:
        return tree_reduce(self.op, self.lifted(items, marks))

    def across_lanes(self, own: Any, live: int, width: int) -> tuple[Any, Any]:
        """The totals of the lanes before this one, and through it."""
        return subgroup_scan(own, self.op, live, width, width)

    def write(self, first: int, items: tuple[Any, ...], marks: tuple[bool, ...], totals: tuple[Any, ...]) -> None:
        """Item k lies between totals k and k + 1. Without a seed, the very first total means nothing."""
        raise NotImplementedError

    def is_crowded(self, total: Any, count: int) -> bool:
        """Whether `count` items with this total have so many results that `row_writer` is worth reading them again."""
        return False

    def row_writer(self, run: int, shared_bytes: int) -> Any:
        """As `write`, for rows in which every lane has a run. It may take that much of the group's shared memory."""
        return self.write

    def close(self, total: Any) -> None:
        raise NotImplementedError


class Scan(Job):
    def __init__(self, source: Input, out: Output, op: Operator, init: Any, exclusive: bool) -> None:
        super().__init__(source, _NO_MARKS, op, element_of(source), init, out)
        self.exclusive = exclusive

    def write(self, first: int, items: tuple[Any, ...], marks: tuple[bool, ...], totals: tuple[Any, ...]) -> None:
        put_vector(self.in_runs, first, totals[:-1] if self.exclusive else totals[1:])


def has_room(out: Output, source: Input) -> bool:
    """On the host: whether any selection fits. Its kernel then has no error for a read-back to look for."""
    return all(column.shape[0] >= source.shape[0] for column in columns_of(out))


def report_count(job: Any, count: int, room: int) -> None:
    if not job.has_room:
        require(count <= room, "value", f"the result has {count} elements, but out has room for {room}")
    job.count_out[0] = min(count, room)


class Select(Job):
    """Packs the marked items into `out`, and the others into `rest` if there is one."""

    counts = closes = True

    def __init__(self, source: Input, marks: Marks, out: Output, count_out: Any, rest: Output = None) -> None:
        super().__init__(source, marks, add, I32, _ZERO)
        self.out, self.count_out, self.rest = out, count_out, rest
        self.has_room = has_room(out if rest is None else (out, rest), source)

    def lifted(self, items: tuple[Any, ...], marks: tuple[bool, ...]) -> tuple[Any, ...]:
        return tuple(int(mark) for mark in marks)

    def write(self, first: int, items: tuple[Any, ...], marks: tuple[bool, ...], totals: tuple[Any, ...]) -> None:
        for k in unroll(len(items)):
            if marks[k] & (self.has_room or totals[k] < capacity(self.out)):
                put(self.out, totals[k], items[k])
            if self.rest is not None:
                place = first + k - totals[k]
                if not marks[k] and (self.has_room or place < capacity(self.rest)):
                    put(self.rest, place, items[k])

    def close(self, total: Any) -> None:
        report_count(self, total, capacity(self.out))
        if self.rest is not None and not self.has_room:
            room, left = capacity(self.rest), len(self.source) - total
            require(left <= room, "value", f"the result has {left} elements, but out[1] has room for {room}")
