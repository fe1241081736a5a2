"""The GEMM epilogue, which applies the user's function to the sums and stores them, and the split-K reduction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import global_id, store
from shoal.dsl.types import Const
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.matmul.indexing import unravel, unsigned_divmod
from shoal.stdlib.collectives.mma.layouts import Vector
from shoal.stdlib.core.hints import Number

# The user's function, if any, and the sizes of the axes before the columns whose indices it takes.
EpilogueOp: TypeAlias = tuple[Callable[..., Number] | None, *tuple[int, ...]]


@dataclass(frozen=True)
class EpilogueConfig:
    takes_column: bool = False  # the function's last index is the column
    is_aligned: bool = False  # the output's rows consist of whole, aligned vectors of four


UNALIGNED = {takes_column: EpilogueConfig(takes_column) for takes_column in (False, True)}


def store_sums(
    config: EpilogueConfig, op: EpilogueOp, out: Array, row: int, column: int, columns: int, sums: Vector
) -> None:
    """Stores those of some adjacent sums that are inside their row. `out` is flat, and `row` counts through batches."""
    function, *sizes = op
    position = row * columns + column

    def result(k: int) -> Number:
        indices = () if function is None else unravel(row, sizes)[1:] + ((column + k,) if config.takes_column else ())
        return out.dtype(sums[k]) if function is None else function(sums[k], *indices)

    if config.is_aligned and len(sums) > 1:
        if column < columns:
            store(out, assume(position, multiple_of=len(sums)), tuple(result(k) for k in range(len(sums))))
    else:
        for k, _ in enumerate(sums):
            if column < columns - k:
                out[position + k] = result(k)


@kernel
def reduce_split_k(partials: Array, out: Array, op: EpilogueOp, columns: int, config: Const[EpilogueConfig]) -> None:
    """Adds up the splits' results, which lie one after another, in order. A thread takes one element."""
    position = global_id()
    total = partials[position]
    for split in range(1, len(partials) // assume(len(out), low=1)):
        total += partials[split * len(out) + position]
    row, column = unsigned_divmod(position, columns)
    store_sums(config, op, out, row, column, columns, (total,))
