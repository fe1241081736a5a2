"""Kernel code that moves an operand tile from global memory to registers (`fetch`), and on to shared memory (`write`).

A source's last axis runs along the tile's lines. For each axis, `edges` says what to do about positions past its end:
nothing, as there are none (UNCHECKED); read the nearest, as the result is unused (CLAMP); or give zero (ZERO_FILL).
"""

from __future__ import annotations

from typing import TypeAlias

from shoal.dsl.intrinsics import (
    copy_async,
    group_threads,
    load_words,
    local_index,
    read_vector,
    shared_vectors,
    type_of,
    write_vector,
)
from shoal.dsl.language import bitcast, load, shared
from shoal.dsl.types import u8, u16, u32
from shoal.stdlib.collectives.mma.layouts import QUAD, OperandLayout, SharedTile, SharedVectors, Vector
from shoal.stdlib.collectives.mma.warpgroup_mma import swizzled_index
from shoal.stdlib.core.hints import Number, Readable

UNCHECKED, CLAMP, ZERO_FILL = range(3)
_BANK_VECTORS = 8  # shared memory serves this many vectors at once, if their indices differ modulo that

Fetched: TypeAlias = tuple[Vector, ...]  # a thread's share of a tile, in registers
# A vector's index in shared memory, its line and first element in the source, and whether it exists.
_Slot: TypeAlias = tuple[int, int, int, bool]
_Pair: TypeAlias = tuple[int, int]


def allocate(layout: OperandLayout, name: str, stages: int = 1) -> SharedVectors:
    word, size, words = layout.atom.word, layout.size * stages, layout.atom.vector_words
    smem: SharedVectors = (
        shared((word,) * QUAD, size) if word.itemsize == 8 else shared_vectors(name, word, size, words)
    )
    return smem


def read(layout: OperandLayout, smem: SharedVectors, index: int) -> Vector:
    return smem[index] if layout.atom.word.itemsize == 8 else read_vector(smem, index)


def _write_vector(layout: OperandLayout, smem: SharedVectors, index: int, values: Vector) -> None:
    words = tuple(layout.atom.word(value) for value in values)
    if layout.atom.word.itemsize == 8:
        smem[index] = words
    else:
        write_vector(smem, index, words)


def thread_slots(layout: OperandLayout) -> tuple[_Slot, ...]:
    """The vectors that this thread moves."""
    return tuple(_thread_slot(layout, first) for first in range(0, layout.lines * layout.line_vectors, group_threads()))


def _thread_slot(layout: OperandLayout, first: int) -> _Slot:
    thread, across = local_index(), layout.line_vectors
    if group_threads() % across:
        return _slot(layout, (thread + first) // across, 0, (thread + first) % across)
    if across in (2, 4) and group_threads() % (across * _BANK_VECTORS) == 0:
        # Against bank conflicts, threads that write together take lines that lie `across` apart.
        own, together = thread // across, _BANK_VECTORS // across
        spread = (own & -_BANK_VECTORS) + own % together * across + own % _BANK_VECTORS // together
        return _slot(layout, spread, first // across, thread % across)
    return _slot(layout, thread // across, first // across, thread % across)


def _slot(layout: OperandLayout, own: int, further: int, vector: int) -> _Slot:
    """The line is `own + further`. `further` is a constant, added last, so all slots share one address register."""
    stored = min(own + further, layout.lines - 1)
    if layout.atom.kind == "warpgroup":
        index = swizzled_index(layout, own, further, vector)
    else:
        index = own * layout.pitch + vector + further * layout.pitch
    # SIMT threads read every fourth line together, so those lie side by side.
    quads = layout.lines // QUAD
    line = stored % quads * QUAD + stored // quads if layout.atom.kind == "simt" else stored
    return index, line, vector * layout.atom.vector_width, own + further < layout.lines


def _clamped(position: int, last: int, edge: int) -> int:
    return position if edge == UNCHECKED else max(0, min(position, last))


def _is_kept(position: int, size: int, edge: int) -> bool:
    return edge != ZERO_FILL or u32(position) < u32(size)


def packed_words(elements: Vector) -> Vector:
    size = type_of(elements[0]).itemsize
    fields = tuple(u32(bitcast(element, u16 if size == 2 else u8)) for element in elements)
    return tuple(
        sum(fields[first + k] << 8 * size * k for k in range(4 // size)) for first in range(0, len(fields), 4 // size)
    )


def _fetch_vector(layout: OperandLayout, x: Readable[Number], at: _Pair, edges: _Pair, is_aligned: bool) -> Vector:
    (line, first), atom, width = at, layout.atom, layout.atom.vector_width
    row, has_row = _clamped(line, x.shape[0] - 1, edges[0]), _is_kept(line, x.shape[0], edges[0])
    if is_aligned:
        start, is_kept = _clamped(first, x.shape[1] - width, edges[1]), has_row & _is_kept(first, x.shape[1], edges[1])
        found = load(x, (row, start), width) if atom.kind == "simt" else load_words(x, (row, start), atom.vector_words)
        return tuple(value if is_kept else type_of(value)(0) for value in found)
    found = tuple(x[row, _clamped(first + k, x.shape[1] - 1, edges[1])] for k in range(width))
    kept = tuple(found[k] if has_row & _is_kept(first + k, x.shape[1], edges[1]) else x.dtype(0) for k in range(width))
    return kept if atom.kind == "simt" else packed_words(kept)


def fetch(layout: OperandLayout, x: Readable[Number], at: _Pair, edges: _Pair, is_aligned: bool) -> Fetched:
    """The tile at `at` in a source that isn't empty. If `is_aligned`, the source and `at` are, for whole vectors."""
    slots = thread_slots(layout)
    return tuple(_fetch_vector(layout, x, (at[0] + i, at[1] + j), edges, is_aligned) for _, i, j, _ in slots)


def write(layout: OperandLayout, smem: SharedVectors, base: int, fetched: Fetched) -> None:
    for (index, _, _, exists), values in zip(thread_slots(layout), fetched):  # noqa: B905
        if exists:
            _write_vector(layout, smem, base + index, values)


def start_copy(tile: SharedTile, x: Readable[Number], at: _Pair, edges: _Pair) -> None:
    """`fetch` and `write` in one, asynchronously and past the registers. The source is aligned, with no zero fill."""
    layout, smem, base = tile
    for index, i, j, exists in thread_slots(layout):
        line = _clamped(at[0] + i, x.shape[0] - 1, edges[0])
        start = _clamped(at[1] + j, x.shape[1] - layout.atom.vector_width, edges[1])
        if exists:
            copy_async(smem, base + index, x, (line, start))
