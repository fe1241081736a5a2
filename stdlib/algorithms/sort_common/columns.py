"""Moving data into and out of the forms that the sorts work on: flat columns, with the sorted axis last."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.dsl.language import global_id
from shoal.dsl.scalars import I32
from shoal.dsl.types import i32
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.transform.kernels import write_output
from shoal.stdlib.core.captured_arrays import reachable_arrays
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.element_ops import put
from shoal.stdlib.core.hints import Readable, T
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.core.operands import LibraryCall, Output, arrays_in, columns_of, flat_output, reading
from shoal.stdlib.core.operator_traits import is_tuple
from shoal.stdlib.core.ordering import Order
from shoal.stdlib.core.shapes import around
from shoal.stdlib.core.views import Input, Positions, Take, View, Zip, element_of, flattened

_STRIP = 8
_MAX_CAPTURES = 16  # with this many bindings to spare, captured arrays are not worth looking for


class IndexInRow(View):
    """Positions in the flattened rows, as positions within a row."""

    def __init__(self, source: Input, length: int) -> None:
        super().__init__((source,), source.shape, I32)
        self._length = np.int32(length)

    def _at(self, *index: int) -> Any:
        return self._sources[0][index] % self._length


def positions(n: int) -> Input:
    return Positions((), (n,), I32)


def stored(call: LibraryCall, source: Input) -> Input:
    """The source with its lazy views evaluated: two kernels may round a float differently, which would break a sort."""
    if isinstance(source, Array):
        return source
    if type(source) is Zip and all(isinstance(inner, Array) for inner in source._sources):
        return source
    output = call.allocate(source.shape, element_of(source))
    write_output(output, source, call.device)
    return reading(output)


def source_columns(call: LibraryCall, source: Input) -> list[Input]:
    """The source split into its columns: one for each array of an output that would hold it."""
    if not is_tuple(element_of(source)):
        return [source]
    zipped = source if type(source) is Zip else stored(call, source)
    assert isinstance(zipped, Zip)
    return [column for inner in zipped._sources for column in source_columns(call, inner)]


def can_bind(device: Device, operands: tuple[Input | Output | None, ...], order: Order, others: int) -> bool:
    """Whether one kernel can bind these operands, the arrays that they and the order capture, and `others` more."""
    arrays, room = arrays_in(operands), device.limits.max_buffers - others
    if room - len(arrays) >= _MAX_CAPTURES:
        return True
    functions = [function for view in operands if isinstance(view, View) for function in view._functions()]
    arrays += reachable_arrays([order.key, order.less, *functions]) or []
    return len({id(array._storage) for array in arrays}) <= room


def gather_into(call: LibraryCall, output: Output, source: Input, indices: Input) -> None:
    """Gathers elements or rows, a column at a time. The output may be the source."""
    for target, column in zip(columns_of(output), source_columns(call, source), strict=True):
        is_in_place = any(array._storage is target._storage for array in arrays_in(column))
        scratch = empty(target.shape, element_of(target), device=call.device) if is_in_place else target
        write_output(scratch, Take(column, indices), call.device)
        if is_in_place:
            target[...] = scratch


@kernel
def _transpose(output: Output, source: Readable[T], rows: i32, columns: i32) -> None:
    """Each thread reads a strip of one row, so that both reads and writes use whole cache lines."""
    strips = (columns - 1) // _STRIP + 1
    row, strip = global_id() % rows, global_id() // rows
    base, first = strip // strips * rows * columns, strip % strips * _STRIP
    for column in range(first, first + min(_STRIP, columns - first)):
        put(output, base + column * rows + row, source[base + row * columns + column])


def _transpose_into(output: Output, source: Input, outer: int, rows: int, columns: int) -> None:
    _transpose[outer * rows * ceil_div(columns, _STRIP)](flat_output(output), flattened(source), rows, columns)


def rows_along(call: LibraryCall, source: Input, axis: int) -> Input:
    """The source, flattened with `axis` moved last."""
    outer, length, inner = around(source.shape, axis)
    if inner == 1 or length == 1:
        return flattened(source)
    rows = call.allocate((source.size,), element_of(source))
    _transpose_into(rows, source, outer, length, inner)
    return reading(rows)


class RowOutput:
    """An output that is written through `rows`, flat with `axis` last. `deliver` transposes that back if needed."""

    def __init__(self, call: LibraryCall, output: Output, axis: int) -> None:
        shape = columns_of(output)[0].shape
        self._sink, (self._outer, self._length, self._inner) = output, around(shape, axis)
        self._is_direct = self._inner == 1 or self._length == 1
        self.rows = (
            flat_output(output) if self._is_direct else call.allocate((math.prod(shape),), element_of(reading(output)))
        )

    def deliver(self) -> None:
        if not self._is_direct:
            _transpose_into(self._sink, reading(self.rows), self._outer, self._inner, self._length)
