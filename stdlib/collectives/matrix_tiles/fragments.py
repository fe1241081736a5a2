"""Kernel code for sums that tensor cores hold: a subgroup's part of a tile, as rows of hardware fragments."""

from __future__ import annotations

from collections.abc import Sequence

from shoal.dsl.builtins import lanes
from shoal.dsl.intrinsics import (
    begin_products,
    group_threads,
    move_tile,
    new_tile,
    on_tile,
    read_vector,
    scratch,
    static,
    wait_for_products,
    write_vector,
)
from shoal.dsl.language import bitcast, unroll
from shoal.dsl.types import i32, u32
from shoal.stdlib.collectives.matrix_tiles.layouts import TileType
from shoal.stdlib.collectives.matrix_tiles.registers import part_start
from shoal.stdlib.collectives.mma import cooperative_matrix, ptx_mma, warpgroup_mma
from shoal.stdlib.collectives.mma.layouts import BLOCK, QUAD, MmaAtom, SharedTile, SharedVectors, Vector
from shoal.stdlib.collectives.mma.ptx_mma import Fragments
from shoal.stdlib.core.hints import Number

# Only the driver knows a cooperative matrix's layout, so each subgroup passes a block at a time through shared memory.
_STAGING_PITCH = BLOCK // QUAD + 1
STAGING_VECTORS = BLOCK * _STAGING_PITCH


def _extent(of: TileType) -> tuple[int, int]:
    """The height and width of a subgroup's part."""
    return of.lines.size // of.lines.parts, of.along.size // of.along.parts


