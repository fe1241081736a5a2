"""What workers run. A block is a chunk as a NumPy array, or a tuple of blocks for elements that are tuples."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

import shoal
from shoal.dsl.types import Aggregate, ValueType
from shoal.runtime.array.dtypes import dtype_of
from shoal.stdlib.core.outputs import each

Block: TypeAlias = Any

# A process has one device. The lock bounds its memory, and keeps one job's classes from replacing another's.
DEVICE_LOCK = threading.RLock()


@dataclass(frozen=True)
class ChunkJob:
    """The function and types of one algorithm. It is sent pickled, which freezes what the function captures."""

    function: Callable[..., Any]
    given: ValueType
    result: ValueType
    init: Any = None


def run(step: Callable[..., Block], job: bytes, *args: Any) -> Block:
    with DEVICE_LOCK:
        return step(pickle.loads(job), *args)


def transformed(job: ChunkJob, block: Block) -> Block:
    result = shoal.transform(_batched(block, job.given), job.function, dtype=job.result)
    return _unbatched(result)


def total(job: ChunkJob, block: Block, axis: int) -> Block:
    """The block's elements combined along the axis, which stays, with a length of 1."""
    return _reduced(job, _batched(block, job.given), axis, None)


def combined(job: ChunkJob, totals: list[Block], axis: int, with_init: bool) -> Block:
    return _reduced(job, _batched(_joined(totals, axis), job.result), axis, job.init if with_init else None)


def scanned(job: ChunkJob, block: Block, carry: Block | None, axis: int, exclusive: bool) -> Block:
    """`carry` is everything before the block, `init` included, combined."""
    block = _batched(block, job.given)
    if carry is None:
        scan = shoal.exclusive_scan if exclusive else shoal.inclusive_scan
        return _unbatched(scan(block, job.function, init=job.init, axis=axis + 1, dtype=job.result))
    if job.given is not job.result:
        block = shoal.transform(block, _as_tuple if isinstance(block, tuple) else _same, dtype=job.result)
    block = _batched(_joined([carry, _unbatched(block)], axis), job.result)
    kept = (0, *[slice(None)] * axis, slice(-1) if exclusive else slice(1, None))
    return each(lambda column: column[kept], shoal.inclusive_scan(block, job.function, axis=axis + 1))


def reduced_nothing(job: ChunkJob, shape: tuple[int, ...], axes: tuple[int, ...]) -> Block:
    """The reduction of an array with no elements."""
    block = _batched(_empty(shape, job.given), job.given)
    shifted = tuple(axis + 1 for axis in axes)
    return _unbatched(shoal.reduce(block, job.function, init=job.init, axis=shifted, dtype=job.result))


def _reduced(job: ChunkJob, block: Block, axis: int, init: Any) -> Block:
    result = _unbatched(shoal.reduce(block, job.function, init=init, axis=axis + 1, dtype=job.result))
    return each(lambda column: np.expand_dims(column, axis), result)


def _batched(block: Block, element: ValueType) -> Block:
    """The block with a leading axis, so that no result is a single value, and with a dtype that names its struct."""
    if isinstance(block, tuple):
        assert isinstance(element, Aggregate)
        return tuple(map(_batched, block, element.items))
    dtype = dtype_of(element)
    return np.asarray(block).astype(dtype, copy=False).view(dtype)[None]


def _unbatched(block: Block) -> Block:
    return each(lambda column: column[0, ...], block)


def _joined(blocks: list[Block], axis: int) -> Block:
    if isinstance(blocks[0], tuple):
        return tuple(_joined(list(columns), axis) for columns in zip(*blocks, strict=True))
    return np.concatenate(blocks, axis, dtype=blocks[0].dtype)


def _empty(shape: tuple[int, ...], element: ValueType) -> Block:
    if isinstance(element, Aggregate) and element.kind == "tuple":
        return tuple(_empty(shape, item) for item in element.items)
    return np.empty(shape, element.dtype)


def _same(value: Any) -> Any:
    return value


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values
