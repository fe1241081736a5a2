"""The layouts of a group's operand and accumulator tiles. Host code, whose results kernels read at compile time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.ir.matrices import SUM_TYPES, WARPGROUP_SUBGROUPS
from shoal.dsl.scalars import F32, I32, U32, Scalar
from shoal.dsl.target import Target
from shoal.dsl.types import public_type
from shoal.stdlib.core.hints import Number, ScalarType, Writable

QUAD = 4  # the side of a SIMT thread's squares of sums, and the most words in a vector
BLOCK = 16  # tensor cores cover a tile in squares of this side

Vector: TypeAlias = tuple[Number, ...]  # adjacent values that move in one access
SharedVectors: TypeAlias = Writable[Vector]
# An operand as the MMA reads it: its layout, its shared array, and the index at which it starts there.
SharedTile: TypeAlias = tuple["OperandLayout", SharedVectors, int]
# Takes a row, a first column and up to four adjacent sums.
Visitor: TypeAlias = Callable[[int, int, Vector], None]


def accumulator_type(element: Scalar) -> Scalar:
    return element if element.size >= 4 else F32 if element.is_float else I32


@dataclass(frozen=True)
class MmaAtom:
    """The smallest product, as in CUTLASS: one tensor-core instruction, or the FMAs of a SIMT thread."""

    kind: Literal["ptx", "warpgroup", "cooperative", "simt"]
    operand: ScalarType
    accumulator: ScalarType
    word: ScalarType  # what shared memory holds: tensor cores pack their operands into `u32`s
    vector_width: int = QUAD  # the elements in a shared vector
    vector_words: int = QUAD
    shape: tuple[int, int, int] = (QUAD, QUAD, QUAD)  # M, N, K
    threads: int = 1
    unrolls: bool = False  # SIMT unrolls its loop over a tile's K


@functools.cache
def atom_for(target: Target, element: Scalar, threads: int, tensor_cores: bool = True) -> MmaAtom:
    sums = public_type(accumulator_type(element))
    shapes = {name: (m, n, k) for name, m, n, k in target.tile_shapes}
    if not tensor_cores or element not in SUM_TYPES or element.name not in shapes or threads % target.subgroup_size:
        return MmaAtom("simt", sums, sums, sums, unrolls=target.kind == "gpu")
    shape, is_ptx = shapes[element.name], target.has("ptx_80")
    width = WIDEST_ACCESS // element.size if is_ptx else min(WIDEST_ACCESS // element.size, *shape)
    types, words = (public_type(element), sums, public_type(U32)), width * element.size // 4
    return MmaAtom("ptx" if is_ptx else "cooperative", *types, width, words, shape, target.subgroup_size)


def warpgroup_atom(atom: MmaAtom, columns: int) -> MmaAtom:
    """PTX's `wgmma`, on the 16-bit types of an atom of `mma.sync`."""
    shape, threads = (WARPGROUP_SUBGROUPS * BLOCK, columns, BLOCK), WARPGROUP_SUBGROUPS * atom.threads
    return replace(atom, kind="warpgroup", shape=shape, threads=threads)


@dataclass(frozen=True)
class OperandLayout:
    """An operand tile in shared memory. Its lines are the rows or columns, whichever are contiguous in the source."""

    atom: MmaAtom
    lines: int
    line_vectors: int
    pitch: int  # in vectors; padded to be odd against bank conflicts, unless `wgmma`'s swizzle does that
    size: int  # in vectors
    is_column_major: bool
    shape: tuple[int, int]
    element: ScalarType


@functools.cache
def operand_layout(atom: MmaAtom, element: ScalarType, shape: tuple[int, int], is_column_major: bool) -> OperandLayout:
    lines, length = shape[::-1] if is_column_major else shape
    vectors = length // atom.vector_width
    pitch = vectors | 1 if atom.vector_words == QUAD and atom.kind != "warpgroup" else vectors
    return OperandLayout(atom, lines, vectors, pitch, lines * pitch, is_column_major, shape, element)


@dataclass(frozen=True)
class AccumulatorLayout:
    """An accumulator tile in registers, divided among a grid of subgroups or SIMT threads. The others hold nothing."""

    atom: MmaAtom
    shape: tuple[int, int]
    grid: tuple[int, int]
    blocks: tuple[int, int]  # down and across, for each member of the grid
    per_thread: int  # sums


@functools.cache
def accumulator_layout(atom: MmaAtom, shape: tuple[int, int], threads: int) -> AccumulatorLayout:
    """Picks the grid that uses the most threads, and of those the squarest, which reads shared memory least."""
    height, width = (BLOCK, BLOCK) if atom.kind == "ptx" else atom.shape[:2]
    down, across = shape[0] // height, shape[1] // width
    grids = [
        (rows, columns)
        for rows in range(1, down + 1)
        for columns in range(1, across + 1)
        if down % rows == across % columns == 0 and rows * columns * atom.threads <= threads
    ]
    rows, columns = max(grids, key=lambda grid: (grid[0] * grid[1], -shape[0] // grid[0] - shape[1] // grid[1], grid))
    per_thread = shape[0] * shape[1] // (rows * columns * atom.threads)
    return AccumulatorLayout(atom, shape, (rows, columns), (down // rows, across // columns), per_thread)
