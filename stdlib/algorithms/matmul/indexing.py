"""Kernel code: from a flat index to a group's work.

Kernels count output matrices by `z`, like the third axis of CUTLASS's grid: by split of K, and within it by batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from shoal.dsl.intrinsics import assume
from shoal.runtime.array.arrays import Array
from shoal.stdlib.core.hints import Number
from shoal.stdlib.core.views import View

Cursor: TypeAlias = tuple[int, ...]


class ImplicitOperand(View):
    """A right operand with the axes (batch..., K, N) that is computed as it is read."""

    _is_aligned_with_sources = False

    def _at(self, *index: int) -> Number:
        return self.gather(index[-2], self.locate(index[:-2], index[-1]))

    def locate(self, batch: Sequence[int], column: int) -> Cursor:
        """All that a column's elements have in common, which a thread works out once for its whole loop over K."""
        raise NotImplementedError

    def gather(self, row: int, cursor: Cursor) -> Number:
        raise NotImplementedError

    def pack(self, panel: Array, batch: Sequence[int], corner: tuple[int, int], shape: tuple[int, int]) -> None:
        """Copies a rectangle of one matrix to the start of `panel`, on a CPU, faster than element by element."""
        raise NotImplementedError


def unsigned_divmod(number: int, size: int) -> tuple[int, int]:
    """`divmod` without the corrections for negative numbers and zero."""
    quotient = assume(number, low=0) // assume(size, low=1)
    return quotient, assume(number - quotient * size, low=0)


def unravel(number: int, sizes: Sequence[int]) -> tuple[int, ...]:
    """What is left over, and then an index for each size."""
    if len(sizes) == 0:
        return (number,)
    rest, index = unsigned_divmod(number, sizes[-1])
    return (*unravel(rest, sizes[:-1]), index)


def outer_and_k(x: Array, is_k_major: bool) -> tuple[int, int]:
    """An operand's M or N, and its K. Operands are passed with their contiguous axis last."""
    return (x.shape[-2], x.shape[-1]) if is_k_major else (x.shape[-1], x.shape[-2])


def split_and_matrices(a: Array, b: Array, z: int) -> tuple[int, Array, Array]:
    """The split of K, and the two matrices of the broadcast batch."""
    split, *index = unravel(z, tuple(max(a.shape[k], b.shape[k]) for k in range(a.ndim - 2)))
    return split, _broadcast(a, index), _broadcast(b, index)


def _broadcast(x: Array, index: Sequence[int]) -> Array:
    return x[tuple(min(index[k], x.shape[k] - 1) for k in range(len(index)))]  # type: ignore[no-any-return]
