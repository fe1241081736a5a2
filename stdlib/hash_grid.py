"""A hash grid: finds the points near a position, for particle simulations.

Space is cut into cubic cells, and a cell's slot in the table is its coordinates modulo the table's side. The points are
sorted by slot, so those of one slot lie together. A query visits no slot twice and tests each distance, so cells that
share a slot cost time, but never give a wrong or a repeated neighbour.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.intrinsics import convert, cursor, require_kernel, type_of
from shoal.dsl.language import global_id
from shoal.dsl.scalars import F32, F64
from shoal.dsl.types import Aggregate, i32, public_type, real_type, shaped_type, u32
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import DeviceLike
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.search.binary_search import lower_bound
from shoal.stdlib.algorithms.sort.api import sort_by_key
from shoal.stdlib.core.creation import arange, asarray, empty, empty_like
from shoal.stdlib.core.integers import ceil_div

Vector: TypeAlias = Any  # of two or three components, in a kernel

_MAX_SLOT_BITS = 24


class HashGrid:
    """The neighbourhoods of `points`: `vec2`s or `vec3`s, or rows of two or three floats. Pass it to a kernel.

    Queries are quickest for a radius of about `cell_size`, and right for any.
    """

    def __init__(self, points: object, cell_size: float, *, device: DeviceLike = None) -> None:
        vectors = _as_vectors(points, device)
        element = vectors._layout.element
        if not 0 < cell_size < math.inf:
            raise ValueError(f"cell_size must be positive and finite, not {cell_size!r}")
        count, where, (axes,) = len(vectors), vectors.device, element.dtype.shape
        bits = min(max(2, ceil_div(count.bit_length(), axes)), _MAX_SLOT_BITS // axes)  # a slot or more for each point
        self._bits = i32(bits)
        self._cells_per_unit = real_type(element).dtype.type(1 / cell_size)
        self._points = empty_like(vectors)  # in the order of their slots
        self._indices = empty(count, i32, device=where)  # where each of those was
        self._starts = empty(2 ** (bits * axes) + 1, i32, device=where)
        self.update(vectors)

    def update(self, points: object) -> None:
        """Takes new positions for the same number of points. It doesn't wait, and can be recorded."""
        own = self._points
        vectors = _as_vectors(points, own.device)
        if vectors.shape != own.shape or vectors._layout.element is not own._layout.element:
            raise ValueError(
                f"this grid holds {len(own)} of {own._layout.element}, not {len(vectors)} of "
                f"{vectors._layout.element}: make a new HashGrid"
            )
        count, where = len(own), own.device
        slots, sorted_slots = empty(count, i32, device=where), empty(count, i32, device=where)
        find_slots[count](vectors, slots, self._cells_per_unit, self._bits)
        sort_by_key(slots, arange(count, device=where), out=(sorted_slots, self._indices))
        lower_bound(sorted_slots, arange(len(self._starts), device=where), out=self._starts)
        reorder_points[count](vectors, self._indices, own)

    def query(self, position: Vector, radius: float) -> Iterator[int]:
        """In a kernel, `for j in grid.query(p, r)` visits the index of each point at most `r` from `p`, once."""
        require_kernel()
        points, starts, bits = self._points, self._starts, self._bits
        centre = convert(position, points.dtype)
        reach = type_of(centre[0])(radius)
        first = _cell_of(centre - reach, self._cells_per_unit)
        last = _cell_of(centre + reach, self._cells_per_unit)
        end = first + i32(np.minimum(u32(last - first), u32((1 << bits) - 1))) + 1

        def step(state: tuple[Vector, int, int]) -> tuple[bool, int, tuple[Vector, int, int]]:
            cell, at, stop = state  # the next cell to open, and what is left of the one that is open
            while True:
                if at < stop:
                    offset = points[at] - centre
                    at += 1
                    if offset @ offset <= reach * reach:
                        return True, self._indices[at - 1], (cell, at, stop)
                elif cell[0] == end[0]:
                    return False, 0, (cell, at, stop)
                else:
                    slot = _slot_of(cell, bits)
                    cell, at, stop = _next_cell(cell, first, end), starts[slot], starts[slot + 1]

        return cursor(step, (first if reach >= 0 else end, 0, 0))

    def __len__(self) -> int:
        return len(self._points)

    def __repr__(self) -> str:
        return f"<HashGrid of {len(self)} points on {self._points.device}>"


def _as_vectors(points: object, device: DeviceLike) -> Array:
    array = asarray(points, device=device)
    element = array._layout.element
    shape = (*array.shape, *element.dtype.shape)
    if len(shape) != 2 or shape[1] not in (2, 3) or element.dtype.base not in (F32.dtype, F64.dtype):
        raise TypeError(
            f"a HashGrid takes vec2s or vec3s, or rows of two or three floats, not shape {array.shape} of {element}"
        )
    return array if isinstance(element, Aggregate) else asarray(array, public_type(shaped_type(shape[1:], element)))


def _cell_of(position: Vector, cells_per_unit: float) -> Vector:
    return i32(np.floor(position * cells_per_unit))


def _slot_of(cell: Vector, bits: int) -> int:
    slot = 0
    for coordinate in cell:
        slot = (slot << bits) | (coordinate & ((1 << bits) - 1))
    return slot


def _next_cell(cell: Vector, first: Vector, end: Vector) -> Vector:
    """Counts through the box as an odometer does. Past its last cell, the first coordinate is `end`'s."""
    cell[-1] += 1
    for axis in tuple(range(len(cell) - 1, 0, -1)):
        if cell[axis] == end[axis]:
            cell[axis] = first[axis]
            cell[axis - 1] += 1
    return cell


@kernel
def find_slots(points: Array, slots: Array, cells_per_unit: Any, bits: int) -> None:
    i = global_id()
    slots[i] = _slot_of(_cell_of(points[i], cells_per_unit), bits)


@kernel
def reorder_points(points: Array, indices: Array, out: Array) -> None:
    i = global_id()
    out[i] = points[indices[i]]
