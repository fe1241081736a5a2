"""Dask arrays as a grid of blocks, each small enough for any device, and back again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from shoal.dask.tasks import Block, ChunkJob, run
from shoal.dsl.types import Aggregate, ValueType, tuple_type
from shoal.runtime.array.dtypes import element_type
from shoal.runtime.serialization.pickler import packed
from shoal.stdlib.core.outputs import columns_of, each

Index: TypeAlias = tuple[int, ...]
Chunks: TypeAlias = tuple[tuple[int, ...], ...]


def element_of(x: Any, name: str = "x") -> ValueType:
    """The type of a Dask array's elements, or of a tuple of them."""
    if isinstance(x, tuple) and x:
        element = tuple_type(*[element_of(item, f"{name}[{k}]") for k, item in enumerate(x)])
        if len(shapes := {column.shape for column in columns_of(x)}) > 1:
            raise ValueError(f"the arrays of {name} must have one shape, and have {' and '.join(map(str, shapes))}")
        return element
    if not isinstance(x, da.Array):
        raise TypeError(f"{name} must be a Dask array or a tuple of them, not {type(x).__name__}")
    if any(math.isnan(size) for size in x.shape):
        raise ValueError(f"{name} has chunks of unknown size: call its compute_chunk_sizes() first")
    return element_type(x.dtype)


@dataclass(frozen=True)
class ChunkGrid:
    """Blocks to be computed, and what they depend on."""

    chunks: Chunks
    blocks: dict[Index, Any]  # an argument for a task that takes that block
    arrays: list[Any]

    def indices(self) -> Iterator[Index]:
        return product(*[range(len(sizes)) for sizes in self.chunks])


def grid_of(x: Any, max_elements: int) -> ChunkGrid:
    """The arrays in common chunks: split to hold no more than that, and without empty ones."""
    columns = columns_of(x)
    chunks = [_common([column.chunks[axis] for column in columns]) for axis in range(columns[0].ndim)]
    while math.prod(longest := [max(sizes) for sizes in chunks]) > max(1, max_elements):
        axis = longest.index(max(longest))
        limit = max(1, max_elements * longest[axis] // math.prod(longest), math.isqrt(longest[axis] - 1))
        chunks[axis] = tuple(min(limit, size - start) for size in chunks[axis] for start in range(0, size, limit))
    x = each(lambda column: column.rechunk(tuple(chunks), method="tasks") if column.size else _nothing(column), x)  # type: ignore[attr-defined]
    grid = ChunkGrid(columns_of(x)[0].chunks, {}, columns_of(x))
    grid.blocks.update({index: _reference(x, index) for index in grid.indices()})
    return grid


def _common(divisions: list[tuple[int, ...]]) -> tuple[int, ...]:
    ends = sorted({0, *(int(end) for sizes in divisions for end in np.cumsum(sizes))})
    return tuple(np.diff(ends).tolist()) or (0,)


def _nothing(column: Any) -> Any:
    return da.from_array(np.empty(column.shape, column.dtype), chunks=-1)


def _reference(x: Any, index: Index) -> Any:
    if isinstance(x, tuple):
        return Task(None, _as_tuple, *[_reference(item, index) for item in x])
    return TaskRef((x.name, *index))


def _as_tuple(*items: Any) -> tuple[Any, ...]:
    return items


class TaskGraph:
    """The tasks of one job on one grid. `settings` are whatever else its results depend on."""

    def __init__(self, title: str, job: ChunkJob, grid: ChunkGrid, *settings: object) -> None:
        data = packed(job)
        self._token = tokenize(title, data, [array.name for array in grid.arrays], settings)
        self._name, self._element, self._arrays = f"shoal-{title}-{self._token}", job.result, grid.arrays
        self._job = f"shoal-job-{self._token}"
        self._tasks: dict[Any, Any] = {self._job: DataNode(self._job, data)}

    def add(self, step: Callable[..., Block], *args: Any) -> TaskRef:
        key = (f"shoal-{step.__name__}-{self._token}", len(self._tasks))
        self._tasks[key] = Task(key, run, step, TaskRef(self._job), *args)
        return TaskRef(key)

    def arrays(self, chunks: Chunks, blocks: dict[Index, TaskRef]) -> Any:
        """The blocks as a Dask array, or as a tuple of them. A vector's components become trailing axes."""
        graph = HighLevelGraph.from_collections(self._name, self._tasks, self._arrays)

        def column(element: ValueType, path: Index) -> Any:
            if isinstance(element, Aggregate) and element.kind == "tuple":
                return tuple(column(item, (*path, k)) for k, item in enumerate(element.items))
            name, inner = f"shoal-result-{tokenize(self._token, path)}", element.dtype.shape
            keys = {(name, *index, *[0] * len(inner)): block for index, block in blocks.items()}
            layer = {key: Task(key, _column, block, path) for key, block in keys.items()}
            whole = HighLevelGraph({**graph.layers, name: layer}, {**graph.dependencies, name: {self._name}})
            meta = np.empty((0,) * (len(chunks) + len(inner)), element.dtype.base)
            return da.Array(whole, name, (*chunks, *[(size,) for size in inner]), meta=meta)

        return column(self._element, ())


def _column(block: Block, path: Index) -> Any:
    for k in path:
        block = block[k]
    return block
