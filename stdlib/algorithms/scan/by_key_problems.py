"""Segmented scans, over runs of equal keys. The first item of a run is its head, and values are (heads, value) pairs.

Arithmetic bounds these rather than memory, so they test the head flags where the operator would count and compare.
"""

from __future__ import annotations

from typing import Any, Generic, TypeAlias

from shoal.dsl.builtins import lanes
from shoal.dsl.builtins.lanes import id as subgroup_id
from shoal.dsl.intrinsics import assume, group_threads, static, subgroup_inclusive_sum
from shoal.dsl.language import clz, popcount, shared, unroll
from shoal.dsl.scalars import BOOL, I32
from shoal.dsl.types import ValueType, tuple_type, u32
from shoal.stdlib.algorithms.scan.flags import Flags
from shoal.stdlib.algorithms.scan.problems import Flagged, ScanProblem, Writer, always_fits, write_count
from shoal.stdlib.collectives.tile_load import registers_for
from shoal.stdlib.core.element_ops import capacity, combine, join, put, put_vector
from shoal.stdlib.core.hints import BinaryOp, T, U, Writable
from shoal.stdlib.core.integers import powers_of_two
from shoal.stdlib.core.outputs import Output
from shoal.stdlib.core.views import Input, element_of

_Pair: TypeAlias = tuple[int, T]  # for a range of items: its heads, and the aggregate from its last head on
_Items: TypeAlias = tuple[tuple[U, T], ...]  # keys with their values
_MIN_UNSTAGED_RUN = 7  # the mean length below which scattered stores cost more than reading a span again


class SegmentedOp(Generic[T]):
    """Blelloch's segmented operator: `op` on pairs, restarting at each head. Heads are a count or else a flag."""

    def __init__(self, op: BinaryOp[T], counts_heads: bool) -> None:
        self.op, self.counts_heads = op, counts_heads

    def __call__(self, left: _Pair[T], right: _Pair[T]) -> _Pair[T]:
        return self.combine(left, right, right[0])

    def combine(self, left: _Pair[T], right: _Pair[T], restarts: int) -> _Pair[T]:
        heads = left[0] + right[0] if self.counts_heads else left[0] | right[0]
        return heads, join(self.op, not restarts, left[1], right[1])


class _SegmentedScan(ScanProblem[U, _Pair[T]]):
    """`init` goes in front of each run."""

    op: SegmentedOp[T]

    def __init__(
        self, source: Input, heads: Flags, op: SegmentedOp[T], value: ValueType, init: T | None, out: Output = ()
    ) -> None:
        super().__init__(source, heads, op, tuple_type(I32 if op.counts_heads else BOOL, value), None, out)
        self.init = init

    def values_of(self, vector: Flagged[U]) -> tuple[_Pair[T], ...]:
        items, flags = vector
        return tuple(self._pair(items[k], flags[k]) for k in range(len(items)))

    def _pair(self, item: Any, is_head: bool) -> _Pair[T]:
        value = item[1] if self.op.counts_heads else item
        if self.init is not None and is_head:
            value = combine(self.op.op, self.init, value)
        return int(is_head) if self.op.counts_heads else is_head, value

    def append(self, prefix: _Pair[T], value: _Pair[T], flag: bool) -> _Pair[T]:
        return self.op.combine(prefix, value, flag)

    def reduce_vector(self, vector: Flagged[U]) -> _Pair[T]:
        values, flags = self.values_of(vector), vector[1]
        aggregate = values[0]
        for k in unroll(1, len(values)):
            aggregate = self.append(aggregate, values[k], flags[k])
        heads = sum(u32(1 << k) if flags[k] else u32(0) for k in unroll(len(flags)))
        return int(popcount(heads)) if self.op.counts_heads else heads != 0, aggregate[1]

    def scan_lanes(self, aggregate: _Pair[T], valid: int, width: int) -> tuple[_Pair[T], _Pair[T]]:
        """One ballot tells each lane how far back its run reaches, so heads needn't be shuffled with the values."""
        heads, inclusive = aggregate
        lane = lanes.lane()
        head_lanes = lanes.ballot(bool(heads)) << 31 - lane  # this lane's is the top bit
        reach = min(int(clz(head_lanes)), lane) if lane < valid else 0
        for distance in static(powers_of_two, width):
            inclusive = join(self.op.op, distance <= reach, lanes.shuffle_up(inclusive, distance), inclusive)
        exclusive = lanes.shuffle_up(inclusive, 1)
        if self.op.counts_heads:
            head_count = subgroup_inclusive_sum(heads)
            return (head_count - heads, exclusive), (head_count, inclusive)
        return (head_lanes << 1 != u32(0), exclusive), (head_lanes != u32(0), inclusive)


