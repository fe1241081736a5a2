"""RadixPolicy select: finds the k best of each row by fixing the k-th one's digits, the most significant first.

An element's code is a tuple of words: its twiddled key and then its index, so that no two are equal and the least is
the best. A row is done as soon as the digits so far separate exactly k elements, and later passes then return at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from shoal.dsl.intrinsics import local_index, scalars_of, type_of
from shoal.dsl.language import atomic, barrier, global_id, group_id, shared, unroll
from shoal.dsl.scalars import I32, U32
from shoal.dsl.types import Const, i32, leaves, u32, u64
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.sort_common.policies import SelectPolicy
from shoal.stdlib.collectives.radix_digits import BINS
from shoal.stdlib.core.creation import empty, zeros
from shoal.stdlib.core.hints import Number, Readable, Writable
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.ordering import twiddle
from shoal.stdlib.core.views import Input, element_of

# A row's state has how many elements are known to be among the best, and then the code of the k-th so far.
_FOUND, _CODE = 0, 1
_LOADS = 4  # in flight in each thread


def _words_of(scalar: Number, invert: int) -> tuple[int, ...]:
    """A scalar's twiddled bits, the most significant word first. `invert` is all ones to select the largest."""
    bits = twiddle(scalar)
    inverted = bits ^ type_of(bits)(invert)
    return (u32(inverted >> 32), u32(inverted)) if type_of(bits) == u64 else (u32(inverted),)


def _concatenated(parts: tuple[tuple[int, ...], ...]) -> tuple[int, ...]:
    return parts[0] if len(parts) == 1 else (*parts[0], *_concatenated(parts[1:]))


def _row_of_group(length: int, policy: SelectPolicy) -> tuple[int, int]:
    """This group's row, and where in it its chunk starts."""
    chunks = (length - 1) // (policy.threads * policy.items) + 1
    return group_id() // chunks, group_id() % chunks * policy.threads * policy.items


def _visit_codes(
    keys: Readable[object], length: int, invert: int, visit: Callable[[tuple[int, ...]], None], policy: SelectPolicy
) -> None:
    row, start = _row_of_group(length, policy)
    count, loads = min(policy.threads * policy.items, length - start), 1 if policy.threads == 1 else _LOADS
    for first in range(local_index(), count, loads * policy.threads):
        places = [first + k * policy.threads for k in unroll(loads)]
        elements = [keys[row * length + start + min(i, count - 1)] for i in places]
        for i, element in zip(places, elements, strict=True):
            if i < count:
                visit(
                    (*_concatenated(tuple(_words_of(scalar, invert) for scalar in scalars_of(element))), u32(start + i))
                )


@kernel
def _count_digit(
    keys: Readable[object],
    states: Writable[int],
    counts: Writable[int],
    length: i32,
    k: i32,
    invert: i32,
    masks: Sequence[int],
    word: i32,
    shift: i32,
    policy: SelectPolicy,
) -> None:
    """The histogram of a digit, over the codes that match the k-th in the bits of `masks`."""
    row, t, copies = _row_of_group(length, policy)[0], local_index(), policy.copies
    state = row * (_CODE + len(masks))
    if states[state + _FOUND] == k:
        return
    known = [states[state + _CODE + w] for w in unroll(len(masks))]
    bins = shared(i32, BINS * copies)
    for i in range(t, BINS * copies, policy.threads):
        bins[i] = 0
    barrier()

    def count_code(code: tuple[int, ...]) -> None:
        differences, chosen = u32(0), u32(0)
        for w in unroll(len(masks)):
            differences |= (code[w] ^ known[w]) & masks[w]
            chosen = code[w] if w == word else chosen
        if differences == 0:
            counter = i32(chosen >> (shift & 31) & 255) * copies + t % copies
            if policy.threads == 1:
                bins[counter] += 1
            else:
                atomic.add(bins, counter, 1)

    _visit_codes(keys, length, invert, count_code, policy)
    barrier()
    for value in range(t, BINS, policy.threads):
        count = sum(bins[value * copies + copy] for copy in unroll(copies))
        if count > 0:
            atomic.add(counts, row * BINS + value, count)


@kernel
def _fix_digit(states: Writable[int], counts: Writable[int], k: i32, words: Const[int], word: i32, shift: i32) -> None:
    """Picks the bin that holds the k-th code, and zeroes the counts. A row that is done gets ones from here on."""
    state, first = global_id() * (_CODE + words), global_id() * BINS
    found, digit = i32(states[state + _FOUND]), 255
    if found < k:
        through = found
        digit = 0
        for value in range(BINS):
            through += counts[first + value]
            if through < k or (through == k and found < k):
                found, digit = through, value + i32(through < k)
        for value in range(BINS):
            counts[first + value] = 0
    states[state + _FOUND] = u32(found)
    states[state + _CODE + word] |= u32(digit) << (shift & 31)


@kernel
def _collect(
    keys: Readable[object],
    states: Writable[int],
    counts: Writable[int],
    best: Writable[int],
    length: i32,
    k: i32,
    invert: i32,
    words: Const[int],
    policy: SelectPolicy,
) -> None:
    """Appends the position of every element whose code is at most the k-th."""
    row = _row_of_group(length, policy)[0]
    last = tuple(states[row * (_CODE + words) + _CODE + w] for w in unroll(words))

    def take(code: tuple[int, ...]) -> None:
        if code <= last:
            best[row * k + atomic.add(counts, row * BINS, 1)] = row * length + i32(code[-1])

    _visit_codes(keys, length, invert, take, policy)


def radix_select(device: Device, keys: Input, length: int, k: int, largest: bool, policy: SelectPolicy) -> Array:
    """The positions in `keys` of the `k` best of each row, in no order. The keys must be stored, not computed."""
    rows = len(keys) // length
    digits = [min(4, scalar.size) for scalar, _ in leaves(element_of(keys)) for _ in range(ceil_div(scalar.size, 4))]
    digits.append(ceil_div((length - 1).bit_length(), 8))
    words, invert, masks = len(digits), -int(largest), [0] * len(digits)
    states, counts = zeros(rows * (_CODE + words), U32, device=device), zeros(rows * BINS, I32, device=device)
    groups = rows * ceil_div(length, policy.threads * policy.items)
    count = _count_digit.options(group_size=policy.threads).groups[groups]
    for word, word_digits in enumerate(digits):
        for shift in range(8 * word_digits - 8, -8, -8):
            count(keys, states, counts, length, k, invert, tuple(map(np.uint32, masks)), word, shift, policy)
            _fix_digit[rows](states, counts, k, words, word, shift)
            masks[word] |= 255 << shift
    best = empty(rows * k, I32, device=device)
    _collect.options(group_size=policy.threads).groups[groups](
        keys, states, counts, best, length, k, invert, words, policy
    )
    return best
