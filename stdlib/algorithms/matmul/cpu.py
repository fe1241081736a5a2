"""The GEMM for CPUs, blocked as in GotoBLAS: a thread packs panels for its tile, in loops that vectorise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import group_id, shared, unroll
from shoal.dsl.types import Const
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.matmul.epilogue import EpilogueConfig, EpilogueOp, store_sums
from shoal.stdlib.algorithms.matmul.indexing import outer_and_k, split_and_matrices, unravel, unsigned_divmod
from shoal.stdlib.collectives.mma.simt import dot
from shoal.stdlib.core.hints import ScalarType
from shoal.stdlib.core.integers import round_up


@dataclass(frozen=True)
class CpuConfig:
    cache_block: tuple[int, int, int]  # M, N, K
    register_block: tuple[int, int]  # M and K, of A
    a_is_k_major: bool
    b_is_k_major: bool
    accumulator: ScalarType
    epilogue: EpilogueConfig
    b_is_implicit: bool


def _pack(panel: Array, x: Array, is_transposed: bool, *rectangle: tuple[int, int]) -> None:
    """Copies in the order of the source, and pads with zeros. `rectangle` is a corner, a shape and a padded shape."""
    target = panel.T if is_transposed else panel
    at, shape, padded = [pair[::-1] if is_transposed else pair for pair in rectangle]
    for i in range(padded[0]):
        copied = shape[1] if i < shape[0] else 0
        for j in range(copied):
            target[i, j] = target.dtype(x[at[0] + i, at[1] + j])
        for j in range(copied, padded[1]):
            target[i, j] = target.dtype(0)


@kernel(group_size=1)
def gemm_cpu(a: Array, b: Any, out: Array, op: EpilogueOp, k_per_split: int, config: Const[CpuConfig]) -> None:
    (mc, nc, kc), (mr, kr) = config.cache_block, config.register_block
    (m, k), n = outer_and_k(a, config.a_is_k_major), outer_and_k(b, config.b_is_k_major)[0]
    rest, across = unsigned_divmod(group_id(), (n - 1) // nc + 1)
    z, down = unsigned_divmod(rest, (m - 1) // mc + 1)
    split, x, y = split_and_matrices(a, b, z)
    row, column = down * mc, across * nc
    height, width = assume(min(mc, m - row), 1, mc), assume(min(nc, n - column), 1, nc)
    padded_height = round_up(height, mr)

    acc = shared(config.accumulator, (mc, nc))
    a_panel, b_panel = shared(config.accumulator, (mc, kc)), shared(config.accumulator, (kc, nc))
    for i in range(padded_height):
        for j in range(width):
            acc[i, j] = 0
    length = min(k_per_split, k - split * k_per_split)
    for done in range(0, length, kc):
        first_k, count = split * k_per_split + done, assume(min(kc, length - done), 1, kc)
        padded = round_up(count, kr)
        _pack(a_panel, x, not config.a_is_k_major, (row, first_k), (height, count), (padded_height, padded))
        if config.b_is_implicit:
            b.pack(b_panel, unravel(z, b.shape[:-2])[1:], (first_k, column), (count, width))
            for p in range(count, padded):
                for j in range(width):
                    b_panel[p, j] = 0
        else:
            _pack(b_panel, y, config.b_is_k_major, (first_k, column), (count, width), (padded, width))
        for i in range(0, padded_height, mr):
            for p in range(0, padded, kr):
                a_rows = [[a_panel[i + r, p + s] for s in range(kr)] for r in range(mr)]
                for j in range(width):
                    b_column = [b_panel[p + s, j] for s in range(kr)]
                    for r in unroll(mr):
                        acc[i + r, j] = dot(a_rows[r], b_column, acc[i + r, j])
    for i in range(height):
        for j in range(width):
            store_sums(config.epilogue, op, out, z * m + row + i, column + j, n, (acc[i, j],))
