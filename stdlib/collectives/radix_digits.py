"""What the radix sorts share: a key's 8-bit digits, and which digit each pass sorts by.

Keys are unsigned integers here. Signedness and descending order only change the order in which the bins are laid out
(see `bin_mask_of`), so one compiled pass serves them all.

The host launches a pass for every digit, between fixed buffers, without knowing the data. The first passes take the
digits that vary. Of the rest, those that would bring the data back to where it is do nothing, and the others copy.
"""

from __future__ import annotations

from typing import TypeAlias

from shoal.dsl.intrinsics import assume, group_threads, local_index, static, type_of
from shoal.dsl.language import ctz, popcount, unroll
from shoal.dsl.types import i32, u32, u64
from shoal.stdlib.core.hints import Readable, Writable
from shoal.stdlib.core.ordering import size_of, twiddle_float

BINS = 256
COPY, SKIP = -1, -2  # in place of a digit's index, for a pass that has none to sort by

Columns: TypeAlias = tuple[Writable[int], ...]  # the keys, and then whatever moves with them, as unsigned integers


def digit_count(keys: Readable[int]) -> int:
    return static(size_of, keys.dtype)


def twiddled(key: int, is_float: bool) -> int:
    """The bits that a key is sorted by. Keys are stored as they came, so a float keeps its sign and its NaN payload."""
    return twiddle_float(key) if is_float else key


def digit_of(bits: int, shift: int) -> int:
    if type_of(bits) == u64:
        word = u32(bits >> 32) if shift >= 32 else u32(bits)
        return i32(word >> (shift & 31) & 255)
    return i32(u32(bits) >> assume(shift, 0, 31) & 255)


def pack_bin_masks(is_signed: bool, descending: bool) -> int:
    """The bin mask of the lower digits in the low byte, and that of the top digit, which has the sign, above it."""
    low = 255 * descending
    return low | (low ^ 128 * is_signed) << 8


def bin_mask_of(digit_index: int, digits: int, bin_masks: int) -> int:
    """XOR with this mask turns a digit into its bin's position in the output, and back."""
    return bin_masks >> 8 if digit_index == digits - 1 else bin_masks & 255


def digit_index_of_pass(varying: int, pass_index: int, digits: int) -> int:
    """The digit that a pass sorts by, or COPY, or SKIP. `varying` has a bit for each digit that differs among keys."""
    needed = popcount(varying)
    launched = max(needed, 1) + ((digits - max(needed, 1)) & 1)
    for earlier in unroll(digits - 1):
        varying = varying & varying - 1 if earlier < pass_index else varying
    return ctz(varying) if pass_index < needed else COPY if pass_index < launched else SKIP


def copy_span(sources: Columns, targets: Columns, start: int, count: int) -> None:
    for i in range(local_index(), count, group_threads()):
        for source, target in zip(sources, targets, strict=True):
            target[start + i] = source[start + i]
