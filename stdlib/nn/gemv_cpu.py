"""Several inputs times float weights on a CPU. The inputs are the lanes of a vector, and each weight is broadcast.

A thread takes a block of rows. It converts a few at a time into a panel, once for all its inputs.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shoal.dsl.intrinsics import assume
from shoal.dsl.language import group_id, shared, unroll
from shoal.dsl.target import Target
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.mma.simt import fma
from shoal.stdlib.core.hints import Number, Readable, ScalarType
from shoal.stdlib.core.integers import next_power_of_two

_PANEL_ROWS = 8


@dataclass(frozen=True)
class PanelConfig:
    batch: int  # of inputs
    rows: int  # in a block
    depth: int  # columns of a panel


@functools.lru_cache(1024)
def plan_panels(largest: tuple[int, int, int], target: Target, count: int, outputs: int, itemsize: int) -> PanelConfig:
    batch, rows, depth = min(largest[0], next_power_of_two(count)), *largest[1:]
    while rows > 4 * _PANEL_ROWS and outputs < 2 * rows * target.compute_units:
        rows //= 2
    while (depth * (batch + _PANEL_ROWS) + rows * batch) * itemsize > target.limits.max_shared_bytes:
        depth, rows = depth // 2, max(rows // 2, _PANEL_ROWS)
    return PanelConfig(batch, rows, depth)


@kernel(group_size=1)
def gemv_by_panels(
    x: Readable[Number],
    w: Readable[Number],
    consumer: Any,
    compute: ScalarType,
    config: PanelConfig,
    count: int,
    outputs: int,
    length: int,
) -> None:
    """`x` and `w` are flat, and the other arguments are as for `gemv`."""
    batch = config.batch
    block, batch_index = divmod(group_id(), assume((count - 1) // batch + 1, low=1))
    first_row, first_input = assume(block * config.rows, low=0), batch_index * batch
    height = min(config.rows, outputs - first_row)
    inputs, totals = shared(compute, (config.depth, batch)), shared(compute, (config.rows, batch))
    panel = shared(compute, (_PANEL_ROWS, config.depth))
    for r in range(config.rows):
        for b in range(batch):
            totals[r, b] = 0
    for first in range(0, length, config.depth):
        depth = assume(min(config.depth, length - first), 1, config.depth)
        starts = [min(first_input + b, count - 1) * length + first for b in range(batch)]
        for k in range(depth):
            for b, start in enumerate(starts):
                inputs[k, b] = compute(x[start + k])
        for row in range(0, height, _PANEL_ROWS):
            for r in range(_PANEL_ROWS):
                start = min(first_row + row + r, outputs - 1) * length + first
                for k in range(depth):
                    panel[r, k] = compute(w[start + k])
            sums: Sequence[Sequence[Number]] = [[totals[row + r, b] for b in range(batch)] for r in range(_PANEL_ROWS)]
            for k in range(depth):
                column, scalars = [inputs[k, b] for b in range(batch)], [panel[r, k] for r in range(_PANEL_ROWS)]
                sums = [[fma(scalars[r], column[b], sums[r][b]) for b in range(batch)] for r in range(_PANEL_ROWS)]
            for r in unroll(_PANEL_ROWS):
                for b in unroll(batch):
                    totals[row + r, b] = sums[r][b]
    for b in range(min(batch, count - first_input)):
        for r in range(0, height, 2):
            consumer.consume(first_input + b, first_row + r, totals[r, b], totals[r + 1, b])
