"""Problem descriptors for the scan's kernels. All their methods but `__init__` are kernel code.

A problem loads items (`U`) and flags some of them. It maps each item to a value (`T`), the kernel scans the values, and
the problem writes what it likes from the prefixes. So scans, compactions and keyed reductions share their kernels.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeAlias

from shoal.dsl.intrinsics import require
from shoal.dsl.language import unroll
from shoal.dsl.scalars import I32
from shoal.dsl.types import ValueType, i32
from shoal.stdlib.algorithms.scan.flags import Flags
from shoal.stdlib.collectives.reduce_scan import subgroup_scan
from shoal.stdlib.collectives.span_reduce import Reduction
from shoal.stdlib.collectives.tile_load import load_vector
from shoal.stdlib.core.element_ops import capacity, combine, put, put_vector, tree_reduce
from shoal.stdlib.core.hints import BinaryOp, T, U, Writable
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operator_traits import commutes
from shoal.stdlib.core.outputs import Output, columns_of
from shoal.stdlib.core.views import Input, element_of

Flagged: TypeAlias = tuple[tuple[U, ...], tuple[bool, ...]]  # a thread's vector of consecutive items, and their flags
Writer: TypeAlias = Callable[[int, tuple[U, ...], tuple[bool, ...], tuple[T, ...]], None]  # as `ScanProblem.write`

_NO_FLAGS = Flags()
_ZERO = i32(0)


class ScanProblem(Reduction[T], Generic[U, T]):
    """`seed` precedes all values. `aligned_out` is written at the indices that are read, so limits the vector width."""

    counts_flags = False  # whether the values are the flags, as 0 and 1, which a ballot can scan
    needs_aggregate = False  # whether `finish` is to be called

    def __init__(
        self, source: Input, flags: Flags, op: BinaryOp[T], dtype: ValueType, seed: T | None, aligned_out: Output = ()
    ) -> None:
        super().__init__(source, op, dtype, commutes(op, dtype))
        self.item_type, self.flags, self.seed, self.aligned_out = element_of(source), flags, seed, aligned_out

    def load(self, first: int, vector_width: int) -> Flagged[U]:
        items: tuple[U, ...] = load_vector(self.source, first, vector_width)
        return items, self.flags.of(first, items)

    def values(self, first: int, vector_width: int) -> tuple[T, ...]:
        return self.values_of(self.load(first, vector_width))

    def values_of(self, vector: Flagged[U]) -> tuple[T, ...]:
        raise NotImplementedError

    def append(self, prefix: T, value: T, flag: bool) -> T:
        """A prefix, extended by one item."""
        return combine(self.op, prefix, value)

    def reduce_vector(self, vector: Flagged[U]) -> T:
        return tree_reduce(self.op, self.values_of(vector))

    def scan_lanes(self, aggregate: T, valid: int, width: int) -> tuple[T, T]:
        """This lane's exclusive and inclusive prefixes, from the aggregates of the lanes' vectors."""
        return subgroup_scan(aggregate, self.op, valid, width, width)

    def write(self, first: int, items: tuple[U, ...], flags: tuple[bool, ...], prefixes: tuple[T, ...]) -> None:
        """Item k's exclusive prefix is `prefixes[k]`, and its inclusive one the next. Item 0's needs a seed."""
        raise NotImplementedError

    def is_worth_staging(self, aggregate: T, count: int) -> bool:
        """Whether `count` items with this aggregate have enough results to be read again for `stripe_writer`."""
        return False

    def stripe_writer(self, vector_width: int, staging_bytes: int) -> Writer[U, T]:
        """A `write` that all lanes call together. It may take that much of the group's shared memory."""
        return self.write

    def finish(self, aggregate: T) -> None:
        """Gets the aggregate of all items, in one thread."""
        raise NotImplementedError


class PrefixScan(ScanProblem[T, T]):
    """An inclusive or exclusive scan of the items themselves."""

    def __init__(self, source: Input, out: Output, op: BinaryOp[T], init: T | None, exclusive: bool) -> None:
        super().__init__(source, _NO_FLAGS, op, element_of(source), init, out)
        self.exclusive = exclusive

    def values_of(self, vector: Flagged[T]) -> tuple[T, ...]:
        return vector[0]

    def write(self, first: int, items: tuple[T, ...], flags: tuple[bool, ...], prefixes: tuple[T, ...]) -> None:
        put_vector(self.aligned_out, first, prefixes[:-1] if self.exclusive else prefixes[1:])


def always_fits(out: Output, source: Input) -> bool:
    """On the host: whether `out` has room for every item. The kernel then has no error for a read-back to look for."""
    return all(column.shape[0] >= source.shape[0] for column in columns_of(out))


def write_count(count_out: Writable[int], count: int, room: int, always_fits: bool) -> None:
    if not always_fits:
        require(count <= room, "value", f"the result has {count} elements, but out has room for {room}")
    count_out[0] = min(count, room)


class Compaction(ScanProblem[U, int]):
    """Stream compaction: packs the flagged items into `out`, and the others into `rejected` if there is one."""

    counts_flags = needs_aggregate = True

    def __init__(
        self, source: Input, flags: Flags, out: Output, count_out: Writable[int], rejected: Output | None = None
    ) -> None:
        super().__init__(source, flags, add, I32, _ZERO)
        self.out, self.count_out, self.rejected = out, count_out, rejected
        self.always_fits = always_fits(out if rejected is None else (out, rejected), source)

    def values_of(self, vector: Flagged[U]) -> tuple[int, ...]:
        return tuple(int(flag) for flag in vector[1])

    def write(self, first: int, items: tuple[U, ...], flags: tuple[bool, ...], prefixes: tuple[int, ...]) -> None:
        for k in unroll(len(items)):
            if flags[k] & (self.always_fits or prefixes[k] < capacity(self.out)):
                put(self.out, prefixes[k], items[k])
            if self.rejected is not None:
                index = first + k - prefixes[k]
                if not flags[k] and (self.always_fits or index < capacity(self.rejected)):
                    put(self.rejected, index, items[k])

    def finish(self, aggregate: int) -> None:
        write_count(self.count_out, aggregate, capacity(self.out), self.always_fits)
        if self.rejected is not None and not self.always_fits:
            room, count = capacity(self.rejected), len(self.source) - aggregate
            require(count <= room, "value", f"the result has {count} elements, but out[1] has room for {room}")
