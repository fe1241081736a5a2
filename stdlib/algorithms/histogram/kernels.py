"""Privatised histograms: each group adds ones or weights into bins of its own, and those to the result at the end.

Sums in `f32` are compensated: beside each lies the sum of its rounding errors, which is added last.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.intrinsics import assume, group_threads, local_index, type_of
from shoal.dsl.language import atomic, barrier, global_id, group_count, group_id, shared
from shoal.dsl.scalars import F32, F64, I8, I32, U8, U32
from shoal.dsl.types import Const, ValueType, f32, tuple_type, u8, u32
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.histogram.binning import NO_BIN, BinRule
from shoal.stdlib.algorithms.scatter.kernels import scatter_into
from shoal.stdlib.collectives.compensated_sum import add_atomically, two_sum
from shoal.stdlib.collectives.tile_load import MAX_VECTOR_WIDTH, load_striped, max_vector_width
from shoal.stdlib.core.creation import zeros, zeros_like
from shoal.stdlib.core.hints import Readable, T, Writable
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.policies import BANKS, Policies
from shoal.stdlib.core.views import Input, Map, View, Zip, converted, element_of

_GOLDEN_RATIO = 0x9E3779B1  # as a share of 2**32: multiples of it spread out, whatever their stride
_BYTE_VALUES = 256


@dataclass(frozen=True)
class HistogramPolicy:
    threads: int  # 1 for threads that work alone, each with a row of bins in global memory
    rows: int = 1  # vector loads that a thread makes before it counts any
    words: int = 0  # of shared memory; with more bins than fit, half of it is a cache
    groups: int = 2048  # at most
    chunk: int = 0  # the fewest elements that are worth a set of bins


POLICIES = Policies(
    "histogram",
    gpu=HistogramPolicy(threads=512, rows=4, words=257 * BANKS),
    cpu=HistogramPolicy(threads=1, chunk=1 << 16),
    emulated=HistogramPolicy(threads=64, words=1024, groups=1 << 15, chunk=4096),
)


def _binned(rule: BinRule, item: Any) -> tuple[u32, float]:
    """An item is a value, or a value and its weight."""
    if isinstance(item, tuple):
        return rule.bin_of(item[0]), item[1]
    return rule.bin_of(item), 1


def _corrected(sums: Readable[float], errors: Writable[float] | None, index: int) -> float:
    return sums[index] if errors is None else sums[index] + errors[index]


def _for_own_items(items: Readable[object], count: Callable[[object], None], rows: int, width: int) -> None:
    """Calls `count` on this thread's items, in a grid-stride loop over tiles."""
    thread, threads, group, groups = local_index(), group_threads(), group_id(), assume(group_count(), low=1)
    tile = threads * rows * width
    tiles = len(items) // tile
    for index in range(group, tiles, groups):
        for row in load_striped(items, index * tile, thread, threads, rows, width):
            for item in row:
                count(item)
    step = assume(groups * threads, low=1)
    for offset in range(group * threads + thread, len(items) - tiles * tile, step):
        count(items[tiles * tile + offset])


@kernel
def _privatized_histogram(
    items: Readable[object],
    rule: BinRule,
    totals: Writable[float],
    errors: Writable[float] | None,
    copy_bits: u32,
    words: Const[int],
    rows: Const[int],
    width: Const[int],
    by_byte: Const[bool],
) -> None:
    """Each bin has several copies side by side, and a lane keeps to one: with 32, no two lanes meet in a bank.

    Values that have no bin go to a spare one, which saves a branch. With `by_byte` there is a bin for each value of a
    byte instead, and the rule is applied to those at the end.
    """
    slots = shared(totals.dtype, words)
    slot_errors = None if errors is None else shared(totals.dtype, words)
    thread, threads = local_index(), group_threads()
    bins, shift = _BYTE_VALUES if by_byte else len(totals), copy_bits & 31
    copies = 1 << shift
    own_copy = u32(thread & copies - 1)
    for slot in range(thread, bins + (not by_byte) << shift, threads):
        slots[slot] = 0
        if slot_errors is not None:
            slot_errors[slot] = 0
    barrier()

    def count(item: Any) -> None:
        if by_byte:
            atomic.add(slots, (u32(u8(item)) << shift) + own_copy, 1)
        else:
            found, amount = _binned(rule, item)
            add_atomically(slots, slot_errors, (min(found, u32(bins)) << shift) + own_copy, amount)

    _for_own_items(items, count, rows, width)
    barrier()

    for bin_index in range(thread, bins, threads):
        total = totals.dtype(0)
        for copy in range(copies):
            total += _corrected(slots, slot_errors, (bin_index << shift) + (copy + thread & copies - 1))
        if total != 0:
            found = rule.bin_of(items.dtype(bin_index)) if by_byte else u32(bin_index)
            if found != NO_BIN:
                add_atomically(totals, errors, found, total)