def allocate(of: TileType, atom: MmaAtom) -> Fragments:
    (height, width), (m, n, _) = _extent(of), atom.shape
    return [[new_tile("total", of.dtype, m, n) for _ in range(width // n)] for _ in range(height // m)]


def _ptx_places(of: TileType) -> tuple[tuple[int, int, int], ...]:
    """Host code. For each of a thread's elements: its fragment's row and column, and its number among the four."""
    rows, columns = range(of.lines.per_thread), range(of.along.per_thread)
    if of.along.run == 2:
        return tuple((i // 2, j // 2, i % 2 * 2 + j % 2) for i in rows for j in columns)
    return tuple((i // 2, j // 4 * 2 + j % 2, i % 2 * 2 + j % 4 // 2) for i in rows for j in columns)


def _ptx_elements(of: TileType, row: int, column: int) -> tuple[int, ...]:
    """Host code. Which of a thread's elements are in that fragment."""
    return tuple(_ptx_places(of).index((row, column, number)) for number in range(4))


def _staging(of: TileType) -> tuple[SharedVectors, int, Sequence[int]]:
    """The array, the subgroup's block in it, and where the thread's vectors of a block lie."""
    staging, base = scratch("staging", u32, group_threads() // lanes.size() * STAGING_VECTORS, QUAD), lanes.id()
    down, lane = of.lines.lanes, lanes.lane()
    own = base * STAGING_VECTORS + lane % down * _STAGING_PITCH + lane // down * 2
    places = [own + (row * _STAGING_PITCH + k) for row in range(0, BLOCK, down) for k in range(2)]
    return staging, base * STAGING_VECTORS, places


def _move_block(kind: str, of: TileType, atom: MmaAtom, sums: Fragments, row: int, column: int) -> None:
    (staging, base, _), (m, n, _) = _staging(of), atom.shape
    for i in unroll(0, BLOCK, m):
        for j in unroll(0, BLOCK, n):
            start = base + (i * _STAGING_PITCH + j // QUAD)
            move_tile(kind, sums[(row + i) // m][(column + j) // n], staging, start, _STAGING_PITCH, False)


def read(of: TileType, atom: MmaAtom, sums: Fragments) -> Vector:
    """This thread's elements."""
    if atom.kind == "ptx":
        return tuple(on_tile("mma_element", sums[i][j], i32(number)) for i, j, number in static(_ptx_places, of))
    (height, width), (staging, _, places) = _extent(of), _staging(of)

    def block(row: int, column: int) -> Sequence[Vector]:
        lanes.barrier()
        _move_block("store", of, atom, sums, row, column)
        lanes.barrier()
        return [read_vector(staging, place) for place in places]

    bands = [[block(row, column) for column in range(0, width, BLOCK)] for row in range(0, height, BLOCK)]
    lines = [[vectors[k] + vectors[k + 1] for vectors in band] for band in bands for k in range(0, len(places), 2)]
    return tuple(bitcast(word, of.dtype) for line in lines for run in line for word in run)


def write(of: TileType, atom: MmaAtom, sums: Fragments, values: Vector) -> None:
    if atom.kind == "ptx":
        for i, fragments in enumerate(sums):
            for j, fragment in enumerate(fragments):
                on_tile("mma_set", fragment, *[values[k] for k in static(_ptx_elements, of, i, j)])
        return
    (height, width), (staging, _, places) = _extent(of), _staging(of)
    for row in unroll(0, height, BLOCK):
        for column in unroll(0, width, BLOCK):
            lanes.barrier()
            for k, place in enumerate(places):
                first = (row // of.lines.lanes + k // 2) * of.along.per_thread + column // 2 + k % 2 * QUAD
                write_vector(staging, place, tuple(bitcast(value, u32) for value in values[first : first + QUAD]))
            lanes.barrier()
            _move_block("load", of, atom, sums, row, column)


def fill(sums: Fragments, value: Number) -> None:
    for fragments in sums:
        for fragment in fragments:
            on_tile("tile_fill", fragment, value)


def _block_words(words: Vector, steps: int, band: int, step: int) -> Vector:
    """One block of a left operand in the standard layout, in the order in which the tensor cores take it."""
    upper, lower = words[4 * band * steps + 2 * step :], words[(4 * band + 2) * steps + 2 * step :]
    return upper[0], lower[0], upper[1], lower[1]


def multiply_by_ptx(of: TileType, sums: Fragments, a: SharedTile | None, a_words: Vector, b: SharedTile) -> None:
    """Without `a`, the left operand is `a_words`: the registers of a tile in the standard layout."""
    row, column, steps = part_start(of.lines), part_start(of.along), b[0].shape[0] // b[0].atom.shape[2]

    def left_words(i: int, step: int) -> Vector:
        if a is None:
            return _block_words(a_words, steps, i, step)
        upper, lower = ptx_mma.load_block(a, True, row, i, step)
        return upper[0], lower[0], upper[1], lower[1]

    instruction = ptx_mma.instruction(b[0].element)
    for step in unroll(steps):
        lefts = [left_words(i, step) for i in range(len(sums))]
        for j in unroll(0, len(sums[0]), 2):
            for half, right in enumerate(ptx_mma.load_block(b, False, column, j // 2, step)):
                for i, left in enumerate(lefts):
                    on_tile(instruction, sums[i][j + half], *left, *right)


def multiply_by_warpgroups(of: TileType, a_words: Vector, b: SharedTile, addend: Vector | None) -> Vector:
    """This thread's elements of the product. A total of `wgmma` is a whole row of `mma.sync`'s fragments."""
    (height, width), steps = _extent(of), b[0].shape[0] // BLOCK
    totals = [new_tile("total", of.dtype, BLOCK, width) for _ in range(height // BLOCK)]
    places = [(totals[i], i32(4 * j + number)) for i, j, number in static(_ptx_places, of)]
    fill([totals], of.dtype(0))
    if addend is not None:
        for k, (total, number) in enumerate(places):
            on_tile("wgmma_set", total, addend[k], number)
    begin_products()
    for step in unroll(steps):
        right = warpgroup_mma.operand_tile("right", b, (step * BLOCK, 0), width)
        for band, total in enumerate(totals):
            on_tile("wgmma", total, right, *_block_words(a_words, steps, band, step))
    wait_for_products(0)
    return tuple(on_tile("mma_element", total, number) for total, number in places)


def multiply_cooperatively(of: TileType, sums: Fragments, a: SharedTile, b: SharedTile) -> None:
    row, column, (m, n, k) = part_start(of.lines), part_start(of.along), a[0].atom.shape
    for first in unroll(0, a[0].shape[1], k):
        lefts = [cooperative_matrix.load_fragment("left", a, (row + i * m, first), (m, k)) for i in range(len(sums))]
        for j in unroll(len(sums[0])):
            right = cooperative_matrix.load_fragment("right", b, (first, column + j * n), (k, n))
            for i, left in enumerate(lefts):
                on_tile("tile_multiply", sums[i][j], left, right)
