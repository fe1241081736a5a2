"""One digit pass of Onesweep (Adinets and Merrill, 2022), for devices with subgroups.

A group counts its tile's digits and publishes the counts early, ranks each key straight into its place in shared
memory, and does the decoupled look-back last, when earlier tiles have had time to publish. Occupancy is bound by
registers, so little but the keys is kept from one stage to the next.
"""

from __future__ import annotations

from collections.abc import Callable

from shoal.dsl.intrinsics import ballot_equal, local_index, static, target, type_of
from shoal.dsl.language import atomic, barrier, group_id, local, popcount, shared, unroll
from shoal.dsl.types import Const, i32, u32, u64
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib import group, subgroup
from shoal.stdlib.algorithms.radix_sort.digit_histogram import COUNTS, VARYING
from shoal.stdlib.algorithms.radix_sort.onesweep_look_back import epoch_of, look_back, publish_aggregate, publish_prefix
from shoal.stdlib.algorithms.radix_sort.onesweep_tiles import load_tile, put_field, scatter_columns, scatter_keys, stage
from shoal.stdlib.algorithms.sort_common.policies import RadixPolicy
from shoal.stdlib.collectives.radix_digits import (
    BINS,
    COPY,
    Columns,
    bin_mask_of,
    copy_span,
    digit_count,
    digit_index_of_pass,
    digit_of,
    twiddled,
)
from shoal.stdlib.collectives.tile_policy import item_range
from shoal.stdlib.core.hints import Readable, Writable
from shoal.stdlib.core.ordering import size_of

# The words of `broadcast`, through which one thread tells the group: the tile's index, the digit's position in bits,
# and how many of all keys have a digit below 128.
_TILE, _SHIFT, _LOWER_HALF = range(3)


@kernel
def onesweep_pass(
    sources: Columns,
    targets: Columns,
    histogram: Readable[int],
    tile_status: Writable[int],
    pass_index: i32,
    bin_masks: i32,
    is_float: Const[bool],
    policy: RadixPolicy,
) -> None:
    """Moves one tile of `sources` to its places in `targets`, in the stable order of one digit of the keys."""
    keys, tile_size, own_bins = sources[0], policy.threads * policy.items, BINS // policy.threads
    counters, staged, destinations, broadcast = _shared_memory(sources, policy)
    own_counters = subgroup.id() * BINS

    digit_index = digit_index_of_pass(histogram[VARYING], pass_index, digit_count(keys))
    tile = _acquire_tile(tile_status, pass_index, digit_index, counters, own_counters, broadcast, policy)
    start = tile * tile_size
    count = min(len(keys) - start, tile_size)
    if digit_index < 0:
        if digit_index == COPY:
            copy_span(sources, targets, start, count)
        return

    # For each of this thread's bins: its keys in the whole input, those in this tile, and how far the latter move.
    global_counts, tile_counts, offsets = local(i32, own_bins), local(i32, own_bins), local(i32, own_bins)
    items = load_tile(keys, start, count, policy)
    _load_global_counts(global_counts, histogram, digit_index)
    _count_digits(items, digit_index, counters, own_counters, is_float, policy)
    epoch = epoch_of(pass_index)
    _publish_counts(tile_counts, counters, tile_status, tile, epoch, policy)
    below = _scan_bins(tile_counts, global_counts, broadcast, policy)
    bin_mask = bin_mask_of(digit_index, digit_count(keys), bin_masks)
    _place_bins(offsets, counters, below, global_counts, keys, bin_mask, broadcast, policy)

    shift, zero = _opaque_shift_and_zero(broadcast)

    def digit_of_key(key: int) -> int:
        return digit_of(twiddled(key, is_float), shift)

    ranks = _rank_keys(items, digit_of_key, staged, counters, own_counters, zero, len(sources) > 1, is_float, policy)
    loaded = (items, *_prefetch_values(sources, start, count, policy))
    _locate_bins(destinations, offsets, tile_counts, tile_status, tile, epoch, keys, digit_of_key, counters, policy)
    if len(sources) == 1 and policy.rounds == 1:
        scatter_keys(staged, destinations, targets[0], count, digit_of_key, policy)
    else:
        scatter_columns(loaded, staged, ranks, destinations, sources, targets, start, count, digit_of_key, zero, policy)


