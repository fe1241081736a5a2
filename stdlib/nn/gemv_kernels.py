"""The kernel that multiplies a few inputs by a matrix of weights, reading each weight once."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

from shoal.dsl.intrinsics import assume, group_threads, local_index
from shoal.dsl.language import barrier, local, shared, unroll
from shoal.dsl.scalars import Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import public_type
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.all_reduce import fold_across_lanes, lanes_among, next_power_of_two, team_and_member
from shoal.stdlib.collectives.tile_load import ceil_div, load_vector
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.core.views import Input, element_of, flattened
from shoal.stdlib.nn.floats import plus
from shoal.stdlib.nn.quantization import Quantized
from shoal.stdlib.nn.quantized_layout import BAND


@dataclass(frozen=True, eq=False)
class ProductPolicy:
    threads: int  # in a group
    rows: int  # of float weights for each team, in a large matrix
    quantized_rows: int
    depth: int  # chunks of each row that a thread loads at once
    batch: int  # the most inputs that a team takes
    narrowest: int  # team
    busy: int  # teams grow, and take fewer rows, until there are this many threads
    few: int  # inputs; more go to `matmul`, but four times as many if the weights must first be dequantised


PRODUCTS = Policies(
    "linear",
    gpu=ProductPolicy(threads=128, rows=4, quantized_rows=8, depth=2, batch=4, narrowest=8, busy=1 << 17, few=8),
    plain_gpu=ProductPolicy(threads=64, rows=4, quantized_rows=8, depth=2, batch=4, narrowest=8, busy=1 << 15, few=8),
    cpu=ProductPolicy(threads=1, rows=8, quantized_rows=8, depth=1, batch=4, narrowest=1, busy=1, few=4),
    emulated=ProductPolicy(threads=32, rows=8, quantized_rows=8, depth=1, batch=8, narrowest=1, busy=1, few=1 << 31),
)
_LONGEST_SUM = 1 << 12  # chunks for one thread, which bounds its rounding error and its loops


class _FloatRows:
    """Both kinds of weights are read a chunk of `span` columns at a time, from neighbouring rows."""

    fewest_rows = 2

    def __init__(self, w: Input) -> None:
        self.flat, self.span = flattened(w), math.gcd(w.shape[1], 16 // element_of(w).size)
        self.is_ragged = False

    def read(self, shape: tuple[int, int], first_row: int, rows: int, chunk: int) -> tuple[Any, ...]:
        starts = [min(first_row + r, shape[0] - 1) * shape[1] for r in range(rows)]
        return tuple(load_vector(self.flat, start + chunk * self.span, self.span) for start in starts)

    def times(self, chunk: Any, inputs: tuple[Any, ...]) -> Any:
        return _dot(chunk, inputs)


class _QuantizedRows:
    fewest_rows = BAND

    def __init__(self, w: Quantized) -> None:
        self.words, self.form, self.span = w._sources[0], w._format, w._format.span
        self.is_ragged = w.shape[1] % self.span != 0

    def read(self, shape: tuple[int, int], first_row: int, rows: int, chunk: int) -> tuple[Any, ...]:
        bands = [min(first_row // BAND + b, self.form.bands(shape) - 1) for b in range(rows // BAND)]
        loaded = [self.form.read_band(self.words, shape, band, chunk) for band in bands]
        return tuple(loaded[r // BAND][r % BAND] for r in range(rows))

    def times(self, chunk: Any, inputs: tuple[Any, ...]) -> Any:
        word, scale = chunk
        return _dot(self.form.decode(word), inputs) * scale


def _dot(weights: tuple[Any, ...], inputs: tuple[Any, ...]) -> Any:
    total = inputs[0].dtype(weights[0]) * inputs[0]
    for k in unroll(1, len(inputs)):
        total += inputs[k].dtype(weights[k]) * inputs[k]
    return total


@dataclass(frozen=True)
class _Tiling:
    threads: int
    team: int
    rows: int
    batch: int
    depth: int


@dataclass
class Norm:
    """An `rms_norm` of each input."""

    weight: Input
    eps: Any


def _read_inputs(x: Any, start: int, column: int, length: int, weights: Any, working: Any) -> tuple[Any, ...]:
    if not weights.is_ragged:
        return tuple(working(value) for value in load_vector(x, start + column, weights.span))
    values = [working(x[start + min(column + k, length - 1)]) for k in range(weights.span)]
    return tuple(values[k] if column + k < length else 0 for k in range(weights.span))


@kernel
def multiply_rows(
    x: Any, weights: Any, norm: Any, outlet: Any, working: Any, tiling: Any, count: int, outputs: int, length: int
) -> None:
    """Each team sums `rows` outputs for `batch` of the `count` inputs, and calls `outlet.deliver` for each pair."""
    team, rows, batch, span = tiling.team, tiling.rows, tiling.batch, weights.span
    shape = assume(outputs, low=1), assume(length, low=1)
    number, member = team_and_member(team)
    batches = 1 if batch == 1 else assume((count - 1) // batch + 1, low=1)
    first_row, first_input = assume(number // batches * rows, low=0), number % batches * batch
    chunks = (shape[1] - 1) // span + 1
    columns = rows if norm is None else rows + 1  # the last one sums the input's squares
    sums = local(working, (batch, columns))

    for done in range(0, chunks, team * tiling.depth):
        wanted = [done + member + k * team for k in range(tiling.depth)]
        places = [assume(min(chunk, chunks - 1), low=0) for chunk in wanted]
        loaded = [weights.read(shape, first_row, rows, chunk) for chunk in places]
        for k in unroll(tiling.depth):
            is_live = True if team * tiling.depth == 1 else wanted[k] < chunks
            for b in unroll(batch):
                start = 0 if batch == 1 else min(first_input + b, count - 1) * length
                inputs = _read_inputs(x, start, places[k] * span, length, weights, working)
                if norm is not None:
                    sums[b, rows] += _dot(inputs, inputs) if is_live else 0
                    gains = _read_inputs(norm.weight, 0, places[k] * span, length, weights, working)
                    inputs = tuple(inputs[c] * gains[c] for c in range(span))
                for r in unroll(rows):
                    total = sums[b, r] + weights.times(loaded[k][r], inputs)
                    sums[b, r] = total if is_live else sums[b, r]

    def deliver(total_of: Any, b: int, r: int) -> None:
        if first_input + b < count and first_row + r < outputs:
            pair = total_of(b, r), total_of(b, r + 1)
            if norm is not None:
                factor = 1 / math.sqrt(total_of(b, rows) / working(length) + norm.eps)
                pair = pair[0] * factor, pair[1] * factor
            outlet.deliver(first_input + b, first_row + r, pair[0], pair[1])

    if team == 1:
        for b in unroll(batch):
            for r in unroll(0, rows, 2):
                deliver(lambda b, r: sums[b, r], b, r)
    else:
        total_of = _pooled(sums, batch, columns, team)
        for pair in range(member, batch * rows // 2, team):
            deliver(total_of, pair // (rows // 2), pair % (rows // 2) * 2)


def _pooled(sums: Any, batch: int, columns: int, team: int) -> Any:
    """A function that gives any member the team's total for any place in `sums`."""
    width = lanes_among(team)
    partials = shared(sums.dtype, (batch, columns, group_threads() // width | 1))
    folded = [[fold_across_lanes(sums[b, r], plus, 1, width) for r in range(columns)] for b in range(batch)]
    if local_index() % width == 0:
        for b in unroll(batch):
            for r in unroll(columns):
                partials[b, r, local_index() // width] = folded[b][r]
    barrier()
    first = local_index() // team * (team // width)

    def total_of(b: int, r: int) -> Any:
        total = partials[b, r, first]
        for k in range(1, team // width):
            total += partials[b, r, first + k]
        return total

    return total_of


@functools.lru_cache(1024)
def _tile(
    policy: ProductPolicy, target: Target, count: int, outputs: int, chunks: int, fewest_rows: int, itemsize: int
) -> _Tiling:
    batch = min(policy.batch, next_power_of_two(count))
    rows = policy.quantized_rows if fewest_rows == BAND else policy.rows
    threads = min(policy.threads, target.limits.max_group_size)
    widest = min(threads, next_power_of_two(chunks))

    def teams() -> int:
        return ceil_div(outputs, rows) * ceil_div(count, batch)

    while rows > fewest_rows and (
        teams() * widest < policy.busy or (target.kind == "gpu" and rows * batch * itemsize > 128)
    ):
        rows //= 2
    team = min(max(policy.narrowest, next_power_of_two(ceil_div(policy.busy, teams()))), widest)
    team = min(max(team, next_power_of_two(ceil_div(chunks, _LONGEST_SUM))), 64 if team < 64 else team)
    depth = 1 if batch > 1 else min(policy.depth, ceil_div(chunks, team))
    return _Tiling(max(threads, team), team, rows, batch, depth)


def most_inputs(w: Input, device: Device) -> int:
    return PRODUCTS.pick(device._target).few * (4 if isinstance(w, Quantized) else 1)


def multiply(x: Input, w: Input, norm: Norm | None, outlet: Any, working: Scalar, device: Device) -> None:
    """No axis is empty."""
    weights = _QuantizedRows(w) if isinstance(w, Quantized) else _FloatRows(w)
    (outputs, length), target = w.shape, device._target
    count, chunks = x.size // length, ceil_div(length, weights.span)
    tiling = _tile(PRODUCTS.pick(target), target, count, outputs, chunks, weights.fewest_rows, working.size)
    teams = ceil_div(outputs, tiling.rows) * ceil_div(count, tiling.batch)
    launch = multiply_rows.options(group_size=tiling.threads).groups[ceil_div(teams, tiling.threads // tiling.team)]
    launch(flattened(x), weights, norm, outlet, public_type(working), tiling, count, outputs, length)
