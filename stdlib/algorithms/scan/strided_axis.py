"""Reduce-then-scan along an axis that isn't the last. A thread takes a chunk of a column, beside its neighbours'."""

from __future__ import annotations

from dataclasses import dataclass

from shoal.dsl.intrinsics import zero_of
from shoal.dsl.language import global_id, unroll
from shoal.dsl.types import Const
from shoal.runtime.array.arrays import allocate
from shoal.runtime.array.layout import contiguous
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.reduce.kernels import chunk_coordinates, reduce_by_threads
from shoal.stdlib.algorithms.scan.problems import PrefixScan
from shoal.stdlib.algorithms.scan.span_scan import scan_vector, seeded
from shoal.stdlib.collectives.tile_load import ceil_div
from shoal.stdlib.core.hints import Readable, T
from shoal.stdlib.core.policies import Policies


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
