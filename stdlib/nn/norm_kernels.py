"""The kernel of softmax and the norms. A partition of threads takes each row, and keeps it in registers if it fits."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import unroll
from shoal.dsl.types import Const
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.all_reduce import all_reduce, partition_and_rank
from shoal.stdlib.collectives.mma.layouts import Vector
from shoal.stdlib.collectives.tile_load import load_vector, max_vector_width
from shoal.stdlib.core.element_ops import put_vector, tree_reduce
from shoal.stdlib.core.hints import Number, Readable, ScalarType
from shoal.stdlib.core.integers import ceil_div, next_power_of_two
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.core.views import Input


@dataclass(frozen=True, eq=False)
class NormPolicy:
    threads: int  # in a group, unless a row needs more
    max_row_threads: int
    items: int  # before a row gets more threads
    max_in_registers: int  # for each thread; longer rows are read again for each pass
    loads: int = 4  # in flight, in a row that isn't in registers
    min_strided_rows: int = 1 << 14  # with this many rows along another axis than the last, each gets one thread


NORM = Policies(
    "normalize",
    gpu=NormPolicy(threads=128, max_row_threads=1024, items=16, max_in_registers=64),
    plain_gpu=NormPolicy(threads=128, max_row_threads=256, items=16, max_in_registers=64),
    small_gpu={"max_row_threads": 256, "max_in_registers": 32},
    cpu=NormPolicy(threads=1, max_row_threads=64, items=1 << 14, max_in_registers=0, loads=2, min_strided_rows=1),
    emulated=NormPolicy(threads=32, max_row_threads=256, items=512, max_in_registers=0, loads=2, min_strided_rows=32),
)
_MAX_STRIDED_LENGTH = 1 << 12  # for one thread, which bounds its rounding error and its loops

# Maps each element of the row, and reduces with an operator and its identity. All the row's threads get the result.
ReduceRow: TypeAlias = Callable[[Callable[[Number], Number], Operator, float], Number]
# Maps each vector of the row, given its position, to the output.
WriteRow: TypeAlias = Callable[[Callable[[Vector, int], Vector]], None]


class RowOperation(Protocol):
    """The arithmetic of softmax or a norm, as passes over a row."""

    compute: ScalarType

    def apply(self, reduce: ReduceRow, write: WriteRow, length: int) -> None: ...


@kernel
def normalize_rows(
    operation: RowOperation,
    source: Readable[Number],
    out: Array,
    rows: int,
    length: int,
    inner: int | None,
    row_threads: Const[int],
    batch: Const[int],
    width: Const[int],
    in_registers: Const[bool],
) -> None:
    """A partition of `row_threads` takes each row. A row's elements lie `inner` apart, if that is given."""
    row, rank = partition_and_rank(row_threads)
    step = 1 if inner is None else assume(inner, low=1)
    start, end = row // step * length * step + row % step, length if row < rows else 0
    zeros = (source.dtype(0),) * width

    def read(done: int) -> tuple[tuple[int, Vector], ...]:
        # A thread reads only what it will write, so the result can replace the input.
        positions = [done + rank * width + k * row_threads * width for k in range(batch)]
        return tuple((at, load_vector(source, start + at * step, width) if at < end else zeros) for at in positions)

    cached = read(0) if in_registers else ()

    def batches() -> Iterable[int]:
        return (0,) if in_registers else range(0, length, row_threads * batch * width)

    def reduce(term: Callable[[Number], Number], op: Operator, identity: float) -> Number:
        total = operation.compute(identity)
        for done in batches():
            for at, values in cached if in_registers else read(done):
                combined = op(total, tree_reduce(op, tuple(term(operation.compute(value)) for value in values)))
                total = combined if at < end else total
        return all_reduce(total, op, row_threads)

    def write(results: Callable[[Vector, int], Vector]) -> None:
        for done in batches():
            vectors = cached if in_registers else read(done)
            for k in unroll(batch):
                at, values = vectors[k]
                if at < end:
                    first = assume(start + at * step, low=0, multiple_of=width)
                    put_vector(out, first, results(tuple(operation.compute(value) for value in values), at))

    operation.apply(reduce, write, length)


def normalize(operation: RowOperation, source: Input, out: Array, length: int, inner: int, device: Device) -> None:
    """Applies the operation to each row of `length` elements, `inner` apart. The arrays are flat, and not empty."""
    policy, rows = NORM.pick(device._target), source.shape[0] // length
    width = 1 if inner > 1 else min(max_vector_width(source), length & -length)
    widest = min(policy.max_row_threads, device.limits.max_group_size)
    row_threads = min(next_power_of_two(ceil_div(length, max(policy.items, width))), widest)
    if inner > 1 and length <= _MAX_STRIDED_LENGTH and rows >= policy.min_strided_rows:
        row_threads = 1
    threads, loads = max(row_threads, min(policy.threads, widest)), ceil_div(length, row_threads * width)
    in_registers = loads * width <= policy.max_in_registers
    batch = loads if in_registers else policy.loads
    launch = normalize_rows.options(group_size=threads).groups[ceil_div(rows, threads // row_threads)]
    launch(operation, source, out, rows, length, inner if inner > 1 else None, row_threads, batch, width, in_registers)
