"""How a group's tiles are laid out on a target. Host code, whose results kernels read at compile time."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.ir.matrices import SUM_TYPES
from shoal.dsl.scalars import F32, I32, U32, Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import public_type, value_type

QUAD = 4  # without tensor cores, a thread's sums are squares of this size, and shared vectors hold this many elements
BLOCK = 16  # tensor cores cover a tile in squares of this size


def sum_type(element: Scalar) -> Scalar:
    """The type in which products are added up."""
    return element if element.size >= 4 else F32 if element.is_float else I32


@dataclass(frozen=True)
class Engine:
    """What multiplies: "ptx" or "cooperative" tensor cores, of that `shape` (M, N, K), or plain "threads"."""

    name: str
    held: Any  # the type of the words in shared memory
    sums: Any
    run: int = QUAD  # the elements in a shared vector
    words: int = QUAD  # the scalars in one
    shape: tuple[int, int, int] = (QUAD, QUAD, QUAD)
    width: int = 1  # of the team that shares a piece of the sums
    operand: Any = None  # the type that tensor cores take
    unrolls: bool = False  # plain threads have no loop over a panel


@functools.cache
def engine_for(target: Target, operand: Any, threads: int, tensor_cores: bool = True) -> Engine:
    element = value_type(operand)
    assert isinstance(element, Scalar)
    sums = public_type(sum_type(element))
    shapes = {name: (m, n, k) for name, m, n, k in target.tile_shapes}
    if not tensor_cores or element not in SUM_TYPES or element.name not in shapes or threads % target.subgroup_size:
        return Engine("threads", sums, sums, unrolls=target.kind == "gpu")
    shape, is_ptx = shapes[element.name], target.has("ptx_80")
    run = WIDEST_ACCESS // element.size if is_ptx else min(WIDEST_ACCESS // element.size, *shape)
    name, words = "ptx" if is_ptx else "cooperative", run * element.size // 4
    return Engine(name, public_type(U32), sums, run, words, shape, target.subgroup_size, public_type(element))


@dataclass(frozen=True)
class Panel:
    """An operand in shared memory: `lines` of `across` vectors each, which lie as they do in the source."""

    engine: Engine
    lines: int
    across: int
    pitch: int  # odd, so that the same vector of neighbouring lines falls in different banks
    size: int  # in vectors
    is_transposed: bool  # its lines are the matrix's columns
    shape: tuple[int, int]
    element: Any


@functools.cache
def panel_for(engine: Engine, element: Any, shape: tuple[int, int], is_transposed: bool) -> Panel:
    lines, length = shape[::-1] if is_transposed else shape
    across = length // engine.run
    pitch = across | 1 if engine.words == QUAD else across
    return Panel(engine, lines, across, pitch, lines * pitch, is_transposed, shape, element)


@dataclass(frozen=True)
class Total:
    """Sums in registers: `teams` down and across, each with `blocks` down and across. Other threads hold none."""

    engine: Engine
    shape: tuple[int, int]
    teams: tuple[int, int]
    blocks: tuple[int, int]
    each: int  # the sums that a thread holds


@functools.cache
def total_for(engine: Engine, shape: tuple[int, int], threads: int) -> Total:
    """Uses as many threads as it can, and then has each team read the least."""
    height, width = (BLOCK, BLOCK) if engine.name == "ptx" else engine.shape[:2]
    down, across = shape[0] // height, shape[1] // width
    grids = [
        (rows, columns)
        for rows in range(1, down + 1)
        for columns in range(1, across + 1)
        if down % rows == across % columns == 0 and rows * columns * engine.width <= threads
    ]
    rows, columns = max(grids, key=lambda grid: (grid[0] * grid[1], -shape[0] // grid[0] - shape[1] // grid[1], grid))
    each = shape[0] * shape[1] // (rows * columns * engine.width)
    return Total(engine, shape, (rows, columns), (down // rows, across // columns), each)
