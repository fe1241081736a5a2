"""How the lanes of a subgroup, each with a key, take the next free slots of their digits' bins.

Ballots give the slots in lane order, which keeps a sort stable. One atomic add for each lane is much cheaper, and on
some hardware gives the same order, but no API promises that. So it is used only where the result can be checked, and
repaired: for plain integer keys, a tile is right exactly if it ends up sorted by all the digits so far.
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import assume, ballot_equal, local_index, static
from shoal.dsl.language import atomic, clz, popcount, unroll
from shoal.dsl.types import i32, u32
from shoal.stdlib import subgroup
from shoal.stdlib.sorting.digits import digit_of, steps
from shoal.stdlib.sorting.order import size_of


def _peers(digit: Any, among: Any, policy: Any) -> Any:
    lane = subgroup.lane()
    if policy.table:
        table = ~u32(0)
        for bit in unroll(5):
            table &= subgroup.ballot(digit & 1 << bit != 0) ^ u32((lane >> bit & 1) - 1)
        among &= subgroup.shuffle(table, digit & 31)
    for bit in unroll(5 if policy.table else 0, 8):
        among &= ballot_equal(digit & 1 << bit != 0)
    return among


def claim_in_order(counters: Any, first: Any, digit: Any, policy: Any) -> Any:
    below = (u32(1) << subgroup.lane()) - 1
    if policy.claim == 0:
        slot = popcount(_peers(digit, below, policy)) + counters[first + digit]
        subgroup.barrier()
        atomic.add(counters, first + digit, 1)
        subgroup.barrier()
        return slot
    peers = _peers(digit, u32(2 ** subgroup.size() - 1), policy)
    rank, is_last = popcount(peers & below), peers & ~below << 1 == 0
    if policy.claim == 1:
        slot = counters[first + digit] + rank
        subgroup.barrier()
        if is_last:
            counters[first + digit] = slot + 1
        subgroup.barrier()
        return slot
    base = 0
    if is_last:
        base = atomic.add(counters, first + digit, rank + 1)
    return subgroup.shuffle(base, assume(31 - clz(peers), 0, subgroup.size() - 1)) + rank


def claim_in_any_order(counters: Any, first: Any, digit: Any) -> Any:
    return atomic.add(counters, first + digit, 1)


def sorted_part(of: Any, shift: Any, descending: Any) -> Any:
    """A function of a key that never decreases along a staged tile, whose bins are always in ascending order."""
    mask = ~of(0) >> assume(8 * static(size_of, of) - 8 - shift, 0, 8 * static(size_of, of) - 8)
    flip = mask >> 8 if descending else of(0)
    return lambda key: (of(key) ^ flip) & mask


def sees_disorder(staged: Any, part: Any, policy: Any) -> Any:
    """Each thread looks at an odd number of neighbouring pairs, which avoids bank conflicts."""
    pairs = policy.items | 1
    first = min(local_index() * pairs, len(staged) - pairs - 1)
    previous, is_wrong = part(staged[first]), False
    for k in steps(pairs, policy):
        current = part(staged[first + 1 + k])
        previous, is_wrong = current, is_wrong | (current < previous)
    return is_wrong


def repaired_slot(staged: Any, slot: Any, shift: Any, part: Any) -> Any:
    """Where a staged key belongs in its bin, by comparison with all the others there."""
    key, right = staged[slot], slot
    for step in unroll(-1, 2, 2):
        other = slot + step
        while 0 <= other < len(staged) and digit_of(staged[other], shift) == digit_of(key, shift):
            right += step * i32(part(staged[other]) < part(key) if step > 0 else part(key) < part(staged[other]))
            other += step
    return right
