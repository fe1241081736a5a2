"""What the one scan engine can be asked to do. All methods but `__init__` are kernel code.

A job reads items and marks some of them. It lifts each item to a value, the engine scans the values, and the job
writes what it likes from the totals before and after each item.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.intrinsics import assume, require
from shoal.dsl.language import unroll
from shoal.dsl.scalars import BOOL, I32
from shoal.dsl.types import ValueType, tuple_type
from shoal.stdlib.base.algebra import Operator, commutes
from shoal.stdlib.base.elements import capacity, combine, join, put, put_run
from shoal.stdlib.base.operands import Sink
from shoal.stdlib.base.spans import Fold
from shoal.stdlib.base.tiles import read_run
from shoal.stdlib.base.views import Source, element_of
from shoal.stdlib.operators import add
from shoal.stdlib.scanning.marks import Marks

_NO_MARKS = Marks()
_ZERO = np.int32(0)


class Job(Fold):
    counts = False  # its values are its marks, as 0 and 1
    closes = False  # it wants the total of everything

    def __init__(
        self, source: Source, marks: Marks, op: Operator, dtype: ValueType, seed: Any = None, in_runs: Sink = ()
    ) -> None:
        """`seed` comes before all values. `in_runs` is what it writes at the places from which it reads."""
        super().__init__(source, op, dtype, commutes(op, dtype))
        self.item, self.marks, self.seed, self.in_runs = element_of(source), marks, seed, in_runs

    def read(self, first: int, run: int) -> tuple[tuple[Any, ...], tuple[bool, ...]]:
        items = read_run(self.source, first, run)
        return items, self.marks.of(first, items)

    def values(self, first: int, run: int) -> tuple[Any, ...]:
        items, marks = self.read(first, run)
        return self.lifted(items, marks)

    def lifted(self, items: tuple[Any, ...], marks: tuple[bool, ...]) -> tuple[Any, ...]:
        return items

    def write(self, first: int, items: tuple[Any, ...], marks: tuple[bool, ...], totals: tuple[Any, ...]) -> None:
        """Item k lies between totals k and k + 1. Without a seed, the very first total means nothing."""
        raise NotImplementedError

    def close(self, total: Any) -> None:
        raise NotImplementedError


class Scan(Job):
    def __init__(self, source: Source, out: Sink, op: Operator, init: Any, exclusive: bool) -> None:
        super().__init__(source, _NO_MARKS, op, element_of(source), init, out)
        self.exclusive = exclusive

    def write(self, first: int, items: tuple[Any, ...], marks: tuple[bool, ...], totals: tuple[Any, ...]) -> None:
        put_run(self.in_runs, first, totals[:-1] if self.exclusive else totals[1:])


class Restarting:
    """An operator on (heads, total) pairs, whose total starts again at each head. Heads are a flag or a count."""

    def __init__(self, op: Operator, counts: bool) -> None:
        self.op, self.counts = op, counts

    def __call__(self, left: Any, right: Any) -> Any:
        heads = left[0] + right[0] if self.counts else left[0] | right[0]
        return heads, join(self.op, not right[0], left[1], right[1])


def _started(op: Operator, init: Any, is_head: bool, value: Any) -> Any:
    if init is None:
        return value
    return combine(op, init, value) if is_head else value


class ScanOfRuns(Job):
    def __init__(self, source: Source, heads: Marks, out: Sink, op: Operator, init: Any, exclusive: bool) -> None:
        super().__init__(source, heads, Restarting(op, counts=False), tuple_type(BOOL, element_of(source)), None, out)
        self.inner_op, self.init, self.exclusive = op, init, exclusive

    def lifted(self, items: tuple[Any, ...], marks: tuple[bool, ...]) -> tuple[Any, ...]:
        return tuple((marks[k], _started(self.inner_op, self.init, marks[k], items[k])) for k in range(len(items)))

    def write(self, first: int, items: tuple[Any, ...], marks: tuple[bool, ...], totals: tuple[Any, ...]) -> None:
        if self.exclusive:
            put_run(self.in_runs, first, tuple(self.init if marks[k] else totals[k][1] for k in range(len(items))))
        else:
            put_run(self.in_runs, first, tuple(total[1] for total in totals[1:]))


def _report_count(count_out: Any, count: int, room: int) -> None:
    require(count <= room, "value", f"the result has {count} elements, but out has room for {room}")
    count_out[0] = min(count, room)


class Select(Job):
    """Packs the marked items into `out`, and the others into `rest` if there is one."""

    counts = closes = True

    def __init__(self, source: Source, marks: Marks, out: Sink, count_out: Any, rest: Sink = None) -> None:
        super().__init__(source, marks, add, I32, _ZERO)
        self.out, self.count_out, self.rest = out, count_out, rest

    def lifted(self, items: tuple[Any, ...], marks: tuple[bool, ...]) -> tuple[Any, ...]:
        return tuple(int(mark) for mark in marks)

    def write(self, first: int, items: tuple[Any, ...], marks: tuple[bool, ...], totals: tuple[Any, ...]) -> None:
        for k in unroll(len(items)):
            if marks[k] & (totals[k] < capacity(self.out)):
                put(self.out, totals[k], items[k])
            if self.rest is not None:
                place = first + k - totals[k]
                if not marks[k] and place < capacity(self.rest):
                    put(self.rest, place, items[k])

    def close(self, total: Any) -> None:
        _report_count(self.count_out, total, capacity(self.out))
        if self.rest is not None:
            room, left = capacity(self.rest), len(self.source) - total
            require(left <= room, "value", f"the result has {left} elements, but out[1] has room for {room}")


class ReduceRuns(Job):
    """Items are (key, value) pairs. Each head writes its key, and the total of the run before it."""

    closes = True

    def __init__(
        self, pairs: Source, heads: Marks, op: Operator, init: Any, value: ValueType, outs: Sink, count_out: Any
    ) -> None:
        super().__init__(pairs, heads, Restarting(op, counts=True), tuple_type(I32, value))
        self.inner_op, self.init, self.count_out = op, init, count_out
        self.keys_out, self.values_out = outs

    def lifted(self, items: tuple[Any, ...], marks: tuple[bool, ...]) -> tuple[Any, ...]:
        return tuple(
            (int(marks[k]), _started(self.inner_op, self.init, marks[k], items[k][1])) for k in range(len(items))
        )

    def write(self, first: int, items: tuple[Any, ...], marks: tuple[bool, ...], totals: tuple[Any, ...]) -> None:
        room = min(capacity(self.keys_out), capacity(self.values_out))
        for k in unroll(len(items)):
            run = assume(totals[k + 1][0], low=1) - 1
            if marks[k] & (run < room):
                put(self.keys_out, run, items[k][0])
                if k > 0 or run > 0:
                    put(self.values_out, run - 1, totals[k][1])

    def close(self, total: Any) -> None:
        runs, last = total
        if runs <= capacity(self.values_out):
            put(self.values_out, runs - 1, last)
        _report_count(self.count_out, runs, min(capacity(self.keys_out), capacity(self.values_out)))
