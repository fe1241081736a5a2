"""GEMV: a few inputs times a matrix of float or quantised weights, reading each weight once.

A partition of `k_threads` threads takes some rows of the weights, and strides along them in chunks of one load.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from shoal.dsl.intrinsics import assume, group_threads, local_index, type_of
from shoal.dsl.language import barrier, local, shared, unroll
from shoal.dsl.scalars import Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import public_type
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.collectives.all_reduce import butterfly_all_reduce, partition_and_rank, shuffle_width
from shoal.stdlib.collectives.mma.layouts import Vector
from shoal.stdlib.collectives.tile_load import load_vector
from shoal.stdlib.core.hints import Number, Readable, ScalarType
from shoal.stdlib.core.integers import ceil_div, next_power_of_two
from shoal.stdlib.core.policies import Policies
from shoal.stdlib.core.views import Input, element_of, flattened
from shoal.stdlib.nn.floats import plus
from shoal.stdlib.nn.gemv_cpu import gemv_by_panels, plan_panels
from shoal.stdlib.nn.quantization import Quantized
from shoal.stdlib.nn.quantized_layout import BAND


@dataclass(frozen=True, eq=False)
class GemvPolicy:
    threads: int  # in a group
    rows: int  # of float weights for each partition, in a large matrix
    quantized_rows: int
    loads: int  # chunks of each row that a thread loads at once
    batch: int  # the most inputs that a partition takes
    min_k_threads: int
    wanted_threads: int  # partitions grow, and take fewer rows, until there are this many threads
    max_inputs: int  # more go to `matmul`, but four times as many if the weights must first be dequantised
    panel: tuple[int, int, int] = (0, 0, 0)  # on a CPU: the most inputs, rows and columns of float weights at a time


GEMV = Policies(
    "linear",
    gpu=GemvPolicy(
        threads=128, rows=4, quantized_rows=8, loads=2, batch=4, min_k_threads=8, wanted_threads=1 << 17, max_inputs=8
    ),
    plain_gpu=GemvPolicy(
        threads=64, rows=4, quantized_rows=8, loads=2, batch=4, min_k_threads=8, wanted_threads=1 << 15, max_inputs=8
    ),
    cpu=GemvPolicy(
        threads=1,
        rows=8,
        quantized_rows=8,
        loads=1,
        batch=4,
        min_k_threads=1,
        wanted_threads=1,
        max_inputs=16,
        panel=(16, 512, 1024),
    ),
    emulated=GemvPolicy(
        threads=32, rows=8, quantized_rows=8, loads=1, batch=8, min_k_threads=1, wanted_threads=1, max_inputs=1 << 31
    ),
)
_MIN_PANEL_INPUTS = 3
_MAX_CHUNKS_PER_THREAD = 1 << 12  # which bounds its rounding error and its loops


class _FloatRows:
    """Float weights. Like quantised ones, they are read a chunk of `span` columns at a time, from neighbouring rows."""

    min_rows = 2

    def __init__(self, w: Input) -> None:
        self.flat, self.span = flattened(w), math.gcd(w.shape[1], 16 // element_of(w).size)
        self.is_ragged = False

    def read(self, shape: tuple[int, int], first_row: int, rows: int, chunk: int) -> tuple[Vector, ...]:
        starts = [min(first_row + r, shape[0] - 1) * shape[1] for r in range(rows)]
        return tuple(load_vector(self.flat, start + chunk * self.span, self.span) for start in starts)

    def dot(self, chunk: Vector, inputs: Vector) -> Number:
        return _dot(chunk, inputs)


class _QuantizedRows:
    min_rows = BAND

    def __init__(self, w: Quantized) -> None:
        self.words, self.form, self.span = w._sources[0], w._format, w._format.span
        self.is_ragged = w.shape[1] % self.span != 0

    def read(self, shape: tuple[int, int], first_row: int, rows: int, chunk: int) -> tuple[tuple[int, Number], ...]:
        bands = [min(first_row // BAND + b, self.form.bands(shape) - 1) for b in range(rows // BAND)]
        loaded = [self.form.read_band(self.words, shape, band, chunk) for band in bands]
        return tuple(loaded[r // BAND][r % BAND] for r in range(rows))

    def dot(self, chunk: tuple[int, Number], inputs: Vector) -> Number:
        word, scale = chunk
        return _dot(self.form.decode(word), inputs) * scale


def _dot(weights: Vector, inputs: Vector) -> Number:
    total = type_of(inputs[0])(weights[0]) * inputs[0]
    for k in unroll(1, len(inputs)):
        total += type_of(inputs[k])(weights[k]) * inputs[k]
    return total  # type: ignore[no-any-return]


@dataclass(frozen=True)
class GemvConfig:
    threads: int
    k_threads: int
    rows: int
    batch: int
    loads: int


@dataclass
class FusedNorm:
    """An `rms_norm` of each input."""

    weight: Input
    eps: Number


class PairConsumer(Protocol):
    """Kernel code that takes input `i`'s outputs `j` and `j + 1`."""

    def consume(self, i: int, j: int, first: Number, second: Number, /) -> None: ...