class ScanByKey(_SegmentedScan[T, T]):
    """An inclusive or exclusive scan of each run."""

    def __init__(
        self, source: Input, heads: Flags, out: Output, op: BinaryOp[T], init: T | None, exclusive: bool
    ) -> None:
        super().__init__(source, heads, SegmentedOp(op, counts_heads=False), element_of(source), init, out)
        self.exclusive = exclusive

    def write(self, first: int, items: tuple[T, ...], flags: tuple[bool, ...], prefixes: tuple[_Pair[T], ...]) -> None:
        if self.exclusive:
            results = tuple(self.init if flags[k] else prefixes[k][1] for k in range(len(items)))
        else:
            results = tuple(prefix[1] for prefix in prefixes[1:])
        put_vector(self.aligned_out, first, results)


class ReduceByKey(_SegmentedScan[tuple[U, T], T]):
    """Items are (key, value) pairs. Each head writes its own key, and the aggregate of the run before it."""

    needs_aggregate = True

    def __init__(
        self,
        pairs: Input,
        heads: Flags,
        op: BinaryOp[T],
        init: T | None,
        value: ValueType,
        outs: tuple[Output, Output],
        count_out: Writable[int],
    ) -> None:
        super().__init__(pairs, heads, SegmentedOp(op, counts_heads=True), value, init)
        self.keys_out, self.values_out = outs
        self.count_out, self.always_fits = count_out, always_fits(outs, pairs)

    def _room(self) -> int:
        return min(capacity(self.keys_out), capacity(self.values_out))

    def _write_head(self, run: int, key: U, previous_aggregate: T, may_be_first: bool) -> None:
        if self.always_fits or run < self._room():
            put(self.keys_out, run, key)
            if not may_be_first or run > 0:
                put(self.values_out, assume(run, low=1) - 1, previous_aggregate)

    def write(self, first: int, items: _Items[U, T], flags: tuple[bool, ...], prefixes: tuple[_Pair[T], ...]) -> None:
        run = prefixes[1][0] - int(flags[0])
        for k in unroll(len(items)):
            if flags[k]:
                self._write_head(run, items[k][0], prefixes[k][1], k == 0)
                run += 1

    def is_worth_staging(self, aggregate: _Pair[T], count: int) -> bool:
        return bool(aggregate[0] > count // _MIN_UNSTAGED_RUN)

    def stripe_writer(self, vector_width: int, staging_bytes: int) -> Writer[tuple[U, T], _Pair[T]]:
        """Stages the results in shared memory, a window at a time, so that their stores are coalesced."""
        width, subgroups = lanes.size(), group_threads() // lanes.size()
        window = min(staging_bytes // (subgroups * 4 * static(registers_for, self.item_type)), width * vector_width)
        if width == 1 or window < width:
            return self.write
        staged, base = shared(self.item_type, subgroups * window), subgroup_id() * window

        def write(first: int, items: _Items[U, T], flags: tuple[bool, ...], prefixes: tuple[_Pair[T], ...]) -> None:
            own_run = prefixes[1][0] - int(flags[0])
            run, end = lanes.broadcast(own_run, 0), lanes.broadcast(prefixes[-1][0], width - 1)
            while run < end:
                slot = own_run - run
                for k in unroll(vector_width):
                    if flags[k]:
                        if u32(slot) < window:
                            staged[base + slot] = items[k][0], prefixes[k][1]
                        slot += 1
                lanes.barrier()
                count = min(end - run, window)
                slot = lanes.lane()
                while slot < count:
                    key, aggregate = staged[base + slot]
                    self._write_head(run + slot, key, aggregate, True)
                    slot += width
                lanes.barrier()
                run += count

        return write

    def finish(self, aggregate: _Pair[T]) -> None:
        runs, last = aggregate
        if runs <= capacity(self.values_out):
            put(self.values_out, runs - 1, last)
        write_count(self.count_out, runs, self._room(), self.always_fits)
