"""Scans along an axis that isn't the last. Neighbouring threads take neighbouring columns, a piece at a time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.intrinsics import zero_of
from shoal.dsl.language import global_id, unroll
from shoal.dsl.types import Const
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.elementwise.creation import empty
from shoal.stdlib.algorithms.reduce.kernels import column_place, reduce_by_threads
from shoal.stdlib.algorithms.scan.problems import Scan
from shoal.stdlib.collectives.row_scan import seeded, write_run
from shoal.stdlib.collectives.tile_load import ceil_div
from shoal.stdlib.core.policies import Policies


@dataclass(frozen=True, eq=False)
class ColumnPolicy:
    rows: int  # loads in flight for each thread
    piece: int  # each has a total, which takes scratch memory
    enough: int  # with this many columns, each is left whole
    longest: int = 1 << 31  # unless it is longer than this


COLUMNS = Policies(
    "column_scan",
    gpu=ColumnPolicy(rows=8, piece=64, enough=1 << 16),
    cpu=ColumnPolicy(rows=1, piece=64, enough=1, longest=64),  # so that neighbours find a piece's lines in the cache
    emulated=ColumnPolicy(rows=2, piece=64, enough=1, longest=64),
)


def scan_columns(device: Device, job: Scan, outer: int, length: int, inner: int) -> None:
    """Reduce-then-scan, so it works in place."""
    policy = COLUMNS.pick(device._target)
    piece = length if outer * inner >= policy.enough and length <= policy.longest else policy.piece
    pieces = ceil_div(length, piece)
    threads = outer * pieces * inner
    totals = empty((threads if pieces > 1 else 0,), job.dtype, device=device)
    if pieces > 1:
        reduce_by_threads[threads](job, totals, None, None, length, inner, pieces, piece, policy.rows, 1, False)
        scan_columns(device, Scan(totals, totals, job.op, None, exclusive=False), outer, pieces, inner)
    scan_pieces[threads](job, totals, length, inner, pieces, piece, policy.rows)


@kernel
def scan_pieces(job: Any, totals: Any, length: int, inner: int, pieces: int, piece: int, rows: Const[int]) -> None:
    outer, number, column = column_place(inner, pieces)
    first, count = (outer * length + number * piece) * inner + column, min(piece, length - number * piece)
    has_total, total = seeded(job, (number > 0, totals[global_id() - inner] if number > 0 else zero_of(job.dtype)))
    for done in range(0, count, rows):
        loaded = [job.read(first + min(done + r, count - 1) * inner, 1) for r in range(rows)]
        for r in unroll(rows):
            if r < count - done:
                carry = (r > 0 or has_total or done > 0, total)
                total = write_run(job, first + (done + r) * inner, loaded[r][0], loaded[r][1], carry)[1]
