"""How a merge sort divides its input: into segments that are sorted apart, and into tiles that groups work on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.dsl.types import i32
from shoal.stdlib.collectives.merge_path import first_failing


@dataclass(frozen=True, slots=True)
class Rows:
    """Segments of one length. A cursor is a position's `(segment number, start, stop)`."""

    length: Any

    def find(self, position: Any) -> tuple[Any, Any, Any]:
        row = position // self.length
        return row, row * self.length, row * self.length + self.length

    def following(self, cursor: Any) -> tuple[Any, Any, Any]:
        return cursor[0] + 1, cursor[2], cursor[2] + self.length


@dataclass(frozen=True, slots=True)
class Offsets:
    """The segments of a CSR matrix. An element outside them all is one of its own.

    Whatever the offsets are, a cursor's range holds the position that it was found for.
    """

    offsets: Any

    def find(self, position: Any) -> tuple[Any, Any, Any]:
        offsets = self.offsets
        after = first_failing(0, len(offsets), lambda i: offsets[i] <= position)
        start, stop = position, position + 1
        if 0 < after < len(offsets):
            start, stop = min(i32(offsets[after - 1]), start), max(i32(offsets[after]), stop)
        return after - 1, start, stop

    def following(self, cursor: Any) -> tuple[Any, Any, Any]:
        segment, _, start = cursor
        stop = i32(self.offsets[segment + 2]) if 0 <= segment < len(self.offsets) - 2 else start
        return (segment + 1, start, stop) if stop > start else self.find(start)


def locate_tile(tile: Any, n: Any, block: Any, size: int) -> tuple[Any, Any, Any]:
    """A tile's start, and those of its block and the next. Nothing moves from one block to another."""
    tiles_per_block = (block - 1) // size + 1
    block_start = tile // tiles_per_block * block
    return block_start + tile % tiles_per_block * size, block_start, block_start + min(block, n - block_start)


def locate_runs(start: Any, block_start: Any, block_stop: Any, run: Any) -> tuple[Any, Any, Any]:
    """The start, middle and stop of the pair of runs that a position is in."""
    first = block_start + ((start - block_start) // run & -2) * run
    middle = first + min(run, block_stop - first)
    return first, middle, middle + min(run, block_stop - middle)
