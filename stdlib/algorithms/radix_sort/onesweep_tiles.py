"""Onesweep's data movement: a tile goes into registers, and through shared memory to its places in the output."""

from __future__ import annotations

from collections.abc import Callable

from shoal.dsl.intrinsics import assume, local_index
from shoal.dsl.language import barrier, local, opaque, unroll
from shoal.dsl.types import i32, u32
from shoal.stdlib import subgroup
from shoal.stdlib.algorithms.sort_common.policies import RadixPolicy
from shoal.stdlib.collectives.radix_digits import Columns
from shoal.stdlib.collectives.tile_policy import item_range
from shoal.stdlib.core.hints import Readable, Writable


def load_tile(column: Readable[int], start: int, count: int, policy: RadixPolicy) -> Writable[int]:
    """A thread's items, in warp-striped order. Padding has all bits set, so it ranks last in every pass."""
    width = subgroup.size()
    items: Writable[int] = local(column.dtype, policy.items)
    first = subgroup.id() * width * policy.items + subgroup.lane()
    if count == policy.threads * policy.items:
        own = assume(start + first, 0, 2**31 - 1 - (policy.items - 1) * width)  # so that k is a constant offset
        for k in item_range(policy.items, policy):
            items[k] = column[own + k * width]
    else:
        for k in item_range(policy.items, policy):
            items[k] = column[start + first + k * width] if first + k * width < count else ~column.dtype(0)
    return items


def put_field(words: Writable[int], k: int, bits: int, value: int) -> None:
    """Packs `value` as field `k` of `words`. `opaque` keeps the driver from giving each field a register again."""
    fields = 32 // bits
    word = words[k // fields] | u32(value) << k % fields * bits
    words[k // fields] = opaque(word) if k % fields == fields - 1 else word


def _field(words: Writable[int], k: int, bits: int) -> int:
    fields = 32 // bits
    return i32(words[k // fields] >> k % fields * bits & (1 << bits) - 1)


def _keep_packed(words: Writable[int], zero: int, policy: RadixPolicy) -> None:
    """Adds an opaque zero, or the driver would unpack the fields once for all rounds, into a register each."""
    for w in item_range(len(words), policy):
        words[w] += u32(zero)


def stage(staged: Writable[int], rank: int, item: int, policy: RadixPolicy) -> None:
    """Stores an item at its rank in shared memory, if that rank belongs to this round."""
    if policy.rounds == 1 or u32(rank) < len(staged):
        staged[rank] = staged.dtype(item)


def scatter_keys(
    staged: Writable[int],
    destinations: Readable[int],
    target: Writable[int],
    count: int,
    digit_of_key: Callable[[int], int],
    policy: RadixPolicy,
) -> None:
    """Writes a tile of keys that is all in `staged`. Neighbouring threads write neighbouring elements."""

    def write(i: int) -> None:
        key = target.dtype(staged[i])
        target[destinations[digit_of_key(key)] + i] = key

    if count == len(staged):
        for k in item_range(policy.items, policy):
            write(k * policy.threads + local_index())
    else:
        for i in range(local_index(), count, policy.threads):
            write(i)


def scatter_columns(
    columns: Columns,
    staged: Writable[int],
    ranks: Writable[int],
    destinations: Readable[int],
    sources: Columns,
    targets: Columns,
    start: int,
    count: int,
    digit_of_key: Callable[[int], int],
    zero: int,
    policy: RadixPolicy,
) -> None:
    """Writes each column through `staged`, in as many rounds as it takes. The keys' first round is there already.

    `columns` has the items that are loaded so far. Each later column is loaded as soon as the one before has left its
    registers, and is in flight while that is written.
    """
    threads, round_size, t = policy.threads, len(staged), local_index()
    round_items = policy.items // policy.rounds
    digits = local(u32, (policy.items + 3) // 4)

    def write(column: int, round_index: int, k: int, is_inside: bool) -> None:
        item = targets[column].dtype(staged[k * threads + t])
        digit = digit_of_key(item) if column == 0 else _field(digits, round_index * round_items + k, 8)
        if column == 0 and len(targets) > 1:
            put_field(digits, round_index * round_items + k, 8, digit)
        place = destinations[digit] + t + (round_index * round_size + k * threads)
        if is_inside:
            targets[column][place] = item

    for column in unroll(len(targets)):
        for round_index in unroll(policy.rounds):
            if column or round_index:
                barrier()
                if policy.rounds > 1:
                    _keep_packed(ranks, zero, policy)
                for k in item_range(policy.items, policy):
                    stage(staged, _field(ranks, k, 16) - round_index * round_size, columns[column][k], policy)
                if round_index == policy.rounds - 1 and column + 1 == len(columns) < len(targets):
                    columns = (*columns, load_tile(sources[column + 1], start, count, policy))
                barrier()
            # Only long tiles get a second path for whole ones: NVIDIA's Vulkan ran at half speed with one.
            if policy.rounds > 1 and count == threads * policy.items:
                for k in item_range(round_items, policy):
                    write(column, round_index, k, True)
            else:
                for k in item_range(round_items, policy) if len(targets) > 1 else range(round_items):
                    write(column, round_index, k, round_index * round_size + k * threads < count - t)