def _shared_memory(sources: Columns, policy: RadixPolicy) -> tuple[Writable[int], ...]:
    """A row of BINS counters for each subgroup, the tile in ranked order, each bin's destination, and `broadcast`."""
    cell = u64 if max(static(size_of, source.dtype) for source in sources) == 8 else u32
    counters = shared(i32, policy.threads // subgroup.size() * BINS)
    return counters, shared(cell, policy.threads * policy.items // policy.rounds), shared(i32, BINS), shared(i32, 3)


def _for_own_bins(visit: Callable[[int, int], None], policy: RadixPolicy) -> None:
    """Calls `visit(j, digit)` for each of the consecutive bins that this thread looks after."""
    own_bins = BINS // policy.threads
    if own_bins == 1:
        visit(0, local_index())
    else:
        for j in range(own_bins):
            visit(j, local_index() * own_bins + j)


def _acquire_tile(
    tile_status: Writable[int],
    pass_index: int,
    digit_index: int,
    counters: Writable[int],
    own_counters: int,
    broadcast: Writable[int],
    policy: RadixPolicy,
) -> int:
    """Zeroes the counters, and returns the tile's index: an atomic ticket, unless groups start in order anyway."""
    takes_ticket = not target().has("ordered_groups")
    if local_index() == 0:
        broadcast[_SHIFT] = 8 * digit_index
        if takes_ticket:
            broadcast[_TILE] = atomic.add(tile_status, pass_index, 1)
    for k in item_range(BINS // subgroup.size(), policy):
        counters[own_counters + k * subgroup.size() + subgroup.lane()] = 0
    if takes_ticket:
        barrier()
    else:
        subgroup.barrier()
    return broadcast[_TILE] if takes_ticket else group_id()


def _load_global_counts(global_counts: Writable[int], histogram: Readable[int], digit_index: int) -> None:
    for j in unroll(len(global_counts)):
        global_counts[j] = histogram[COUNTS + digit_index * BINS + local_index() * len(global_counts) + j]


def _count_digits(
    items: Readable[int],
    digit_index: int,
    counters: Writable[int],
    own_counters: int,
    is_float: bool,
    policy: RadixPolicy,
) -> None:
    """Each subgroup makes the histogram of its own keys."""
    for k in item_range(policy.items, policy):
        atomic.add(counters, own_counters + digit_of(twiddled(items[k], is_float), 8 * digit_index), 1)
    barrier()


def _publish_counts(
    tile_counts: Writable[int],
    counters: Readable[int],
    tile_status: Writable[int],
    tile: int,
    epoch: int,
    policy: RadixPolicy,
) -> None:
    """Sums the subgroups' histograms into `tile_counts`, and publishes those for the look-back of later tiles."""

    def publish(j: int, digit: int) -> None:
        tile_counts[j] = sum(counters[s * BINS + digit] for s in unroll(len(counters) // BINS))
        publish_aggregate(tile_status, BINS + digit, tile, tile_counts[j], epoch)

    _for_own_bins(publish, policy)


def _scan_bins(
    tile_counts: Readable[int], global_counts: Readable[int], broadcast: Writable[int], policy: RadixPolicy
) -> Writable[int]:
    """How many keys have a lesser digit than this thread's first bin: in this tile, and in the whole input."""
    below: Writable[int] = local(i32, 2)
    sums = tuple(sum(counts[j] for j in unroll(len(counts))) for counts in (tile_counts, global_counts))
    below[0], below[1] = group.exclusive_scan(sums)
    if local_index() == policy.threads // 2:
        broadcast[_LOWER_HALF] = below[1]
    return below


def _place_bins(
    offsets: Writable[int],
    counters: Writable[int],
    below: Writable[int],
    global_counts: Readable[int],
    keys: Readable[int],
    bin_mask: int,
    broadcast: Readable[int],
    policy: RadixPolicy,
) -> None:
    """Turns each counter into its first key's rank in the tile, and finds each bin's offset from there to the output.

    A tile is always ranked in ascending unsigned order. Descending and signed orders only change the offsets.
    """

    def place(j: int, digit: int) -> None:
        offsets[j] = (len(keys) - below[1] - global_counts[j] if _is_descending(bin_mask) else below[1]) - below[0]
        below[1] += global_counts[j]
        for s in item_range(len(counters) // BINS, policy):
            count = counters[s * BINS + digit]
            counters[s * BINS + digit] = below[0]
            below[0] += count

    _for_own_bins(place, policy)
    barrier()
    if _has_sign_bit(bin_mask):  # negative keys are in the upper half of the bins, so the halves change places
        move = (len(keys) if local_index() < policy.threads // 2 else 0) - broadcast[_LOWER_HALF]
        for j in unroll(len(offsets)):
            offsets[j] += -move if _is_descending(bin_mask) else move


def _is_descending(bin_mask: int) -> int:
    return bin_mask & 1


def _has_sign_bit(bin_mask: int) -> bool:
    """Descending order inverts all bits of the mask and a sign the top one, so no other argument is needed."""
    return bin_mask >> 7 != bin_mask & 1


def _opaque_shift_and_zero(broadcast: Readable[int]) -> tuple[int, int]:
    """The digit's shift, which is below 64, and a zero made from it: values that the driver's compiler can't deduce.

    It would otherwise keep each key's digit, or a float's twiddled bits, in a register from the count to the ranking.
    With a shift that is read anew, and a key that is XORed with this zero, it has to compute them again.
    """
    shift = broadcast[_SHIFT]
    return shift, shift >> 6


def _rank_keys(
    items: Readable[int],
    digit_of_key: Callable[[int], int],
    staged: Writable[int],
    counters: Writable[int],
    own_counters: int,
    zero: int,
    has_values: bool,
    is_float: bool,
    policy: RadixPolicy,
) -> Writable[int]:
    """Stores each key at its rank in `staged`. Returns the ranks, two to a register, if values or rounds need them."""
    ranks: Writable[int] = local(u32, (policy.items + 1) // 2)
    for k in item_range(policy.items, policy):
        key = items[k] ^ type_of(items[k])(zero) if is_float else items[k]
        rank = _multisplit_rank(counters, own_counters, digit_of_key(key))
        stage(staged, rank, key, policy)
        if has_values or policy.rounds > 1:
            put_field(ranks, k, 16, rank)
    return ranks


def _multisplit_rank(counters: Writable[int], own_counters: int, digit: int) -> int:
    """Warp-level multisplit: a ballot for each bit finds the lower lanes that have the same digit, and rank before."""
    peers = (u32(1) << subgroup.lane()) - 1
    for bit in (1, 2, 4, 8, 16, 32, 64, 128):
        peers &= ballot_equal(digit & bit)
    rank = counters[own_counters + digit] + popcount(peers)
    subgroup.barrier()
    atomic.add(counters, own_counters + digit, 1)
    subgroup.barrier()
    return rank


def _prefetch_values(sources: Columns, start: int, count: int, policy: RadixPolicy) -> Columns:
    """The first column of values, if there are registers for it. Its loads are in flight during the look-back."""
    return tuple(load_tile(column, start, count, policy) for column in (sources[1:2] if policy.rounds == 1 else ()))


def _locate_bins(
    destinations: Writable[int],
    offsets: Readable[int],
    tile_counts: Readable[int],
    tile_status: Writable[int],
    tile: int,
    epoch: int,
    keys: Readable[int],
    digit_of_key: Callable[[int], int],
    counters: Writable[int],
    policy: RadixPolicy,
) -> None:
    """Looks back for each bin and publishes its prefix. A key then belongs at its bin's destination plus its rank."""

    def locate(j: int, digit: int) -> None:
        before = look_back(tile_status, tile, digit, epoch, lambda i: digit_of_key(keys[i]), counters, policy)
        publish_prefix(tile_status, BINS + digit, tile, before + tile_counts[j], epoch)
        destinations[digit] = offsets[j] + before

    _for_own_bins(locate, policy)
    barrier()
