"""The FFT's kernels. Every array has the axes (outer, n, inner), and is transformed along the middle one.

Stockham's algorithm is used at two levels (Govindaraju et al., "High performance discrete Fourier transforms on
graphics processors", 2008). A pass is one of its steps through global memory, with a large radix. A group does that
radix's DFT in stages, each a step with a small radix in registers, and exchanges values through shared memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from shoal.dsl.intrinsics import assume, local_index, type_of
from shoal.dsl.language import barrier, global_id, group_id, shared, unroll
from shoal.dsl.types import Const, u64
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.fft.butterflies import dft, root_of_unity
from shoal.stdlib.algorithms.fft.planning import PassConfig
from shoal.stdlib.core.hints import Number, T, Writable
from shoal.stdlib.core.policies import BANKS

# How a source gives `n` elements: it has them; zeros follow its own; or it is the first half of a Hermitian sequence.
Extension: TypeAlias = Literal["whole", "zeros", "hermitian"]
Registers: TypeAlias = Sequence[Sequence[T]]  # a thread's values: those of each of its butterflies


class Scaling(NamedTuple):
    """The factors that turn the forward DFT into any other. The inverse conjugates before and after it."""

    source_sign: Number  # of the imaginary parts
    real_factor: Number  # of the result's parts
    imag_factor: Number


def _read(source: Array, at: tuple[int, int, int], n: int, extension: Extension, scaling: Scaling) -> complex:
    outer, index, inner = at
    sign = scaling.source_sign
    if extension == "hermitian":
        sign = 0 if index == 0 or 2 * index == n else -sign if 2 * index > n else sign
        index = min(index, n - index)
    value = source[outer, index if extension == "whole" else min(index, source.shape[1] - 1), inner]
    real = type_of(sign)
    z = complex(real(value.real), real(value.imag) * sign if isinstance(value, complex) else 0)
    return z if extension == "whole" or index < source.shape[1] else 0


def _write(out: Array, at: tuple[int, int, int], z: complex, scaling: Scaling) -> None:
    """Scales a result and stores it. A real `out` takes the real part."""
    real = z.real * scaling.real_factor
    out[at] = complex(real, z.imag * scaling.imag_factor) if out.dtype.kind == "c" else real


def _slot_and_rank(config: PassConfig, is_strided: bool) -> tuple[int, int]:
    """Which of the group's transforms the thread works on, and its rank there. Neighbours access neighbours."""
    thread = local_index()
    if is_strided:
        return thread % config.transforms, thread // config.transforms
    return thread // config.threads, thread % config.threads


def _butterflies(config: PassConfig, radix: int, rank: int) -> Sequence[tuple[int, bool]]:
    """The thread's butterflies in a stage, and whether each exists. One that doesn't repeats the last."""
    count = config.length // radix
    wanted = [rank + first for first in range(0, count, config.threads)]
    return [(min(butterfly, count - 1), butterfly < count) for butterfly in wanted]


def _gather(config: PassConfig, radix: int, rank: int, read: Callable[[int], T]) -> Registers[T]:
    """The inputs of the thread's butterflies."""
    stride = config.length // radix
    return [[read(first + r * stride) for r in range(radix)] for first, _ in _butterflies(config, radix, rank)]


def _scatter(config: PassConfig, done: int, rank: int, values: Registers[T], write: Callable[[int, T], None]) -> None:
    """Writes the butterflies' outputs in Stockham's order. `done` is the product of the earlier stages' radices."""
    radix = len(values[0])
    for (butterfly, exists), outputs in zip(_butterflies(config, radix, rank), values, strict=True):
        first = butterfly // done * (done * radix) + butterfly % done
        if exists:
            for r in unroll(radix):
                write(first + r * done, outputs[r])


