"""The packed format of block-quantised weights, each an integer code times a scale, and the kernel code for it.

Rows go in bands of four, and columns are padded to whole blocks. First come the codes: band by band, and in each band
chunk by chunk, four words, one for each row. A word has the codes of 32 / bits consecutive columns, lowest first, each
plus 2 ** (bits - 1). So one 16-byte load serves four rows with the same few inputs, and neighbouring threads read
neighbouring inputs. Then come the scales: band by band and block by block, the upper halves of four `f32`s.
"""

from __future__ import annotations

import math
from typing import Any

from shoal.dsl.intrinsics import assume, operation, require, target
from shoal.dsl.language import bitcast, byte_permute, global_id, load, local, opaque, store, unroll
from shoal.dsl.types import Const, f32, i32, u32
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.call_signatures import PlainRecord
from shoal.stdlib.core.hints import Number, Readable, Shape

BAND = 4
_UPPER_HALF = 0xFFFF0000
_MIN_NORMAL = 0x00800000
_UNIT_EXPONENT = 150  # that of the `f32`s whose last digit is worth 1


class QuantizedLayout(PlainRecord):
    """Where codes and scales lie. The methods are for kernels and the host alike. `shape` is that of the weights."""

    def __init__(self, bits: int, block_size: int) -> None:
        self.bits, self.block_size = bits, block_size
        self.span = 32 // bits  # columns in a chunk
        self.block_chunks = block_size // self.span

    def blocks(self, shape: Shape) -> int:
        """The number of blocks in each row."""
        return (shape[1] + (self.block_size - 1)) // self.block_size

    def bands(self, shape: Shape) -> int:
        return (shape[0] + (BAND - 1)) // BAND

    def codes_at(self, shape: Shape, band: int, chunk: int) -> int:
        return (band * self.blocks(shape) * self.block_chunks + chunk) * BAND

    def scales_at(self, shape: Shape, band: int, block: int) -> int:
        return self.codes_at(shape, self.bands(shape), 0) + (band * self.blocks(shape) + block) * 2

    def words(self, shape: Shape) -> int:
        return self.scales_at(shape, self.bands(shape), 0)

    def weight(self, words: Readable[int], shape: Shape, row: int, column: int) -> Any:
        band, member = row // BAND, row % BAND
        word = words[self.codes_at(shape, band, column // self.span) + member]
        code = i32(word >> (column % self.span * self.bits) & (1 << self.bits) - 1) - (1 << self.bits - 1)
        pair = words[self.scales_at(shape, band, column // self.block_size) + member // 2]
        return f32(code) * bitcast(pair >> (member % 2 * 16) << 16, f32)

    def read_band(self, words: Array, shape: Shape, band: int, chunk: int) -> tuple[tuple[int, Number], ...]:
        """Each row's word of codes, and its scale."""
        codes = load(words, assume(self.codes_at(shape, band, chunk), low=0, multiple_of=BAND), BAND)
        pairs = load(words, assume(self.scales_at(shape, band, chunk // self.block_chunks), low=0, multiple_of=2), 2)
        scales = [bitcast(pairs[k // 2] & _UPPER_HALF if k % 2 else pairs[k // 2] << 16, f32) for k in range(BAND)]
        return tuple((codes[k], scales[k]) for k in range(BAND))

    def decode(self, word: int) -> tuple[Number, ...]:
        """A word's codes as `f32`s."""
        return tuple(self._code(word, k * self.bits) for k in range(self.span))

    def _code(self, word: int, first_bit: int) -> Any:
        # GPUs convert integers slowly. Under the right exponent, a field of the mantissa is its own value.
        if self.bits == 8 and target().has("ptx"):
            spliced = byte_permute(word, _UNIT_EXPONENT << 23, 0x7440 + first_bit // 8)
            return bitcast(spliced, f32) - (2.0**23 + 128)
        shift = first_bit % 16
        # With the exponent all ones beforehand, one mask picks both the field and the exponent.
        half = (word >> 16 if first_bit >= 16 else word) | opaque(u32(0xFF << 23))
        mask = (1 << self.bits) - 1 << shift | _UNIT_EXPONENT - shift << 23
        return bitcast(half & mask, f32) - (2.0 ** (23 - shift) + 2 ** (self.bits - 1))


def _scale_bits(low: Number, high: Number, bits: int) -> Any:
    """Codes reach one further below zero than above it, so the scale's sign gives that side to the larger extreme."""
    reach = 2.0 ** (bits - 1)
    size = max(max(high, -low) * (1 / reach), min(high, -low) * (1 / (reach - 0.5)))
    rounded_up = max(bitcast(size, u32) + 0xFFFF & 0x7FFF0000, _MIN_NORMAL)
    return rounded_up | 0x80000000 if high > -low else rounded_up


@kernel
def quantize_blocks(
    w: Readable[Number], words: Array, layout: QuantizedLayout, reach: Const[int], first_band: int, rows: int
) -> None:
    """Symmetric quantisation, with a thread for each block of each band. `reach` is 2 ** (bits - 1).

    `w` is the part, from `first_band` on, of a matrix with that many `rows`.
    """
    shape, blocks = (rows, w.shape[1]), assume(layout.blocks(w.shape), low=1)
    own_band, block = global_id() // blocks, global_id() % blocks
    band = first_band + own_band
    first = block * layout.block_size

    def weight(member: int, column: int) -> Number:
        value = f32(w[min(own_band * BAND + member, w.shape[0] - 1), min(column, w.shape[1] - 1)])
        return value if column < w.shape[1] else 0

    lows, highs, is_finite = local(f32, BAND), local(f32, BAND), True
    for column in range(first, first + layout.block_size):
        for member in unroll(BAND):
            value = weight(member, column)
            lows[member], highs[member] = min(lows[member], value), max(highs[member], value)
            is_finite &= math.isfinite(value)
    require(is_finite, "value", f"w must be finite in f32, but isn't in a block from row {band * BAND}, column {first}")
    scales = [_scale_bits(lows[member], highs[member], layout.bits) for member in range(BAND)]
    store(words, layout.scales_at(shape, band, block), (scales[0] >> 16 | scales[1], scales[2] >> 16 | scales[3]))
    for chunk in range(block * layout.block_chunks, (block + 1) * layout.block_chunks):
        packed = local(u32, BAND)
        for k in range(layout.span):
            for member in unroll(BAND):
                steps = operation("native_rint", weight(member, chunk * layout.span + k) / bitcast(scales[member], f32))
                packed[member] |= u32(min(max(i32(steps), -reach), reach - 1) + reach) << k * layout.bits
        store(words, layout.codes_at(shape, band, chunk), tuple(packed[member] for member in range(BAND)))
