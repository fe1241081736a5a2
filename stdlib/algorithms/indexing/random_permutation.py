"""A random permutation as a function of the index, so that a shuffle is one gather and needs no sort or scratch."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from shoal.dsl.language import mulhi, unroll
from shoal.dsl.scalars import I32
from shoal.dsl.types import u32
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.transform.copies import as_result
from shoal.stdlib.core.hints import ArrayLike, OutLike
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.shapes import checked_length, require_axis
from shoal.stdlib.core.views import Take, View

_ROUNDS = 16
_MIN_BITS = 4  # of each half; a network on fewer mixes slowly
_GOLDEN = 0x9E3779B1  # an odd number near 2^32 over the golden ratio


def _hash(value: u32, key: u32) -> u32:
    mixed = (value ^ key) * _GOLDEN
    mixed = (mixed ^ mixed >> 15) * _GOLDEN
    return (mixed ^ mixed >> 13) * _GOLDEN


class _Permutation(View):
    """A Feistel network permutes a grid of at least `length` cells. Results past the end go again (cycle walking)."""

    def __init__(self, length: int, seed: int) -> None:
        super().__init__((), (length,), I32)
        column_bits = max(_MIN_BITS, length.bit_length() // 2)
        self._column_bits: Any = np.uint32(column_bits)
        self._rows: Any = np.uint32(max(1 << _MIN_BITS, ceil_div(length, 1 << column_bits)))
        self._keys = tuple(np.random.SeedSequence(seed).generate_state(_ROUNDS))

    def _at(self, *index: int) -> int:
        shift, rows = self._column_bits & 31, self._rows
        mask = (u32(1) << shift) - 1
        cell = u32(index[0])
        while True:  # ends at the latest when the cycle comes back to the index
            row, column = cell >> shift, cell & mask
            for k in unroll(0, _ROUNDS, 2):
                row += mulhi(_hash(column, self._keys[k]), rows)
                row = min(row, row - rows)
                column = column + (_hash(row, self._keys[k + 1]) >> 16) & mask
            cell = row << shift | column
            if cell < self.shape[0]:
                break
        return int(cell)


@library_call
def shuffled(x: ArrayLike, seed: int, out: OutLike | None) -> Any:
    if not isinstance(seed, int | np.integer):
        raise TypeError(f"seed must be an integer, not {type(seed).__name__}")
    key = operator.index(seed) % 2**64
    if isinstance(x, int | np.integer):
        return as_result(LibraryCall({}, out), _Permutation(checked_length(x, "x"), key), out)
    call = LibraryCall({"x": x}, out)
    (source,) = call.inputs
    require_axis(source, "x")
    return as_result(call, Take(source, _Permutation(source.shape[0], key)), out)
