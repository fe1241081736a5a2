"""How a merge sort divides its input: into segments that are sorted apart, and into tiles that groups work on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from shoal.dsl.types import i32
from shoal.stdlib.collectives.merge_path import partition_point
from shoal.stdlib.core.hints import Readable

Cursor: TypeAlias = tuple[int, int, int]  # a segment's number, start and stop


@dataclass(frozen=True, slots=True)
class UniformSegments:
    """Segments of one length: the rows of a matrix."""

    length: int

    def find(self, position: int) -> Cursor:
        row = position // self.length
        return row, row * self.length, row * self.length + self.length

    def following(self, cursor: Cursor) -> Cursor:
        return cursor[0] + 1, cursor[2], cursor[2] + self.length


@dataclass(frozen=True, slots=True)
class OffsetSegments:
    """The segments of a CSR matrix. An element outside them all is one of its own.

    Whatever the offsets are, a cursor's range holds the position that it was found for.
    """

    offsets: Readable[int]

    def find(self, position: int) -> Cursor:
        offsets = self.offsets
        after = partition_point(0, len(offsets), lambda i: offsets[i] <= position)
        start, stop = position, position + 1
        if 0 < after < len(offsets):
            start, stop = min(i32(offsets[after - 1]), start), max(i32(offsets[after]), stop)
        return after - 1, start, stop

    def following(self, cursor: Cursor) -> Cursor:
        segment, _, start = cursor
        stop = i32(self.offsets[segment + 2]) if 0 <= segment < len(self.offsets) - 2 else start
        return (segment + 1, start, stop) if stop > start else self.find(start)


Segments: TypeAlias = UniformSegments | OffsetSegments


def locate_tile(tile: int, n: int, block: int, size: int) -> tuple[int, int, int]:
    """A tile's start, and the start and stop of its block: a long row, or some short ones, that no element leaves."""
    tiles_per_block = (block - 1) // size + 1
    block_start = tile // tiles_per_block * block
    return block_start + tile % tiles_per_block * size, block_start, block_start + min(block, n - block_start)


def locate_runs(start: int, block_start: int, block_stop: int, run: int) -> tuple[int, int, int]:
    """The start, middle and stop of the pair of runs that a position is in."""
    first = block_start + ((start - block_start) // run & -2) * run
    middle = first + min(run, block_stop - first)
    return first, middle, middle + min(run, block_stop - middle)
