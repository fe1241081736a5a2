"""One pass of the Onesweep radix sort (Adinets and Merrill), for devices with subgroups.

A group counts its tile, publishes the counts, ranks each key straight into its place in shared memory, and looks back
last, when earlier tiles have had time to publish. How many groups fit on a core depends on the registers, so little
but the keys is kept from one stage to the next.
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import ballot_equal, local_index, static, target, type_of
from shoal.dsl.language import atomic, barrier, group_id, local, popcount, shared, unroll
from shoal.dsl.types import Const, i32, u32, u64
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib import group, subgroup
from shoal.stdlib.algorithms.radix_sort.onesweep_look_back import keys_before, publish_count, publish_total, stamp_of
from shoal.stdlib.algorithms.radix_sort.onesweep_tiles import load_tile, put_field, scatter_columns, scatter_keys, stage
from shoal.stdlib.collectives.radix_digits import (
    BINS,
    COPY,
    COUNTS,
    VARYING,
    bin_flip,
    copy_span,
    digit_count,
    digit_of,
    ranked,
    steps,
    task_of,
)
from shoal.stdlib.core.ordering import size_of

_TILE, _SHIFT, _LOWER_HALF = range(3)


def _claim_slot(counters: Any, first: Any, digit: Any) -> Any:
    """The next free slot for this digit. Lanes with the same digit get theirs in order."""
    peers = (u32(1) << subgroup.lane()) - 1
    for bit in (1, 2, 4, 8, 16, 32, 64, 128):
        peers &= ballot_equal(digit & bit)
    slot = counters[first + digit] + popcount(peers)
    subgroup.barrier()
    atomic.add(counters, first + digit, 1)
    subgroup.barrier()
    return slot


def _for_own_bins(visit: Any, policy: Any) -> None:
    """Each thread looks after some consecutive bins."""
    owned = BINS // policy.threads
    if owned == 1:
        visit(0, local_index())
    else:
        for j in range(owned):
            visit(j, local_index() * owned + j)


@kernel
def sweep(
    sources: Any, targets: Any, ledger: Any, board: Any, turn: i32, flips: i32, is_float: Const[bool], policy: Any
) -> None:
    """Sorts `sources`, a tuple of arrays of unsigned integers, by a digit of the first.

    `board` has a row of BINS words that counts the tiles each pass has handed out, and then a row for each tile.
    """
    keys = sources[0]
    threads, items, digits = policy.threads, policy.items, digit_count(keys)
    size, subgroups = threads * items, threads // subgroup.size()
    cell = u64 if max(static(size_of, source.dtype) for source in sources) == 8 else u32
    counters, staged = shared(i32, subgroups * BINS), shared(cell, size // policy.rounds)
    destinations, notes = shared(i32, BINS), shared(i32, 3)
    t, own_counters = local_index(), subgroup.id() * BINS

    task, takes_ticket = task_of(ledger[VARYING], turn, digits), not target().has("ordered_groups")
    if t == 0:
        notes[_SHIFT] = 8 * task
        if takes_ticket:
            notes[_TILE] = atomic.add(board, turn, 1)
    for k in steps(BINS // subgroup.size(), policy):
        counters[own_counters + k * subgroup.size() + subgroup.lane()] = 0
    if takes_ticket:
        barrier()
    else:
        subgroup.barrier()
    tile = notes[_TILE] if takes_ticket else group_id()
    start = tile * size
    count = min(len(keys) - start, size)
    if task < 0:
        if task == COPY:
            copy_span(sources, targets, start, count)
        return

    def digit_in(key: Any, shift: Any) -> Any:
        return digit_of(ranked(key, is_float), shift)

    # For each of this thread's bins: its keys in the whole input, those in this tile, and where the latter move to.
    owned = BINS // threads
    overall, totals, offsets = local(i32, owned), local(i32, owned), local(i32, owned)
    held = load_tile(keys, start, count, policy)
    for j in unroll(owned):
        overall[j] = ledger[COUNTS + task * BINS + t * owned + j]
    for k in steps(items, policy):
        atomic.add(counters, own_counters + digit_in(held[k], 8 * task), 1)
    barrier()

    statuses, stamp = BINS, stamp_of(turn)

    def publish(j: Any, value: Any) -> None:
        totals[j] = sum(counters[s * BINS + value] for s in unroll(subgroups))
        publish_count(board, statuses + value, tile, totals[j], stamp)

    _for_own_bins(publish, policy)
    below = local(i32, 2)  # how many keys have lesser digits: in this tile, and in all
    below[0], below[1] = group.exclusive_scan(tuple(sum(row[j] for j in unroll(owned)) for row in (totals, overall)))
    if t == threads // 2:
        notes[_LOWER_HALF] = below[1]
    flip = bin_flip(task, digits, flips)

    def reserve(j: Any, value: Any) -> None:
        offsets[j] = (len(keys) - below[1] - overall[j] if flip & 1 else below[1]) - below[0]
        below[1] += overall[j]
        for s in steps(subgroups, policy):
            taken = counters[s * BINS + value]
            counters[s * BINS + value] = below[0]
            below[0] += taken

    _for_own_bins(reserve, policy)
    barrier()
    if flip >> 7 != flip & 1:  # the digit has a sign, so the bins' two halves change places
        move = (len(keys) if t < threads // 2 else 0) - notes[_LOWER_HALF]
        for j in unroll(owned):
            offsets[j] += -move if flip & 1 else move

    # Reading the shift anew stops the driver from keeping each key's digit, or a float's rank, alive since the count.
    shift = notes[_SHIFT]
    zero = shift >> 6
    slots = local(u32, (items + 1) // 2)
    for k in steps(items, policy):
        key = held[k] ^ type_of(held[k])(zero) if is_float else held[k]
        slot = _claim_slot(counters, own_counters, digit_in(key, shift))
        stage(staged, slot, key, policy)
        if len(sources) > 1 or policy.rounds > 1:
            put_field(slots, k, 16, slot)

    # If there are registers for them, the first values are in flight during the look-back.
    loaded = (
        held,
        *[load_tile(column, start, count, policy) for column in (sources[1:2] if policy.rounds == 1 else ())],
    )

    def digit_of_key(key: Any) -> Any:
        return digit_in(key, shift)

    def locate(j: Any, value: Any) -> None:
        before = keys_before(board, statuses, tile, value, stamp, lambda i: digit_of_key(keys[i]), counters, policy)
        publish_total(board, statuses + value, tile, before + totals[j], stamp)
        destinations[value] = offsets[j] + before

    _for_own_bins(locate, policy)
    barrier()

    if len(sources) == 1 and policy.rounds == 1:
        scatter_keys(staged, destinations, targets[0], count, digit_of_key, policy)
    else:
        scatter_columns(loaded, staged, slots, destinations, sources, targets, start, count, digit_of_key, zero, policy)