def _read_inputs(
    x: Any, start: int, column: int, length: int, weights: _FloatRows | _QuantizedRows, compute: ScalarType
) -> Vector:
    if not weights.is_ragged:
        return tuple(compute(value) for value in load_vector(x, start + column, weights.span))
    values = [compute(x[start + min(column + k, length - 1)]) for k in range(weights.span)]
    return tuple(values[k] if column + k < length else 0 for k in range(weights.span))


@kernel
def gemv(
    x: Readable[Number],
    weights: Any,
    norm: FusedNorm | None,
    consumer: PairConsumer,
    compute: ScalarType,
    config: GemvConfig,
    count: int,
    outputs: int,
    length: int,
) -> None:
    """Each partition sums `rows` outputs for `batch` of the `count` inputs, and gives them away in pairs."""
    k_threads, rows, batch, span = config.k_threads, config.rows, config.batch, weights.span
    shape = assume(outputs, low=1), assume(length, low=1)
    partition, rank = partition_and_rank(k_threads)
    batches = 1 if batch == 1 else assume((count - 1) // batch + 1, low=1)
    first_row, first_input = assume(partition // batches * rows, low=0), partition % batches * batch
    chunks = (shape[1] - 1) // span + 1
    columns = rows if norm is None else rows + 1  # the last one sums the input's squares
    sums = local(compute, (batch, columns))

    for done in range(0, chunks, k_threads * config.loads):
        wanted = [done + rank + k * k_threads for k in range(config.loads)]
        clamped = [assume(min(chunk, chunks - 1), low=0) for chunk in wanted]
        loaded = [weights.read(shape, first_row, rows, chunk) for chunk in clamped]
        for k in unroll(config.loads):
            is_valid = True if k_threads * config.loads == 1 else wanted[k] < chunks
            for b in unroll(batch):
                start = 0 if batch == 1 else min(first_input + b, count - 1) * length
                inputs = _read_inputs(x, start, clamped[k] * span, length, weights, compute)
                if norm is not None:
                    sums[b, rows] += _dot(inputs, inputs) if is_valid else 0
                    gains = _read_inputs(norm.weight, 0, clamped[k] * span, length, weights, compute)
                    inputs = tuple(inputs[c] * gains[c] for c in range(span))
                for r in unroll(rows):
                    total = sums[b, r] + weights.dot(loaded[k][r], inputs)
                    sums[b, r] = total if is_valid else sums[b, r]

    def finish_pair(total_of: Callable[[int, int], Number], b: int, r: int) -> None:
        if first_input + b < count and first_row + r < outputs:
            pair = total_of(b, r), total_of(b, r + 1)
            if norm is not None:
                factor = 1 / math.sqrt(total_of(b, rows) / compute(length) + norm.eps)
                pair = pair[0] * factor, pair[1] * factor
            consumer.consume(first_input + b, first_row + r, pair[0], pair[1])

    if k_threads == 1:
        for b in unroll(batch):
            for r in unroll(0, rows, 2):
                finish_pair(lambda b, r: sums[b, r], b, r)
    else:
        total_of = _reduce_over_k(sums, batch, columns, k_threads)
        for pair in range(rank, batch * rows // 2, k_threads):
            finish_pair(total_of, pair // (rows // 2), pair % (rows // 2) * 2)


def _reduce_over_k(sums: Readable[Number], batch: int, columns: int, k_threads: int) -> Callable[[int, int], Number]:
    """Reduces over the partition. Returns a function with which any of its threads reads any of the totals."""
    width = shuffle_width(k_threads)
    partials = shared(sums.dtype, (batch, columns, group_threads() // width | 1))
    folded = [[butterfly_all_reduce(sums[b, r], plus, 1, width) for r in range(columns)] for b in range(batch)]
    if local_index() % width == 0:
        for b in unroll(batch):
            for r in unroll(columns):
                partials[b, r, local_index() // width] = folded[b][r]
    barrier()
    first = local_index() // k_threads * (k_threads // width)

    def total_of(b: int, r: int) -> Any:
        total = partials[b, r, first]
        for k in range(1, k_threads // width):
            total += partials[b, r, first + k]
        return total

    return total_of


@functools.lru_cache(1024)
def _plan(
    policy: GemvPolicy, target: Target, count: int, outputs: int, chunks: int, min_rows: int, itemsize: int
) -> GemvConfig:
    batch = min(policy.batch, next_power_of_two(count))
    rows = policy.quantized_rows if min_rows == BAND else policy.rows
    threads = min(policy.threads, target.limits.max_group_size)
    widest = min(threads, next_power_of_two(chunks))

    def partitions() -> int:
        return ceil_div(outputs, rows) * ceil_div(count, batch)

    while rows > min_rows and (
        partitions() * widest < policy.wanted_threads or (target.kind == "gpu" and rows * batch * itemsize > 128)
    ):
        rows //= 2
    k_threads = min(max(policy.min_k_threads, next_power_of_two(ceil_div(policy.wanted_threads, partitions()))), widest)
    k_threads = min(
        max(k_threads, next_power_of_two(ceil_div(chunks, _MAX_CHUNKS_PER_THREAD))), 64 if k_threads < 64 else k_threads
    )
    # On `cuda`, two loads of a band of bytes were measured to take half as long again as four.
    most_loads = policy.loads * (2 if min_rows == BAND and target.language == "cuda" else 1)
    loads = 1 if batch > 1 else min(most_loads, ceil_div(chunks, k_threads))
    return GemvConfig(max(threads, k_threads), k_threads, rows, batch, loads)


def max_gemv_inputs(w: Input, device: Device) -> int:
    return GEMV.pick(device._target).max_inputs * (4 if isinstance(w, Quantized) else 1)


def launch_gemv(
    x: Input, w: Input, norm: FusedNorm | None, consumer: PairConsumer, compute: Scalar, device: Device
) -> None:
    """Multiplies each row of `x` by `w`, and gives the sums to `consumer`. No axis may be empty."""
    weights = _QuantizedRows(w) if isinstance(w, Quantized) else _FloatRows(w)
    (outputs, length), target = w.shape, device._target
    count, chunks = x.size // length, ceil_div(length, weights.span)
    policy = GEMV.pick(target)
    if policy.panel[0] and count >= _MIN_PANEL_INPUTS and norm is None and isinstance(weights, _FloatRows):
        panels = plan_panels(policy.panel, target, count, outputs, compute.size)
        launch = gemv_by_panels.groups[ceil_div(outputs, panels.rows) * ceil_div(count, panels.batch)]
        launch(flattened(x), weights.flat, consumer, public_type(compute), panels, count, outputs, length)
        return
    config = _plan(policy, target, count, outputs, chunks, weights.min_rows, compute.size)
    partitions = ceil_div(outputs, config.rows) * ceil_div(count, config.batch)
    launch = gemv.options(group_size=config.threads).groups[ceil_div(partitions, config.threads // config.k_threads)]
    launch(flattened(x), weights, norm, consumer, public_type(compute), config, count, outputs, length)
