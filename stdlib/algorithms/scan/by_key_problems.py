"""The scan engine's jobs on runs of equal keys, whose values are (heads, total) pairs.

Arithmetic bounds these rather than memory, so they go by the marks where the operator would count and compare heads.
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import assume, group_threads, static, subgroup_inclusive_sum
from shoal.dsl.language import clz, popcount, shared, unroll
from shoal.dsl.scalars import BOOL, I32
from shoal.dsl.types import ValueType, tuple_type, u32
from shoal.stdlib.algorithms.scan.flags import Marks
from shoal.stdlib.algorithms.scan.problems import Job, has_room, report_count
from shoal.stdlib.collectives.reduce_scan import powers_of_two
from shoal.stdlib.collectives.tile_load import registers_for
from shoal.stdlib.core.element_ops import capacity, combine, join, put, put_vector
from shoal.stdlib.core.operands import Output
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.views import Input, element_of

_CROWDED_RUN = 7  # the mean length below which scattered stores cost more than reading a span again


class Restarting:
    """An operator on (heads, total) pairs, whose total starts again at each head. Heads are a flag or a count."""

    def __init__(self, op: Operator, counts: bool) -> None:
        self.op, self.counts = op, counts

    def __call__(self, left: Any, right: Any) -> Any:
        return self.after(left, right, right[0])

    def after(self, left: Any, right: Any, restarts: Any) -> Any:
        heads = left[0] + right[0] if self.counts else left[0] | right[0]
        return heads, join(self.op, not restarts, left[1], right[1])


class _JobOnRuns(Job):
    op: Restarting

    def __init__(
        self, source: Input, heads: Marks, op: Restarting, value: ValueType, init: Any, in_runs: Output = ()
    ) -> None:
        super().__init__(source, heads, op, tuple_type(I32 if op.counts else BOOL, value), None, in_runs)
        self.init = init

    def lifted(self, items: tuple[Any, ...], marks: tuple[bool, ...]) -> tuple[Any, ...]:
        return tuple(self._lift(items[k], marks[k]) for k in range(len(items)))

    def _lift(self, item: Any, is_head: bool) -> Any:
        value = item[1] if self.op.counts else item
        if self.init is not None and is_head:
            value = combine(self.op.op, self.init, value)
        return int(is_head) if self.op.counts else is_head, value

    def followed_by(self, total: Any, value: Any, mark: bool) -> Any:
        return self.op.after(total, value, mark)

    def total_of(self, items: tuple[Any, ...], marks: tuple[bool, ...]) -> Any:
        values = self.lifted(items, marks)
        total = values[0]
        for k in unroll(1, len(values)):
            total = self.followed_by(total, values[k], marks[k])
        heads = sum(u32(1 << k) if marks[k] else u32(0) for k in unroll(len(marks)))
        return int(popcount(heads)) if self.op.counts else heads != 0, total[1]

    def across_lanes(self, own: Any, live: int, width: int) -> tuple[Any, Any]:
        """One ballot tells each lane how far back its run reaches, so heads needn't travel with the totals."""
        heads, total = own
        lane = lanes.lane()
        with_heads = lanes.ballot(bool(heads)) << 31 - lane  # this lane's is the top bit
        reach = min(int(clz(with_heads)), lane) if lane < live else 0
        for distance in static(powers_of_two, width):
            total = join(self.op.op, distance <= reach, lanes.shuffle_up(total, distance), total)
        earlier = lanes.shuffle_up(total, 1)
        if self.op.counts:
            through = subgroup_inclusive_sum(heads)
            return (through - heads, earlier), (through, total)
        return (with_heads << 1 != u32(0), earlier), (with_heads != u32(0), total)


class ScanOfRuns(_JobOnRuns):
    def __init__(self, source: Input, heads: Marks, out: Output, op: Operator, init: Any, exclusive: bool) -> None:
        super().__init__(source, heads, Restarting(op, counts=False), element_of(source), init, out)
        self.exclusive = exclusive

    def write(self, first: int, items: tuple[Any, ...], marks: tuple[bool, ...], totals: tuple[Any, ...]) -> None:
        if self.exclusive:
            put_vector(self.in_runs, first, tuple(self.init if marks[k] else totals[k][1] for k in range(len(items))))
        else:
            put_vector(self.in_runs, first, tuple(total[1] for total in totals[1:]))


class ReduceRuns(_JobOnRuns):
    """Items are (key, value) pairs. Each head writes its key, and the total of the run before it."""

    closes = True

    def __init__(
        self, pairs: Input, heads: Marks, op: Operator, init: Any, value: ValueType, outs: Output, count_out: Any
    ) -> None:
        super().__init__(pairs, heads, Restarting(op, counts=True), value, init)
        self.keys_out, self.values_out = outs
        self.count_out, self.has_room = count_out, has_room(outs, pairs)

    def _room(self) -> int:
        return min(capacity(self.keys_out), capacity(self.values_out))

    def _begin(self, number: int, key: Any, total_before: Any, may_be_first: bool) -> None:
        if self.has_room or number < self._room():
            put(self.keys_out, number, key)
            if not may_be_first or number > 0:
                put(self.values_out, assume(number, low=1) - 1, total_before)

    def write(self, first: int, items: tuple[Any, ...], marks: tuple[bool, ...], totals: tuple[Any, ...]) -> None:
        number = totals[1][0] - int(marks[0])
        for k in unroll(len(items)):
            if marks[k]:
                self._begin(number, items[k][0], totals[k][1], k == 0)
                number += 1

    def is_crowded(self, total: Any, count: int) -> bool:
        return bool(total[0] > count // _CROWDED_RUN)

    def row_writer(self, run: int, shared_bytes: int) -> Any:
        """Results go through shared memory, a window at a time. Straight from the lanes, each store would be alone."""
        width, subgroups = lanes.size(), group_threads() // lanes.size()
        window = min(shared_bytes // (subgroups * 4 * static(registers_for, self.item)), width * run)
        if width == 1 or window < width:
            return self.write
        staged, own = shared(self.item, subgroups * window), lanes.id() * window

        def write(first: int, items: tuple[Any, ...], marks: tuple[bool, ...], totals: tuple[Any, ...]) -> None:
            before = totals[1][0] - int(marks[0])
            number, end = lanes.broadcast(before, 0), lanes.broadcast(totals[-1][0], width - 1)
            while number < end:
                slot = before - number
                for k in unroll(run):
                    if marks[k]:
                        if u32(slot) < window:
                            staged[own + slot] = items[k][0], totals[k][1]
                        slot += 1
                lanes.barrier()
                count = min(end - number, window)
                slot = lanes.lane()
                while slot < count:
                    key, total = staged[own + slot]
                    self._begin(number + slot, key, total, True)
                    slot += width
                lanes.barrier()
                number += count

        return write

    def close(self, total: Any) -> None:
        runs, last = total
        if runs <= capacity(self.values_out):
            put(self.values_out, runs - 1, last)
        report_count(self, runs, self._room())