def _exchange(config: PassConfig, tile: Writable[T], stage: int, done: int, values: Registers[T]) -> Registers[T]:
    """From the outputs of one stage to the inputs of the next, through shared memory, padded against conflicts."""
    slot, rank = _slot_and_rank(config, config.reads_strided if stage == 0 else config.writes_strided)
    next_slot, next_rank = _slot_and_rank(config, config.writes_strided)

    def write(index: int, value: T) -> None:
        tile[slot * config.pitch + index + index // BANKS] = value

    def read(index: int) -> T:
        return tile[next_slot * config.pitch + index + index // BANKS]

    _scatter(config, done, rank, values, write)
    barrier()
    return _gather(config, config.radices[stage + 1], next_rank, read)


def _exchange_parts(
    config: PassConfig, tile: Writable[float], stage: int, done: int, values: Registers[complex]
) -> Registers[complex]:
    """As `_exchange`, in half the shared memory."""
    reals = _exchange(config, tile, stage, done, [[z.real for z in row] for row in values])
    barrier()
    imags = _exchange(config, tile, stage, done, [[z.imag for z in row] for row in values])
    return [list(map(complex, *rows)) for rows in zip(reals, imags, strict=True)]


def _twiddled(config: PassConfig, twiddles: Array, done: int, values: Registers[complex]) -> Registers[complex]:
    """A later stage's inputs times their twiddle factors. That of input `r` at position `k` is at `r * done + k`."""
    radix, (_, rank) = len(values[0]), _slot_and_rank(config, config.writes_strided)
    return [
        [inputs[r] * twiddles[r * done + butterfly % done] if r else inputs[0] for r in range(radix)]
        for (butterfly, _), inputs in zip(_butterflies(config, radix, rank), values, strict=True)
    ]


def _run_stages(config: PassConfig, twiddles: Array, inputs: Registers[complex]) -> Registers[complex]:
    """The group's DFTs, from the inputs of the first stage to the outputs of the last."""
    values: Registers[complex] = [dft(row) for row in inputs]
    if len(config.radices) > 1:
        sample = values[0][0]
        tile = shared(type_of(sample.real if config.exchanges_parts else sample), config.transforms * config.pitch)
        exchange = _exchange_parts if config.exchanges_parts else _exchange
        for stage in unroll(len(config.radices) - 1):
            done = _product(config.radices[:stage])
            if stage > 0:
                barrier()
            received = exchange(config, tile, stage, done, values)
            values = [dft(row) for row in _twiddled(config, twiddles, done * config.radices[stage], received)]
    return values


def _product(factors: Sequence[int]) -> int:
    return factors[0] * _product(factors[1:]) if factors else 1


def _divmod(index: int, size: int) -> tuple[int, int]:
    return divmod(assume(index, low=0), assume(size, low=1))


@kernel
def stockham_pass(
    source: Array,
    out: Array,
    twiddles: Array,
    n: int,
    done: int,
    reciprocal: Number,
    scaling: Scaling,
    extension: Const[Extension],
    crops: Const[bool],
    config: Const[PassConfig],
) -> None:
    """One pass over transforms of `n` elements. With `crops`, `out` has room for only the first of them.

    `done` is the product of the earlier passes' lengths, and `reciprocal` is `1 / (done * config.length)`.
    """
    stride = assume(n, low=0) // config.length
    count = out.shape[0] * stride * out.shape[2]

    def locate(slot: int) -> tuple[int, int, int, int]:
        """A DFT's outer and inner indices, and its butterfly in the whole transform as a block and a position."""
        rest, inner = _divmod(min(group_id() * config.transforms + slot, count - 1), out.shape[2])
        outer, butterfly = _divmod(rest, stride)
        block, position = _divmod(butterfly, done) if config.is_twiddled else (butterfly, 0)
        return outer, inner, block, position

    slot, rank = _slot_and_rank(config, config.reads_strided)
    outer, inner, block, position = locate(slot)

    def read(index: int) -> complex:
        z = _read(source, (outer, block * done + position + index * stride, inner), n, extension, scaling)
        return z * root_of_unity(position * index, done * config.length, reciprocal) if config.is_twiddled else z

    values = _run_stages(config, twiddles, _gather(config, config.radices[0], rank, read))
    slot, rank = _slot_and_rank(config, config.writes_strided)
    outer, inner, block, position = locate(slot)

    def write(index: int, z: complex) -> None:
        at = (block * config.length + index) * done + position
        if not crops or at < out.shape[1]:
            _write(out, (outer, at, inner), z, scaling)

    if group_id() * config.transforms + slot < count:
        _scatter(config, _product(config.radices[:-1]), rank, values, write)


@kernel
def bluestein_chirp(chirp: Array, response: Array, reciprocal: Number) -> None:
    """The chirp `exp(-πik² / n)`, and its conjugate wrapped around in `response`, which starts as zeros."""
    k, period = global_id(), 2 * len(chirp)
    chirp[k] = root = root_of_unity(int(u64(k) * u64(k) % u64(period)), period, reciprocal)
    response[0, k, 0] = response[0, len(response[0]) - k if k else 0, 0] = root.conjugate()


@kernel
def bluestein_modulate(source: Array, chirp: Array, out: Array, scaling: Scaling, extension: Const[Extension]) -> None:
    at = global_id(0), global_id(1), global_id(2)
    out[at] = _read(source, at, len(chirp), extension, scaling) * chirp[at[1]]


@kernel
def bluestein_filter(spectrum: Array, response: Array) -> None:
    at = global_id(0), global_id(1), global_id(2)
    spectrum[at] *= response[0, at[1], 0]


@kernel
def bluestein_demodulate(convolved: Array, chirp: Array, out: Array, scaling: Scaling) -> None:
    at = global_id(0), global_id(1), global_id(2)
    _write(out, at, convolved[at] * chirp[at[1]], scaling)
