"""Kernel code that both kinds of product share: finding a matrix in a batch, and delivering sums."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import global_id, store
from shoal.dsl.types import Const
from shoal.runtime.jit.kernels import kernel


@dataclass(frozen=True)
class Delivery:
    """How sums reach a flat result. Each of its lines is a row of one matrix."""

    takes_column: bool = False  # the epilogue's last index is the column; its others count lines
    is_wide: bool = False  # runs of four are aligned, and end with their line


def split(number: int, size: int) -> tuple[int, int]:
    """`divmod` of a number that isn't negative, by one that is positive."""
    quotient = assume(number, low=0) // assume(size, low=1)
    return quotient, assume(number - quotient * size, low=0)


def unravel(number: int, sizes: tuple[int, ...]) -> tuple[int, ...]:
    """What is left over, and then an index for each size."""
    if len(sizes) == 0:
        return (number,)
    rest, index = split(number, sizes[-1])
    return (*unravel(rest, sizes[:-1]), index)


def matrices_of(a: Any, b: Any, layer: int) -> tuple[int, Any, Any]:
    """For a layer, which counts pieces of the summed axis and within each the batch: its piece and two matrices."""
    piece, *index = unravel(layer, tuple(max(a.shape[k], b.shape[k]) for k in range(a.ndim - 2)))
    return piece, _broadcast(a, index), _broadcast(b, index)


def _broadcast(x: Any, index: Any) -> Any:
    return x[tuple(min(index[k], x.shape[k] - 1) for k in range(len(index)))]


def deliver(
    delivery: Delivery, finish: Any, out: Any, line: int, column: int, columns: int, values: tuple[Any, ...]
) -> None:
    """Stores those of a run of sums that are inside the line. `finish` is the epilogue and the sizes of its indices."""
    epilogue, *sizes = finish
    position = line * columns + column

    def result(k: int) -> Any:
        if epilogue is None:
            return out.dtype(values[k])
        indices = unravel(line, sizes)[1:] + ((column + k,) if delivery.takes_column else ())
        return epilogue(values[k], *indices)

    if delivery.is_wide and len(values) > 1:
        if column < columns:
            store(out, assume(position, multiple_of=len(values)), tuple(result(k) for k in range(len(values))))
    else:
        for k, _ in enumerate(values):
            if column < columns - k:
                out[position + k] = result(k)


@kernel
def add_pieces(partial: Any, out: Any, finish: Any, columns: int, delivery: Const[Delivery]) -> None:
    """Adds up the sums of the pieces of a long axis, in order."""
    position = global_id()
    total = partial[position]
    for piece in range(1, len(partial) // assume(len(out), low=1)):
        total += partial[piece * len(out) + position]
    line, column = split(position, columns)
    deliver(delivery, finish, out, line, column, columns, (total,))
