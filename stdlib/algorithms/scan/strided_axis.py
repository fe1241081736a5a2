"""Reduce-then-scan along an axis that isn't the last. A thread takes a chunk of a column, beside its neighbours'."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.intrinsics import zero_of
from shoal.dsl.language import global_id, unroll
from shoal.dsl.scalars import Scalar
from shoal.dsl.types import Const, shaped_type
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.layout import contiguous
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import is_differentiating
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.reduce.kernels import chunk_coordinates, reduce_by_threads
from shoal.stdlib.algorithms.scan.problems import PrefixScan
from shoal.stdlib.algorithms.scan.span_scan import scan_vector, seeded
from shoal.stdlib.core.hints import Readable, T
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.named_operators import add, maximum, minimum, mul
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.outputs import Output
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.core.views import Input, element_of


@dataclass(frozen=True, eq=False)
class ColumnPolicy:
    loads: int  # in flight for each thread
    chunk: int  # each has an aggregate, which takes scratch memory
    min_columns: int  # with this many, there are threads enough without splitting the columns into chunks
    max_unsplit: int = 1 << 31  # but a longer column is split anyway


_SPLIT = {"chunk": 64, "min_columns": 1, "max_unsplit": 64}  # so that neighbours find a chunk's lines in the cache
COLUMNS = Policies(
    "column_scan", gpu=ColumnPolicy(8, 64, 1 << 16), cpu=ColumnPolicy(1, **_SPLIT), emulated=ColumnPolicy(2, **_SPLIT)
)


def rows_as_vectors(
    source: Input, out: Output, op: Operator, init: object, exclusive: bool, columns: int
) -> PrefixScan[Any] | None:
    """The scan down a few contiguous columns as one scan of vectors, if it can be. Their loads would be uncoalesced."""
    element = element_of(source)
    if not (2 <= columns <= 4 and isinstance(element, Scalar) and element.size >= 4) or is_differentiating():
        return None
    if not (isinstance(source, Array) and isinstance(out, Array) and op in (add, mul, minimum, maximum)):
        return None
    if not (source._is_contiguous and out._is_contiguous and element_of(out) is element):
        return None
    row = shaped_type((columns,), element)
    seed = None if init is None else row.host(*[init] * columns)
    return PrefixScan(source.view(row), out.view(row), op, seed, exclusive)


def scan_columns(device: Device, problem: PrefixScan[T], outer: int, length: int, inner: int) -> None:
    """Scans the middle axis of the shape (outer, length, inner). It works in place."""
    policy = COLUMNS.pick(device._target)
    chunk = length if outer * inner >= policy.min_columns and length <= policy.max_unsplit else policy.chunk
    chunks = ceil_div(length, chunk)
    threads, sizes = outer * chunks * inner, (length, inner, chunks, chunk, policy.loads)
    prefixes = allocate(device, contiguous(problem.dtype, (threads if chunks > 1 else 0,)))
    if chunks > 1:
        reduce_by_threads[threads](problem, prefixes, None, None, *sizes, 1, False)
        scan_columns(device, PrefixScan(prefixes, prefixes, problem.op, None, exclusive=False), outer, chunks, inner)
    scan_chunks[threads](problem, prefixes, *sizes)


@kernel
def scan_chunks(
    problem: PrefixScan[T], prefixes: Readable[T], length: int, inner: int, chunks: int, chunk: int, loads: Const[int]
) -> None:
    """A thread for each chunk. `prefixes` has the chunks' inclusive prefixes."""
    outer, index, column = chunk_coordinates(inner, chunks)
    first, count = (outer * length + index * chunk) * inner + column, min(chunk, length - index * chunk)
    earlier = index > 0, prefixes[global_id() - inner] if index > 0 else zero_of(problem.dtype)
    has_prefix, running = seeded(problem, earlier)
    for done in range(0, count, loads):
        loaded = [problem.load(first + min(done + k, count - 1) * inner, 1) for k in range(loads)]
        for k in unroll(loads):
            if k < count - done:
                prefix = (k > 0 or has_prefix or done > 0, running)
                running = scan_vector(problem, first + (done + k) * inner, loaded[k], prefix, problem.write)[1]
