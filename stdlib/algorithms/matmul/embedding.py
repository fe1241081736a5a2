"""The real embedding of a complex matrix, by which the real kernels multiply complex ones."""

from __future__ import annotations

from shoal.dsl.language import global_id
from shoal.dsl.types import ValueType, real_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.creation import empty


def real_embedding(b: Array, element: ValueType) -> Array:
    """`b` with each element `x + yj` replaced by the block `[[x, y], [-y, x]]`."""
    *batch, k, n = b.shape
    stack = b.reshape(-1, k, n)
    blocks = empty((len(stack), k, 2, n), element, device=b.device)
    _embed[stack.shape](stack, blocks)
    return blocks.view(real_type(element)).reshape(*batch, 2 * k, 2 * n)


@kernel
def _embed(b: Array, blocks: Array) -> None:
    matrix, row, column = global_id(0), global_id(1), global_id(2)
    z = blocks.dtype(b[matrix, row, column])
    blocks[matrix, row, 0, column] = z
    blocks[matrix, row, 1, column] = complex(-z.imag, z.real)
