"""The product of signed bytes by `dot4`, for devices without integer tensor cores.

A thread keeps a 4 x 4 square of sums. Neighbouring threads read the same words of A and adjacent words of B, which
the cache serves, so there is no shared memory and no barrier.
"""

from __future__ import annotations

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import dot4, global_id, load, local, store, unroll
from shoal.dsl.types import i32
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.mma.layouts import QUAD
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.integers import ceil_div


def packed_matmul(a: Array, b: Array) -> Array:
    """`a @ b` in `i32`, for contiguous `u32` arrays of the shapes (batch, M, K / 4) and (batch, K / 4, N).

    A word holds four bytes that are consecutive in K. K / 4 and N are multiples of 4, and nothing is empty.
    """
    (batch, rows, words), columns = a.shape, b.shape[2]
    out = empty((batch, rows, columns), i32, device=a.device)
    grid = batch * ceil_div(rows, QUAD), columns // QUAD
    gemm_dot4[grid](a.reshape(-1), b.reshape(-1), out.reshape(-1), rows, words, columns)
    return out


@kernel
def gemm_dot4(a: Array, b: Array, out: Array, rows: int, words: int, columns: int) -> None:
    squares = assume((rows + QUAD - 1) // QUAD, low=1)
    matrix, row, column = global_id(0) // squares, global_id(0) % squares * QUAD, global_id(1) * QUAD
    a_starts = tuple((matrix * rows + min(row + i, rows - 1)) * words for i in range(QUAD))
    sums = local(i32, QUAD * QUAD)
    for place in unroll(QUAD * QUAD):
        sums[place] = 0
    for k in range(0, words, QUAD):
        from_a = tuple(load(a, assume(start + k, multiple_of=QUAD), QUAD) for start in a_starts)
        for step in unroll(QUAD):
            from_b = load(b, assume((matrix * words + k + step) * columns + column, multiple_of=QUAD), QUAD)
            for i in unroll(QUAD):
                for j in unroll(QUAD):
                    sums[i * QUAD + j] = dot4(from_a[i][step], from_b[j], sums[i * QUAD + j])
    for i in unroll(QUAD):
        if row + i < rows:
            first = assume((matrix * rows + row + i) * columns + column, multiple_of=QUAD)
            store(out, first, tuple(sums[i * QUAD + j] for j in range(QUAD)))
