"""Scatter: by atomics where the element and the operator have them, and else by electing a writer or by sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import assume, require
from shoal.dsl.language import atomic, global_id
from shoal.dsl.scalars import F32, I32, I64, U32, U64
from shoal.dsl.types import Aggregate, ValueType, leaves
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import is_differentiating
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.scatter.privatized import is_contended, scatter_privately
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.element_ops import combine, put
from shoal.stdlib.core.hints import Readable, T, Writable
from shoal.stdlib.core.named_operators import add, and_, maximum, minimum, or_, xor
from shoal.stdlib.core.operands import LibraryCall, Output, flat_output, reading
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.views import Input, Positions, Take, View, element_of

_ATOMICS: dict[int, Any] = {
    id(None): atomic.store,
    id(add): atomic.add,
    id(minimum): atomic.min,
    id(maximum): atomic.max,
    id(and_): atomic.and_,
    id(or_): atomic.or_,
    id(xor): atomic.xor,
}


class Destinations(View):
    """For each element of each row of values, its flat index in `out`; or -1, after reporting a bad index."""

    _is_aligned_with_sources = False

    def __init__(self, indices: Input, rows: int, width: int) -> None:
        super().__init__((indices,), (indices.size * width,), I32)
        self._rows = np.int32(rows)
        self._width: Any = None if width == 1 else np.int32(width)

    def _at(self, *index: int) -> int:
        at, width = assume(index[0], low=0), 1 if self._width is None else assume(self._width, low=1)
        row = self._sources[0][at // width]
        inside = 0 <= row < self._rows
        require(inside, "bounds", f"indices holds {row}, which is out of range for out of length {self._rows}")
        return int(row) * width + at % width if inside else -1


@kernel
def _update_atomically(
    values: Readable[T],
    destinations: Readable[int],
    output: Writable[T],
    update: Callable[[Writable[T], int, T], object],
) -> None:
    i = global_id()
    destination, value = destinations[i], values[i]
    if destination >= 0:
        update(output, destination, value)


@kernel
def _elect_writers(rows: Readable[int], winners: Writable[int], first: int) -> None:
    i = global_id()
    slot = rows[i] - first
    if 0 <= slot < len(winners):
        atomic.store(winners, slot, i)


@kernel
def _write_winners(
    values: Readable[T], rows: Readable[int], winners: Writable[int], first: int, output: Output, row_length: Any
) -> None:
    i, width = global_id(), 1 if row_length is None else assume(row_length, low=1)
    row = rows[i // width]
    if 0 <= row - first < len(winners) and winners[row - first] == i // width:
        put(output, row * width + i % width, values[i])


@kernel
def _apply_totals(destinations: Readable[int], totals: Readable[T], output: Output, op: Operator) -> None:
    """The last of each run of equal destinations has the run's total, and combines it into the output."""
    i = global_id()
    destination = destinations[i]
    if destination >= 0 and (i == len(destinations) - 1 or destinations[i + 1] != destination):
        put(output, destination, combine(op, _get(output, destination), totals[i]))


def _get(output: Output, index: int) -> Any:
    return tuple(_get(item, index) for item in output) if isinstance(output, tuple) else output[index]


def scatter_into(
    output: Output, shape: tuple[int, ...], values: Input, indices: Input, op: Operator | None, call: LibraryCall
) -> None:
    """`scatter` for checked arguments: flat values of the output's type, and a canonical operator."""
    width, flat = math.prod(shape[1:]), flat_output(output)
    destinations = Destinations(indices, shape[0], width)
    if _has_atomic(op, element_of(values), call.device) and (op is not None or width == 1):
        update, is_scalar = _ATOMICS[id(op)], not isinstance(element_of(values), Aggregate)
        if op is not None and is_scalar and isinstance(flat, Array) and is_contended(values, flat):
            scatter_privately(values, destinations, flat, op, update)
        else:
            _update_atomically[values.size](values, destinations, flat, update)
    elif op is None:
        _elect_and_write(values, Destinations(indices, shape[0], 1), flat, shape[0], width, call.device)
    else:
        _sort_and_combine(values, destinations, flat, op, call)


def _has_atomic(op: Operator | None, element: ValueType, device: Device) -> bool:
    if op is not add and is_differentiating() and any(scalar.is_float for scalar, _ in leaves(element)):
        return False  # nothing would tell which value won
    if isinstance(element, Aggregate):
        return op is add and element.kind == "vec" and leaves(element)[0][0] in (I32, U32, F32)
    has_type = element in (I32, U32, F32) or (element in (I64, U64) and "atomic_i64" in device.features)
    return has_type and id(op) in _ATOMICS


def _elect_and_write(values: Input, rows: Input, output: Output, length: int, width: int, device: Device) -> None:
    """Plain stores of several words to one place could mix, so one writer is chosen for each row first."""
    window = max(1, min(length, device.limits.max_array_bytes // I32.size))
    winners = empty((window,), I32, device=device)
    for first in range(0, max(length, 1), window):
        _elect_writers[rows.size](rows, winners, first)
        _write_winners[values.size](values, rows, winners, first, output, None if width == 1 else width)


def _sort_and_combine(values: Input, destinations: Input, output: Output, op: Operator, call: LibraryCall) -> None:
    """Takes the same time however many values go to one place, which a compare-and-swap loop would not."""
    from shoal.stdlib.algorithms.scan.api import inclusive_scan_by_key
    from shoal.stdlib.algorithms.sort.api import sort_by_key

    keys, order = (empty(destinations.shape, I32, device=call.device) for _ in range(2))
    sort_by_key(destinations, Positions((), destinations.shape, I32), out=(keys, order))
    totals = call.allocate(destinations.shape, element_of(values))
    inclusive_scan_by_key(keys, Take(values, order), op, out=totals)
    _apply_totals[destinations.size](keys, reading(totals), output, op)