@kernel
def _cached_histogram(
    items: Readable[object],
    rule: BinRule,
    totals: Writable[float],
    errors: Writable[float] | None,
    bits: Const[int],
    width: Const[int],
) -> None:
    """For more bins than fit. Each slot goes to the first bin that asks for it, and the others use global memory.

    Common bins tend to ask first, and they are the ones whose atomics would otherwise queue up.
    """
    owners, slots = shared(u32, 1 << bits), shared(totals.dtype, 1 << bits)
    slot_errors = None if errors is None else shared(totals.dtype, 1 << bits)
    for slot in range(local_index(), len(slots), group_threads()):
        owners[slot], slots[slot] = NO_BIN, 0
        if slot_errors is not None:
            slot_errors[slot] = 0
    barrier()

    def count(item: object) -> None:
        found, amount = _binned(rule, item)
        if found != NO_BIN:
            slot = found * _GOLDEN_RATIO >> 32 - bits
            owner = atomic.load(owners, slot)
            if owner == NO_BIN:
                owner = atomic.cas(owners, slot, NO_BIN, found)
            if owner in (found, NO_BIN):
                add_atomically(slots, slot_errors, slot, amount)
            else:
                add_atomically(totals, errors, found, amount)

    _for_own_items(items, count, 1, width)
    barrier()
    for slot in range(local_index(), len(slots), group_threads()):
        if owners[slot] != NO_BIN:
            add_atomically(totals, errors, owners[slot], _corrected(slots, slot_errors, slot))


@kernel(group_size=1)
def _chunk_histograms(
    items: Readable[object], rule: BinRule, partial: Any, errors: Writable[float] | None, chunk: int
) -> None:
    """For CPUs: each thread counts a chunk into its own row of `partial`, without atomics."""
    worker = group_id()
    first, bins = assume(worker * chunk, low=0), partial[worker]
    for i in range(first, first + min(chunk, len(items) - first)):
        found, amount = _binned(rule, items[i])
        if found != NO_BIN:
            if errors is None:
                bins[found] += amount
            else:
                bins[found], errors[worker, found] = two_sum(bins[found], amount + errors[worker, found])


@kernel
def _sum_chunk_histograms(partial: Any, totals: Writable[float]) -> None:
    bin_index, total, error = global_id(), partial.dtype(0), partial.dtype(0)
    for worker in range(len(partial)):
        if partial.dtype == f32:
            total, error = two_sum(total, partial[worker, bin_index] + error)
        else:
            total += partial[worker, bin_index]
    totals[bin_index] = total


class _Bins(View):
    """Each value's bin, and its weight; those that have none add nothing to the first."""

    def __init__(self, items: Input, rule: BinRule, weight: ValueType) -> None:
        super().__init__((items,), items.shape, tuple_type(I32, weight))
        self._rule = rule

    def _at(self, *index: int) -> Any:
        found, amount = _binned(self._rule, self._sources[0][index])
        return (int(found), amount) if found != NO_BIN else (0, type_of(amount)(0))


def accumulate_histogram(values: Input, weights: Input | None, rule: BinRule, totals: Array, call: LibraryCall) -> None:
    """Adds into `totals`, which start as zeros. `values` and `weights` are flat."""
    items = values if weights is None else Zip((values, converted(weights, element_of(totals))))
    target, count, bins = call.device._target, values.size, totals.size
    policy = POLICIES.pick(target)
    is_float = totals.dtype.kind == "f"
    words = min(policy.words, target.limits.max_shared_bytes // 4) // (2 if is_float else 1)
    by_byte = element_of(items) in (I8, U8)
    needed = _BYTE_VALUES if by_byte else bins + 1
    if not count:
        return
    if policy.threads == 1:
        chunk = min(count, max(policy.chunk, 8 * bins, ceil_div(count, policy.groups)))
        summed = F64 if is_float and target.has("f64") else element_of(totals)  # which is quicker than compensating
        partial = zeros((ceil_div(count, chunk), bins), summed, device=call.device)
        _chunk_histograms.groups[len(partial)](
            items, rule, partial, zeros_like(partial) if summed is F32 else None, chunk
        )
        _sum_chunk_histograms[bins](partial, totals)
    elif element_of(totals) not in (I32, U32, F32):
        _add_by_scatter(_Bins(items, rule, element_of(totals)), totals, call)
    else:
        threads, width = min(policy.threads, target.limits.max_group_size), max_vector_width(items)
        width = WIDEST_ACCESS if by_byte and width == MAX_VECTOR_WIDTH else width
        groups = min(policy.groups, ceil_div(count, max(policy.chunk, threads * policy.rows * width)))
        errors = zeros_like(totals) if is_float else None
        if needed > words:
            launch = _cached_histogram.options(group_size=threads).groups[groups]
            launch(items, rule, totals, errors, (words // 4).bit_length() - 1, width)
        else:
            copy_bits = min(BANKS, words // needed).bit_length() - 1
            launch = _privatized_histogram.options(group_size=threads).groups[groups]
            launch(items, rule, totals, errors, copy_bits, words, policy.rows, width, by_byte)
        if errors is not None:
            totals += errors


def _first(found: int, _: object) -> int:
    return found


def _second(_: int, amount: T) -> T:
    return amount


def _add_by_scatter(pairs: Input, totals: Array, call: LibraryCall) -> None:
    """For 64-bit weights, which shared memory has no atomic addition for."""
    scatter_into(totals, totals.shape, Map(pairs, _second, element_of(totals)), Map(pairs, _first, I32), add, call)
