"""What the factorisations share: their policy, column-major copies, scaling, launches by partition, and errors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from shoal.dsl.intrinsics import require, type_of
from shoal.dsl.language import bitcast, global_id
from shoal.dsl.types import Const, f32, f64, i32, u32, u64
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.hooks import is_recording
from shoal.runtime.jit.kernels import Kernel, kernel
from shoal.stdlib.algorithms.elementwise.array_operators import operate
from shoal.stdlib.algorithms.reduce import numpy_api as reductions
from shoal.stdlib.collectives.all_reduce import all_reduce
from shoal.stdlib.core.creation import empty, zeros
from shoal.stdlib.core.hints import DTypeLike, Number, T
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.policies import Policies

Span: TypeAlias = tuple[int, int]  # of rows or columns: the first, and the one after the last

PANEL = 32  # the columns that one kernel factors or solves for
_CACHE_LINE = 128
_SUMMED_IN_TURN = 64


@dataclass(frozen=True)
class LinalgPolicy:
    group_sizes: tuple[int, ...]  # the choices where a group takes one matrix, in rising order
    partition_sizes: tuple[int, ...]  # the same, where a partition takes one column
    elements_per_thread: int  # of such a column
    update_tile: tuple[int, int]  # a thread's rows and columns in a rank-k update
    block: int = 256  # the columns between updates of the whole trailing matrix
    min_matmul_depth: int = 128  # of an update that is left to `matmul`,
    min_matmul_work: float = math.inf  # unless it has this many multiplications
    min_register_batch: int = 1 << 12  # of small systems, to be worth a kernel that is unrolled for their size
    panel_tile: tuple[int, int] = (1, 0)  # in a tall panel: the rows that a thread loads at once, and bytes of each
    max_shared_substitutions: int = 0  # right-hand sides, up to which a thread for each would leave the device idle


LINALG = Policies(
    "linalg",
    gpu=LinalgPolicy(
        (32, 256, 1024), (1, 32, 256, 1024), 16, (4, 8), panel_tile=(4, 16), max_shared_substitutions=1 << 14
    ),
    cpu=LinalgPolicy((1,), (1, 64), 1 << 14, (4, 4), block=128, min_matmul_work=1 << 20),
    # lavapipe cuts loops short after 65,535 iterations.
    emulated=LinalgPolicy((8, 256), (1, 16, 256), 32, (1, 4)),
)


def policy_of(a: Array) -> LinalgPolicy:
    return LINALG.pick(a.device._target)


def _first_fit(sizes: tuple[int, ...], wanted: int, a: Array) -> int:
    return min(next((size for size in sizes if size >= wanted), sizes[-1]), a.device.limits.max_group_size)


def launch_by_matrix(function: Kernel, a: Array, threads: int) -> Callable[..., object]:
    """A launch with a group for each matrix of `a`, which has work for that many threads."""
    return function.options(group_size=_first_fit(policy_of(a).group_sizes, threads, a)).groups[len(a)]


def launch_by_column(function: Kernel, a: Array, columns: int, length: int) -> Callable[..., object]:
    """A launch with a partition for that many columns of each matrix. The kernel takes the partitions' size first."""
    policy = policy_of(a)
    size = _first_fit(policy.partition_sizes, length // policy.elements_per_thread, a)
    group = max(size, policy.group_sizes[0])
    return functools.partial(function.options(group_size=group).groups[ceil_div(len(a) * columns * size, group)], size)


def partition_sum(term: Callable[[int], T], zero: T, rows: Span, rank: int, size: int) -> T:
    """Kernel code: the sum of a term for each row, in every thread of a partition. Blocks limit its rounding error."""
    total = zero
    for first in range(rows[0] + rank, rows[1], _SUMMED_IN_TURN * size):
        block = zero
        for i in range(first, min(first + _SUMMED_IN_TURN * size, rows[1]), size):
            block = add(block, term(i))
        total = add(total, block)
    return all_reduce(total, add, size)


def column_major(
    like: Array, shape: tuple[int, int, int], dtype: DTypeLike | None = None, zeroed: bool = False
) -> Array:
    """A new stack on the device of `like`. Long columns are padded, so that a row doesn't fall in one cache set."""
    batch, rows, columns = shape
    pitch = rows + _CACHE_LINE // like.itemsize if rows % 256 == 0 else rows
    if batch * pitch * columns * like.itemsize > like.device.limits.max_array_bytes:
        pitch = rows
    make = zeros if zeroed else empty
    padded = make((batch, columns, pitch), like.dtype if dtype is None else dtype, device=like.device)
    return transposed(padded[..., :rows])


def working_copy(a: Array) -> Array:
    copy = column_major(a, stack_shape(a))
    copy[...] = a
    return copy


def stack_shape(a: Array) -> tuple[int, int, int]:
    batch, rows, columns = a.shape
    return batch, rows, columns


def transposed(a: Array) -> Array:
    return a.transpose(0, 2, 1)


def adjoint(a: Array) -> Array:
    """The conjugate transpose, which is a view if `a` is real."""
    return transposed(a.conjugate() if a.dtype.kind == "c" else a)


def set_identity(a: Array) -> Array:
    _identity[transposed(a).shape](a)
    return a


@kernel
def _identity(a: Array) -> None:
    matrix, j, i = global_id(0), global_id(1), global_id(2)
    a[matrix, i, j] = i == j


def scale_of(a: Array, axes: tuple[int, ...] = (1, 2)) -> Array:
    """A power of two near the largest magnitude. After dividing by it, which is exact, no sum of squares overflows."""
    scale: Array = operate(_power_of_two_near, reductions.max(operate(_larger_part, a), axes, keepdims=True))
    return scale


def _larger_part(z: complex) -> float:
    return max(abs(z.real), abs(z.imag))


def _power_of_two_near(x: Number) -> Number:
    """A power of two whose reciprocal is normal too. If `x` isn't finite it is NaN, which spreads to the results."""
    real = type_of(x)
    word, limits = (u32, np.finfo(f32)) if real == f32 else (u64, np.finfo(f64))
    power = bitcast(bitcast(x, word) >> limits.nmant << limits.nmant, real)
    return min(max(power, limits.tiny), 1 / limits.tiny) if math.isfinite(x) else math.nan


def new_flag(like: Array) -> Array:
    """An `i32` that kernels set with an atomic maximum."""
    return zeros(1, i32, device=like.device)


def raise_if(flag: Array, message: str) -> None:
    """Waits, and raises if the flag is set. A recording can't wait, so its replays fail as an `assert` would."""
    if is_recording():
        _require_clear[1](flag, message)
    elif flag[0]:
        raise np.linalg.LinAlgError(message)


@kernel
def _require_clear(flag: Array, message: Const[str]) -> None:
    require(flag[0] == 0, "value", message)
