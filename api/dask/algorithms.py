"""Task graphs: a map, a tree reduction and a reduce-then-scan. Operands keep their order, and tasks can be rerun."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import dask.array as da
from dask.task_spec import List, TaskRef
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from shoal.dask import tasks
from shoal.dask.chunk_grid import ChunkGrid, Index, TaskGraph, element_of, grid_of
from shoal.dask.tasks import ChunkJob
from shoal.dsl.types import Aggregate, ValueType
from shoal.runtime.array.dtypes import requested_type
from shoal.runtime.device.api import device
from shoal.stdlib.core.callable_checks import checked_operator, mapped_type, require_castable, typed_value
from shoal.stdlib.core.hints import Axes, DTypeLike
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operator_traits import Function, Operator, identity
from shoal.stdlib.core.outputs import columns_of, each

CHUNK_BYTES = 64 << 20  # a task holds up to two chunks in one array, and every device takes 128 MiB
_MAX_FAN_IN = 32


def transform(x: Any, f: Function, *, dtype: DTypeLike | None = None, chunk_bytes: int = CHUNK_BYTES) -> Any:
    """`f` of each element. For a tuple of arrays, `f` takes one argument from each; a tuple result gives a tuple."""
    given = element_of(x)
    job = ChunkJob(f, given, _converted(mapped_type(f, given, device("sim"), "f"), dtype))
    grid = grid_of(x, _max_elements(job, chunk_bytes))
    graph = TaskGraph("transform", job, grid)
    return graph.arrays(grid.chunks, {index: graph.add(tasks.transformed, it) for index, it in grid.blocks.items()})


def reduce(
    x: Any,
    op: Operator = add,
    *,
    init: object = None,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    chunk_bytes: int = CHUNK_BYTES,
) -> Any:
    """All elements, or those along `axis`, combined in order by an associative `op`, after `init` if there is one."""
    job = _operator_job(x, op, init, dtype)
    limit, shape = _max_elements(job, chunk_bytes), columns_of(x)[0].shape
    axes = sorted(normalize_axis_tuple(range(len(shape)) if axis is None else axis, len(shape)))
    kept = [size for k, size in enumerate(shape) if k not in axes]
    if 0 in shape:
        if init is None and 0 not in kept and identity(job.function, job.result) is None:
            raise ValueError("a reduction of nothing needs init, since op has no known identity")
        graph = TaskGraph("reduce", job, ChunkGrid((), {}, []), shape, axes)
        block = graph.add(tasks.reduced_nothing, shape, tuple(axes))
        return graph.arrays(tuple((size,) for size in kept), {(0,) * len(kept): block})
    if not axes:
        x, axes = each(lambda column: column[None], x), [0]
    for one in reversed(axes):  # the last first, which keeps C order
        x = _reduce_axis(job if one == axes[0] else replace(job, init=None), grid_of(x, limit), one, limit)
        job = replace(job, given=job.result)
    return each(lambda column: da.squeeze(column, tuple(axes)), x)


def inclusive_scan(
    x: Any,
    op: Operator = add,
    *,
    init: object = None,
    reverse: bool = False,
    axis: int | None = -1,
    dtype: DTypeLike | None = None,
    chunk_bytes: int = CHUNK_BYTES,
) -> Any:
    """For each element, those up to and including it combined in order, after `init` if there is one."""
    return _scan(x, _operator_job(x, op, init, dtype), reverse, axis, chunk_bytes, exclusive=False)


def exclusive_scan(
    x: Any,
    op: Operator = add,
    *,
    init: object = None,
    reverse: bool = False,
    axis: int | None = -1,
    dtype: DTypeLike | None = None,
    chunk_bytes: int = CHUNK_BYTES,
) -> Any:
    """For each element, those before it combined in order, after `init` or the operator's identity."""
    job = _operator_job(x, op, init, dtype)
    if init is None and identity(job.function, job.result) is None:
        raise ValueError("an exclusive scan needs init, since op has no known identity")
    return _scan(x, job, reverse, axis, chunk_bytes, exclusive=True)


def _converted(element: ValueType, dtype: DTypeLike | None) -> ValueType:
    result = element if dtype is None else requested_type(dtype, element, device="sim")
    require_castable(element, result)
    return result


def _operator_job(x: Any, op: Operator, init: object, dtype: DTypeLike | None) -> ChunkJob:
    """Checks the arguments now, on the simulator, as the client may have no driver."""
    given = element_of(x)
    result = _converted(given, dtype)
    if _has_vectors(result):
        raise TypeError(f"a Dask array can't hold {result}: use a tuple of arrays, or a struct")
    op = checked_operator(op, result, device("sim"))
    return ChunkJob(op, given, result, None if init is None else typed_value(init, result, "init"))


def _has_vectors(element: ValueType) -> bool:
    if not isinstance(element, Aggregate) or element.kind == "struct":
        return False
    return bool(element.shape) or any(map(_has_vectors, element.items))


def _max_elements(job: ChunkJob, chunk_bytes: int) -> int:
    if not isinstance(chunk_bytes, int) or chunk_bytes < 1:
        raise ValueError(f"chunk_bytes must be a positive integer, not {chunk_bytes!r}")
    return max(1, chunk_bytes // max(job.given.size, job.result.size))


def _lines(grid: ChunkGrid, axis: int) -> dict[Index, list[Index]]:
    """The blocks in lines along the axis, each under the index of its first."""
    lines: dict[Index, list[Index]] = {}
    for index in grid.indices():
        lines.setdefault((*index[:axis], 0, *index[axis + 1 :]), []).append(index)
    return lines


def _reduce_axis(job: ChunkJob, grid: ChunkGrid, axis: int, max_elements: int) -> Any:
    chunks = (*grid.chunks[:axis], (1,), *grid.chunks[axis + 1 :])
    fan_in = max(2, min(_MAX_FAN_IN, max_elements // math.prod(map(max, chunks))))
    graph, results = TaskGraph("reduce", job, grid, axis, fan_in), {}
    for first, line in _lines(grid, axis).items():
        totals = [graph.add(tasks.total, grid.blocks[index], axis) for index in line]
        while len(totals) > fan_in:
            runs = [totals[start : start + fan_in] for start in range(0, len(totals), fan_in)]
            totals = [graph.add(tasks.combined, List(*run), axis, False) for run in runs]
        is_done = len(totals) == 1 and job.init is None
        results[first] = totals[0] if is_done else graph.add(tasks.combined, List(*totals), axis, True)
    return graph.arrays(chunks, results)


def _scan(x: Any, job: ChunkJob, reverse: bool, axis: int | None, chunk_bytes: int, exclusive: bool) -> Any:
    if axis is None:
        x = each(da.ravel, x)
    along = normalize_axis_index(0 if axis is None else axis, columns_of(x)[0].ndim)

    def directed(arrays: Any) -> Any:
        return each(lambda column: da.flip(column, along), arrays) if reverse else arrays

    grid = grid_of(directed(x), _max_elements(job, chunk_bytes))
    graph, results = TaskGraph("scan", job, grid, along, exclusive), {}
    for line in _lines(grid, along).values():
        carry: TaskRef | None = None
        for index in line:
            results[index] = graph.add(tasks.scanned, grid.blocks[index], carry, along, exclusive)
            if index != line[-1]:  # totals don't wait for one another, and the chain of carries is small
                total = graph.add(tasks.total, grid.blocks[index], along)
                earlier = [] if carry is None else [carry]
                carry = graph.add(tasks.combined, List(*earlier, total), along, carry is None)
    return directed(graph.arrays(grid.chunks, results))
