"""The product of signed bytes by `dot4`, for devices without integer tensor cores.

A thread keeps a 4 x 4 square of sums. Neighbouring threads read the same words of A and adjacent words of B, which
the cache serves, so there is no shared memory and no barrier.

A software GPU emulates `dot4` a lane at a time, and so it does shifts. There each word is unpacked once, by masks, and
the bytes are multiplied as floats, in which a sum of 16 products is exact.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import bitcast, dot4, global_id, load, local, store, unroll
from shoal.dsl.types import f32, i32, u32
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.mma.layouts import QUAD
from shoal.stdlib.core.broadcast_map import unchanged
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.integers import ceil_div

_Run: TypeAlias = tuple[Any, ...]  # 16 bytes that are consecutive in K, as words or as floats
_BIAS, _BIAS_BITS = 1.5 * 2**23, 0x4B400000  # the floats round it are the whole numbers


@library_call
def packed_matmul(a: Array, b: Array) -> Array:
    """`a @ b` in `i32`, for contiguous `u32` arrays of the shapes (batch, M, K / 4) and (batch, K / 4, N).

    A word holds four bytes that are consecutive in K. K / 4 and N are multiples of 4, and nothing is empty.
    """
    (batch, rows, words), columns = a.shape, b.shape[2]
    out = empty((batch, rows, columns), i32, device=a.device)
    grid = batch * ceil_div(rows, QUAD), columns // QUAD
    form = (_as_floats, _add_floats) if a.device._target.kind == "software" else (unchanged, _add_words)
    gemm_dot4[grid](a.reshape(-1), b.reshape(-1), out.reshape(-1), rows, words, columns, *form)
    return out


def _add_words(total: i32, a: _Run, b: _Run) -> i32:
    for k in unroll(QUAD):
        total = dot4(a[k], b[k], total)
    return total


def _byte(word: u32, shift: int) -> f32:
    if shift == 24:
        return f32(i32(word & u32(0xFF000000))) * 2.0**-24
    unsigned = f32((i32(word) ^ 0x808080) & (0xFF << shift))
    return (unsigned * 2.0**-shift if shift else unsigned) - 128


def _as_floats(words: _Run) -> _Run:
    return tuple(_byte(words[k // 4], k % 4 * 8) for k in range(4 * QUAD))


def _add_floats(total: i32, a: _Run, b: _Run) -> i32:
    """The bias leaves the sum in the float's low bits, which spares a conversion and its checks of the range."""
    biased = f32(_BIAS)
    for k in unroll(4 * QUAD):
        biased += a[k] * b[k]
    whole: i32 = bitcast(biased, i32) - _BIAS_BITS
    return total + whole


@kernel
def gemm_dot4(
    a: Array,
    b: Array,
    out: Array,
    rows: int,
    words: int,
    columns: int,
    unpack: Callable[[_Run], _Run],
    add_dot: Callable[[i32, _Run, _Run], i32],
) -> None:
    squares = assume((rows + QUAD - 1) // QUAD, low=1)
    matrix, row, column = global_id(0) // squares, global_id(0) % squares * QUAD, global_id(1) * QUAD
    a_starts = tuple((matrix * rows + min(row + i, rows - 1)) * words for i in range(QUAD))
    sums = local(i32, QUAD * QUAD)
    for place in unroll(QUAD * QUAD):
        sums[place] = 0
    for k in range(0, words, QUAD):
        from_a = tuple(unpack(load(a, assume(start + k, multiple_of=QUAD), QUAD)) for start in a_starts)
        b_starts = tuple((matrix * words + k + step) * columns + column for step in range(QUAD))
        b_rows = tuple(load(b, assume(start, multiple_of=QUAD), QUAD) for start in b_starts)
        for j in unroll(QUAD):
            from_b = unpack(tuple(b_row[j] for b_row in b_rows))
            for i in unroll(QUAD):
                sums[i * QUAD + j] = add_dot(sums[i * QUAD + j], from_a[i], from_b)
    for i in unroll(QUAD):
        if row + i < rows:
            first = assume((matrix * rows + row + i) * columns + column, multiple_of=QUAD)
            store(out, first, tuple(sums[i * QUAD + j] for j in range(QUAD)))
