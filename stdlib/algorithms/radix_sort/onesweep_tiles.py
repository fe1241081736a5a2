"""How a Onesweep tile gets into registers, and through shared memory to its places in the output."""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import assume, local_index
from shoal.dsl.language import barrier, local, opaque, unroll
from shoal.dsl.types import i32, u32
from shoal.stdlib import subgroup
from shoal.stdlib.collectives.radix_digits import steps


def load_tile(column: Any, start: Any, count: Any, policy: Any) -> Any:
    """Each subgroup takes consecutive rows. Padding has all bits set, so it ranks last in every pass."""
    width, items = subgroup.size(), local(column.dtype, policy.items)
    first = subgroup.id() * width * policy.items + subgroup.lane()
    if count == policy.threads * policy.items:
        own = assume(start + first, 0, 2**31 - 1 - (policy.items - 1) * width)  # so that k is a constant offset
        for k in steps(policy.items, policy):
            items[k] = column[own + k * width]
    else:
        for k in steps(policy.items, policy):
            items[k] = column[start + first + k * width] if first + k * width < count else ~column.dtype(0)
    return items


def put_field(words: Any, k: Any, bits: int, value: Any) -> None:
    """Small numbers share a register. `opaque` keeps the driver from unpacking them again."""
    fields = 32 // bits
    word = words[k // fields] | u32(value) << k % fields * bits
    words[k // fields] = opaque(word) if k % fields == fields - 1 else word


def _field(words: Any, k: Any, bits: int) -> Any:
    fields = 32 // bits
    return i32(words[k // fields] >> k % fields * bits & (1 << bits) - 1)


def stage(staged: Any, slot: Any, item: Any, policy: Any) -> None:
    if policy.rounds == 1 or u32(slot) < len(staged):
        staged[slot] = staged.dtype(item)


def scatter_keys(staged: Any, destinations: Any, target: Any, count: Any, digit_of_key: Any, policy: Any) -> None:
    """Writes a tile of keys that is all in `staged`. Neighbouring threads write neighbouring elements."""

    def write(i: Any) -> None:
        key = target.dtype(staged[i])
        target[destinations[digit_of_key(key)] + i] = key

    if count == len(staged):
        for k in steps(policy.items, policy):
            write(k * policy.threads + local_index())
    else:
        for i in range(local_index(), count, policy.threads):
            write(i)


def scatter_columns(
    held: Any,
    staged: Any,
    slots: Any,
    destinations: Any,
    sources: Any,
    targets: Any,
    start: Any,
    count: Any,
    digit_of_key: Any,
    zero: Any,
    policy: Any,
) -> None:
    """Writes each column through `staged`, in as many rounds as it takes. The keys' first round is there already.

    `held` has the items of the first columns. Each later one is loaded as soon as the one before has
    left its registers, and is in flight while that is written.
    """
    threads, room, t = policy.threads, len(staged), local_index()
    share = policy.items // policy.rounds
    bins = local(u32, (policy.items + 3) // 4)

    def write(column: int, turn: int, k: Any, is_inside: Any) -> None:
        item = targets[column].dtype(staged[k * threads + t])
        digit = digit_of_key(item) if column == 0 else _field(bins, turn * share + k, 8)
        if column == 0 and len(targets) > 1:
            put_field(bins, turn * share + k, 8, digit)
        place = destinations[digit] + t + (turn * room + k * threads)
        if is_inside:
            targets[column][place] = item

    columns = held
    for column in unroll(len(targets)):
        for turn in unroll(policy.rounds):
            if column or turn:
                barrier()
                if policy.rounds > 1:  # or the driver would unpack the slots once for all rounds
                    for w in steps(len(slots), policy):
                        slots[w] += u32(zero)
                for k in steps(policy.items, policy):
                    stage(staged, _field(slots, k, 16) - turn * room, columns[column][k], policy)
                if turn == policy.rounds - 1 and column + 1 == len(columns) < len(targets):
                    columns = (*columns, load_tile(sources[column + 1], start, count, policy))
                barrier()
            # Only long tiles get a second path for whole ones: NVIDIA's Vulkan ran at half speed with one.
            if policy.rounds > 1 and count == threads * policy.items:
                for k in steps(share, policy):
                    write(column, turn, k, True)
            else:
                for k in steps(share, policy) if len(targets) > 1 else range(share):
                    write(column, turn, k, turn * room + k * threads < count - t)
