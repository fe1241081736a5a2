"""Kernel code that moves a tile between an array and registers."""

from __future__ import annotations

from collections.abc import Callable

from shoal.dsl.intrinsics import assume, assume_aligned, is_aligned, load_words, static, target
from shoal.dsl.language import load, local, store, unroll
from shoal.dsl.types import u32
from shoal.runtime.array.arrays import Array
from shoal.stdlib.collectives.matrix_tiles.layouts import TileType
from shoal.stdlib.collectives.matrix_tiles.registers import Held, is_owner, offset, offsets, origin, unpacked
from shoal.stdlib.collectives.mma.layouts import QUAD, Vector
from shoal.stdlib.collectives.mma.tile_loads import packed_words
from shoal.stdlib.core.hints import Number, Readable

_MAX_UNROLLED = 16  # elements that a thread loads one by one


def _is_inside(x: Readable[Number], i: int, j: int) -> bool:
    return (u32(i) < u32(x.shape[0])) & (u32(j) < u32(x.shape[1]))


def loaded(of: TileType, x: Array, at: tuple[int, int]) -> Held:
    """The tile that starts at a row and column of `x`, with zeros outside it."""
    source, (line, first) = (x.T, at[::-1]) if of.is_transposed else (x, at)
    corner, run = (line + origin(of.lines), first + origin(of.along)), of.along.run
    if is_aligned(source, run) and first % run == 0:
        aligned, (lines, length) = assume_aligned(source, run), source.shape
        is_whole = (line >= 0) & (line <= lines - of.lines.size) & (first >= 0) & (first <= length - of.along.size)
        if target().kind == "gpu" and is_whole:
            return of, _load_vectors(of, aligned, corner, is_checked=False)
        return of, _load_vectors(of, aligned, corner, is_checked=True)
    return of, _load_elements(of, source, corner)


def _load_vectors(of: TileType, x: Readable[Number], corner: tuple[int, int], is_checked: bool) -> Vector:
    run = of.along.run
    count, first = run // of.packing, assume(corner[1], multiple_of=run)
    zeros = (of.dtype(0) if of.packing == 1 else u32(0),) * count

    def vector(i: int, j: int) -> Vector:
        # A branch becomes a predicated load, where a select would make the thread wait for the data.
        if is_checked and not _is_inside(x, i, j):
            return zeros
        return load(x, (i, j), run) if of.packing == 1 else load_words(x, (i, j), count)

    starts = static(offsets, of.along, run)
    vectors = [vector(corner[0] + i, first + j) for i in static(offsets, of.lines) for j in starts]
    return tuple(register for found in vectors for register in found)


def _load_elements(of: TileType, x: Readable[Number], corner: tuple[int, int]) -> Vector:
    def element(k: int) -> Number:
        length = of.along.per_thread
        i, j = corner[0] + offset(of.lines, k // length), corner[1] + offset(of.along, k % length)
        return x[i, j] if _is_inside(x, i, j) else of.dtype(0)

    def register(k: int) -> Number:
        values = tuple(element(k * of.packing + field) for field in range(of.packing))
        return values[0] if of.packing == 1 else packed_words(values)[0]

    count = of.per_thread // of.packing
    if of.per_thread <= _MAX_UNROLLED:
        return tuple(register(k) for k in range(count))
    registers = local(of.dtype if of.packing == 1 else u32, count)
    for k in range(count):
        registers[k] = register(k)
    return tuple(registers[k] for k in range(count))


def store_tile(tile: Held, out: Array, at: tuple[int, int], result: Callable[..., Number]) -> None:
    """Writes `result(element, row, column)` for each element that falls inside `out`."""
    of, values = tile[0], unpacked(*tile)
    array, (line, first) = (out.T, at[::-1]) if of.is_transposed else (out, at)
    width = min(of.along.run, QUAD)
    corner, starts = (line + origin(of.lines), first + origin(of.along)), static(offsets, of.along, width)
    places = [(corner[0] + i, corner[1] + j) for i in static(offsets, of.lines) for j in starts]

    def finished(k: int, i: int, j: int) -> Number:
        return result(values[k], j, i) if of.is_transposed else result(values[k], i, j)

    if is_owner(of):
        if width > 1 and is_aligned(array, width) and first % width == 0:
            aligned = assume_aligned(array, width)
            for n, (i, j) in enumerate(places):
                if _is_inside(array, i, j):
                    results = [finished(n * width + k, i, j + k) for k in range(width)]
                    store(aligned, (i, assume(j, multiple_of=width)), results)
        else:
            for n, (i, j) in enumerate(places):
                for k in unroll(width):
                    if _is_inside(array, i, j + k):
                        array[i, j + k] = finished(n * width + k, i, j + k)
