"""What the radix sorts share: a key's digits, their histogram, and which digit each pass sorts by.

Keys are unsigned integers here. Signedness and descending order only change the order in which the bins are laid out
(see `bin_flip`), so one compiled pass serves them all.

The host launches a pass for every digit, between fixed buffers, without knowing the data. The first passes take the
digits that vary. Of the rest, those that would bring the data back to where it is do nothing, and the others copy.
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.intrinsics import assume, group_threads, local_index, static, type_of
from shoal.dsl.language import atomic, barrier, ctz, global_id, global_size, load, popcount, shared, unroll
from shoal.dsl.types import Const, i32, u32, u64
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.ordering import rank_of_float, size_of

BINS = 256
COPY, SKIP = -1, -2  # what a pass does, if it has no digit

# A sort's ledger is an array of i32, which the passes only read. It has a bit for each digit that isn't the same in all
# keys, and from its second row of BINS words, a row for each digit with the count of each bin.
VARYING, COUNTS = 0, BINS


def steps(count: int, policy: Any) -> Any:
    """A thread's loop over its items. Unrolling keeps them in registers, but is slow to compile."""
    return unroll(count) if policy.unrolled else range(count)


def digit_count(keys: Any) -> Any:
    return static(size_of, keys.dtype)


def ranked(key: Any, is_float: bool) -> Any:
    return rank_of_float(key) if is_float else key


def digit_of(rank: Any, shift: Any) -> Any:
    if type_of(rank) == u64:
        word = u32(rank >> 32) if shift >= 32 else u32(rank)
        return i32(word >> (shift & 31) & 255)
    return i32(u32(rank) >> assume(shift, 0, 31) & 255)


def bin_flip(digit: Any, digits: int, flips: Any) -> Any:
    """XOR with this turns a bin's number into its place in the output, and back."""
    return flips >> 8 if digit == digits - 1 else flips & 255


def pack_flips(is_signed: bool, descending: bool) -> int:
    low = 255 * descending
    return low | (low ^ 128 * is_signed) << 8


def task_of(varying: Any, turn: Any, digits: int) -> Any:
    """The digit that this pass sorts by, or COPY, or SKIP."""
    needed = popcount(varying)
    launched = max(needed, 1) + ((digits - max(needed, 1)) & 1)
    for earlier in unroll(digits - 1):
        varying = varying & varying - 1 if earlier < turn else varying
    return ctz(varying) if turn < needed else COPY if turn < launched else SKIP


def copy_span(sources: Any, targets: Any, start: Any, count: Any) -> None:
    for i in range(local_index(), count, group_threads()):
        for source, target in zip(sources, targets, strict=True):
            target[start + i] = source[start + i]


@kernel(group_size=BINS)
def count_digits(keys: Any, ledger: Any, board: Any, is_float: Const[bool], policy: Any) -> None:
    """Each bin has several copies, and lanes start at different digits, so that their adds hit different banks.

    The ledger starts as zeros. `board`, if there is one, is zeroed for the passes, which saves a command.
    """
    digits, columns = digit_count(keys), policy.histogram_columns
    copies = columns // digits
    t, n = local_index(), len(keys)
    bins = shared(i32, BINS * columns)
    for i in range(t, BINS * columns, BINS):
        bins[i] = 0
    if board is not None:
        for i in range(global_id(), len(board), global_size()):
            board[i] = 0
    barrier()

    def tally(key: Any) -> None:
        rank = ranked(key, is_float)
        for k in unroll(digits):
            digit = (k + t // copies) % digits
            atomic.add(bins, digit_of(rank, 8 * digit) * columns + digit * copies + t % copies, 1)

    width, rows = 4 if digits <= 4 else 2, policy.histogram_loads
    runs, stride = n // width, assume(global_size(), high=1 << 24)
    whole = runs - runs % (rows * stride)
    for i in range(global_id(), whole, rows * stride):
        for run in [load(keys, (i + row * stride) * width, width) for row in unroll(rows)]:
            for key in run:
                tally(key)
    for i in range(global_id(), n - whole * width, stride):
        tally(keys[whole * width + i])
    barrier()

    sample, varying = ranked(keys[0], is_float), 0
    for digit in range(digits):
        count = 0
        for copy in range(copies):
            count += bins[t * columns + digit * copies + (copy + t) % copies]
        if count > 0:
            atomic.add(ledger, COUNTS + digit * BINS + t, count)
        varying |= i32(count > 0 and t != digit_of(sample, 8 * digit)) << digit
    # One thread in each group tells the ledger, as atomics on one address take turns.
    if t == 0:
        bins[0] = 0
    barrier()
    atomic.or_(bins, 0, varying)
    barrier()
    if t == 0:
        atomic.or_(ledger, VARYING, bins[0])
