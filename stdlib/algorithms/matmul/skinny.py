"""The GEMM for shapes that gain nothing from shared tiles: GEMV, a thin operand, or batches of tiny matrices.

`k_threads` threads compute one block of the output from a few lines (rows of A, columns of B), striding along K. The
large operand is read in vectors whichever way it lies; the thin one is small enough to stay in the cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import assume, assume_aligned, local_index, type_of
from shoal.dsl.language import barrier, group_id, load, shared
from shoal.dsl.types import Const
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.matmul.epilogue import EpilogueConfig, EpilogueOp, store_sums
from shoal.stdlib.algorithms.matmul.indexing import outer_and_k, split_and_matrices, unsigned_divmod
from shoal.stdlib.collectives.mma.layouts import Vector
from shoal.stdlib.collectives.mma.simt import dot
from shoal.stdlib.core.hints import Number, ScalarType


@dataclass(frozen=True)
class SkinnyOperand:
    lines: int  # in a block
    is_k_major: bool
    is_aligned: bool  # for whole vectors


@dataclass(frozen=True)
class SkinnyConfig:
    threads: int
    k_threads: int
    k_step: int  # the values of K that a thread takes at a time
    large: SkinnyOperand
    thin: SkinnyOperand
    is_swapped: bool  # the large operand is B
    accumulator: ScalarType
    epilogue: EpilogueConfig


def _load(operand: SkinnyOperand, x: Array, first: int, k: int, count: int, to: ScalarType) -> list[list[Number]]:
    """`count` elements of each of the block's lines. Lines past the last one repeat it."""
    is_k_major, height = operand.is_k_major, operand.lines
    lines = tuple(min(first + i, outer_and_k(x, is_k_major)[0] - 1) if i else first for i in range(height))
    found: Sequence[Sequence[Number]]
    if not operand.is_aligned:
        found = [[x[(line, k + j) if is_k_major else (k + j, line)] for j in range(count)] for line in lines]
    elif is_k_major:
        found = [load(assume_aligned(x, count), (line, k), count) for line in lines]
    else:
        across = [load(assume_aligned(x, height), (k + j, first), height) for j in range(count)]
        found = [[vector[i] for vector in across] for i in range(height)]
    return [[to(value) for value in line] for line in found]


def _butterfly_sum(value: Number, width: int) -> Number:
    return value if width == 1 else _butterfly_sum(value + lanes.shuffle_xor(value, width // 2), width // 2)


def _reduce_over_k(config: SkinnyConfig, acc: Vector, rank: int, slot: int) -> Vector:
    """The sums of the block's `k_threads`, in the one of rank 0: by shuffles, and then through shared memory."""
    if config.k_threads == 1:
        return acc
    width = min(config.k_threads, lanes.size()) if config.large.is_k_major else 1
    own = tuple(_butterfly_sum(value, width) for value in acc)
    if width == config.k_threads:
        return own
    partials = shared(type_of(own), (config.k_threads // width, config.threads // config.k_threads))
    if rank % width == 0:
        partials[rank // width, slot] = own
    barrier()
    if rank == 0:
        for part in range(1, config.k_threads // width):
            other = partials[part, slot]
            own = tuple(own[i] + other[i] for i in range(len(own)))
    return own


@kernel
def gemm_skinny(
    a: Array, b: Array, out: Array, op: EpilogueOp, k_per_split: int, blocks: int, config: Const[SkinnyConfig]
) -> None:
    """`a` is the large operand. `k_per_split` is a multiple of `k_step`."""
    large, thin, k_threads, k_step = config.large, config.thin, config.k_threads, config.k_step
    (many, k), few = outer_and_k(a, large.is_k_major), outer_and_k(b, thin.is_k_major)[0]
    # Coalescing: neighbouring threads read neighbouring elements of the large operand.
    slots, thread = config.threads // k_threads, local_index()
    slot, rank = (thread // k_threads, thread % k_threads) if large.is_k_major else (thread % slots, thread // slots)
    block = group_id() * slots + slot
    rest, large_block = unsigned_divmod(min(block, blocks - 1), (many - 1) // large.lines + 1)
    z, thin_block = unsigned_divmod(rest, (few - 1) // thin.lines + 1)
    split, x, y = split_and_matrices(a, b, z)
    i, j = large_block * large.lines, thin_block * thin.lines

    def accumulate(acc: Vector, at: int, count: int) -> Vector:
        xs, ys = _load(large, x, i, at, count, config.accumulator), _load(thin, y, j, at, count, config.accumulator)
        return tuple(dot(xs[c % large.lines], ys[c // large.lines], acc[c]) for c in range(len(acc)))

    first_k = assume(split * k_per_split, low=0, multiple_of=k_step)
    length = min(k_per_split, k - first_k)
    acc = (config.accumulator(0),) * (large.lines * thin.lines)
    for step in range(rank, length // k_step, k_threads):
        acc = accumulate(acc, first_k + step * k_step, k_step)
    if k_step > 1 and not (large.is_k_major and large.is_aligned):
        for tail in range(length // k_step * k_step + rank, length, k_threads):
            acc = accumulate(acc, first_k + tail, 1)
    acc = _reduce_over_k(config, acc, rank, slot)

    if rank == 0 and block < blocks:
        for c, value in enumerate(acc):
            own, other = i + c % large.lines, j + c // large.lines
            row, m, column, n = (other, few, own, many) if config.is_swapped else (own, many, other, few)
            if row < m:
                store_sums(config.epilogue, op, out, z * m + row, column, n, (value,))
