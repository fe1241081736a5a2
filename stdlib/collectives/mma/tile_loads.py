"""Kernel code that moves an operand into shared memory, by way of registers.

A source's last axis runs along the panel's lines. For each axis, `edges` says what to do about positions past its end:
nothing, as there are none (INSIDE); read the nearest, as the result doesn't matter (NEAREST); or give zero (ZERO).
"""

from __future__ import annotations

from typing import Any

from shoal.dsl.builtins.tiles import load_words, read_vector, shared_vectors, write_vector
from shoal.dsl.intrinsics import group_threads, local_index, type_of
from shoal.dsl.language import bitcast, load, shared
from shoal.dsl.types import u8, u16, u32
from shoal.stdlib.collectives.mma.layouts import QUAD, Panel

INSIDE, NEAREST, ZERO = range(3)
_BANK_VECTORS = 8  # shared memory serves this many vectors at once, if their numbers differ modulo that


def allocate(panel: Panel, name: str, stages: int = 1) -> Any:
    held = panel.engine.held
    if held.itemsize == 8:
        return shared((held,) * QUAD, panel.size * stages)
    return shared_vectors(name, held, panel.size * stages, panel.engine.words)


def read(panel: Panel, cells: Any, index: int) -> tuple[Any, ...]:
    return cells[index] if panel.engine.held.itemsize == 8 else read_vector(cells, index)


def write(panel: Panel, cells: Any, index: int, values: tuple[Any, ...]) -> None:
    held = panel.engine.held
    if held.itemsize == 8:
        cells[index] = tuple(held(value) for value in values)
    else:
        write_vector(cells, index, tuple(held(value) for value in values))


def shares(panel: Panel) -> tuple[tuple[int, int, int, bool], ...]:
    """This thread's vectors: for each its index, its line and first element in the source, and whether it exists."""
    threads, count = group_threads(), panel.lines * panel.across
    return tuple(_share(panel, first) for first in range(0, count, threads))


def _share(panel: Panel, first: int) -> tuple[int, int, int, bool]:
    thread, across = local_index(), panel.across
    if group_threads() % across:
        return _at(panel, (thread + first) // across, 0, (thread + first) % across)
    if across in (2, 4) and group_threads() % (across * _BANK_VECTORS) == 0:
        # Threads that write together take lines that lie `across` apart, which fill the banks between them.
        own, together = thread // across, _BANK_VECTORS // across
        spread = (own & -_BANK_VECTORS) + own % together * across + own % _BANK_VECTORS // together
        return _at(panel, spread, first // across, thread % across)
    return _at(panel, thread // across, first // across, thread % across)


def _at(panel: Panel, own: int, further: int, vector: int) -> tuple[int, int, int, bool]:
    slot = min(own + further, panel.lines - 1)
    index = own * panel.pitch + vector + further * panel.pitch
    # Plain threads read every fourth line together, so those lie side by side.
    quads = panel.lines // QUAD
    line = slot % quads * QUAD + slot // quads if panel.engine.name == "threads" else slot
    return index, line, vector * panel.engine.run, own + further < panel.lines


def _within(position: int, last: int, edge: int) -> int:
    return position if edge == INSIDE else max(0, min(position, last))


def _shows(position: int, size: int, edge: int) -> bool:
    return edge != ZERO or u32(position) < u32(size)


def _packed(elements: tuple[Any, ...]) -> tuple[Any, ...]:
    size = type_of(elements[0]).itemsize
    fields = tuple(u32(bitcast(element, u16 if size == 2 else u8)) for element in elements)
    return tuple(
        sum(fields[first + k] << 8 * size * k for k in range(4 // size)) for first in range(0, len(fields), 4 // size)
    )


def fetch(panel: Panel, x: Any, line: int, first: int, edges: tuple[int, int], is_wide: bool) -> tuple[Any, ...]:
    """One vector's worth of a source that isn't empty. If `is_wide`, it is aligned, and so is `first`."""
    engine, run = panel.engine, panel.engine.run
    row, has_row = _within(line, x.shape[0] - 1, edges[0]), _shows(line, x.shape[0], edges[0])
    if is_wide:
        start, shows = _within(first, x.shape[1] - run, edges[1]), has_row & _shows(first, x.shape[1], edges[1])
        found = load(x, (row, start), run) if engine.name == "threads" else load_words(x, (row, start), engine.words)
        return tuple(value if shows else type_of(value)(0) for value in found)
    found = tuple(x[row, _within(first + k, x.shape[1] - 1, edges[1])] for k in range(run))
    kept = tuple(found[k] if has_row & _shows(first + k, x.shape[1], edges[1]) else x.dtype(0) for k in range(run))
    return kept if engine.name == "threads" else _packed(kept)


def fetch_all(panel: Panel, x: Any, at: tuple[int, int], edges: tuple[int, int], is_wide: bool) -> tuple[Any, ...]:
    return tuple(fetch(panel, x, at[0] + line, at[1] + first, edges, is_wide) for _, line, first, _ in shares(panel))


def write_all(panel: Panel, cells: Any, base: int, fetched: tuple[Any, ...]) -> None:
    for (index, _, _, exists), values in zip(shares(panel), fetched):  # noqa: B905
        if exists:
            write(panel, cells, base + index, values)


def gather_all(panel: Panel, cells: Any, x: Any, at: tuple[int, int]) -> None:
    """Fills the panel from any source that isn't empty, in little code. Threads keep their usual shares."""
    for number in range(0, panel.lines * panel.across, group_threads()):
        index, line, first, exists = _share(panel, number)
        if exists:
            write(panel, cells, index, fetch(panel, x, at[0] + line, at[1] + first, (ZERO, ZERO), False))
