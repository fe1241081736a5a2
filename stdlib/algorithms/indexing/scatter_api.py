"""scatter: by atomics where the element and the operator have them, and else by electing a writer or by sorting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import assume, require
from shoal.dsl.language import atomic, global_id
from shoal.dsl.scalars import F32, I32, I64, U32, U64
from shoal.dsl.types import Aggregate, ValueType, leaves, tuple_type, type_of_dtype
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.elementwise.creation import empty, zeros
from shoal.stdlib.algorithms.elementwise.python_numbers import meeting
from shoal.stdlib.algorithms.indexing.where_api import single_type
from shoal.stdlib.core.callable_checks import checked_operator, storable, typed_value
from shoal.stdlib.core.element_ops import combine, put
from shoal.stdlib.core.named_operators import add, and_, maximum, minimum, or_, xor
from shoal.stdlib.core.operands import LibraryCall, Output, flat_output, reading
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.shapes import checked_length, require_integers
from shoal.stdlib.core.views import Constant, Input, Positions, Take, View, converted, element_of, flattened

# With this many floats to add, and this many for each place, their rounding errors are worth a tally's extra passes.
_MANY_VALUES, _MANY_FOR_EACH = 4096, 8
_ATOMICS: dict[int, Any] = {
    id(None): atomic.store,
    id(add): atomic.add,
    id(minimum): atomic.min,
    id(maximum): atomic.max,
    id(and_): atomic.and_,
    id(or_): atomic.or_,
    id(xor): atomic.xor,
}


class _Destinations(View):
    """For each element of each row of values, its flat place in `out`; or -1, after reporting a bad index."""

    _is_aligned_with_sources = False

    def __init__(self, indices: Input, rows: int, width: int) -> None:
        super().__init__((indices,), (indices.size * width,), I32)
        self._rows = np.int32(rows)
        self._width: Any = None if width == 1 else np.int32(width)

    def _at(self, *index: int) -> Any:
        at, width = assume(index[0], low=0), 1 if self._width is None else assume(self._width, low=1)
        row = self._sources[0][at // width]
        inside = 0 <= row < self._rows
        require(inside, "bounds", f"indices holds {row}, which is out of range for out of length {self._rows}")
        return int(row) * width + at % width if inside else -1


@kernel
def _update_atomically(values: Any, places: Any, sink: Any, update: Any) -> None:
    i = global_id()
    place, value = places[i], values[i]
    if place >= 0:
        update(sink, place, value)


@kernel
def _stand_for_rows(rows: Any, winners: Any, first: int) -> None:
    i = global_id()
    slot = rows[i] - first
    if 0 <= slot < len(winners):
        atomic.store(winners, slot, i)


@kernel
def _write_winners(values: Any, rows: Any, winners: Any, first: int, sink: Any, row_length: Any) -> None:
    i, width = global_id(), 1 if row_length is None else assume(row_length, low=1)
    row = rows[i // width]
    if 0 <= row - first < len(winners) and winners[row - first] == i // width:
        put(sink, row * width + i % width, values[i])


@kernel
def _apply_totals(places: Any, totals: Any, sink: Any, op: Any) -> None:
    i = global_id()
    place = places[i]
    if place >= 0 and (i == len(places) - 1 or places[i + 1] != place):
        put(sink, place, combine(op, _get(sink, place), totals[i]))


@kernel
def _add_totals(totals: Any, sink: Any) -> None:
    i = global_id()
    if totals[i] != 0:  # so that a negative zero which got nothing keeps its sign
        sink[i] += totals[i]


def _get(sink: Any, index: int) -> Any:
    return tuple(_get(item, index) for item in sink) if isinstance(sink, tuple) else sink[index]


@library_call
def scatter(values: Any, indices: Any, out: Any, op: Operator | None = None) -> Any:
    """`out[indices[i]] = values[i]`, for elements or rows; with `op`, which must commute, `op(out[...], values[i])`.

    Without `op`, any one of the values for the same index wins, whole. Returns `out`.
    """
    is_single = single_type(values) is not None
    call = LibraryCall(
        {"indices": indices} if is_single else {"indices": indices, "values": meeting(values, out)}, out, (op,)
    )
    positions = require_integers(call.inputs[0], "indices")
    element, shape = _layout_of(out, single_type(values) or element_of(call.inputs[1]))
    wanted = positions.shape + shape[1:]
    checked_length(math.prod(wanted), "the size of values")
    source = Constant(typed_value(values, element, "values"), wanted, element) if is_single else call.inputs[1]
    if source.shape != wanted:
        raise ValueError(
            f"values has shape {source.shape}, but indices {positions.shape} and out {shape} need {wanted}"
        )
    if source.size and not storable(element_of(source), element):
        raise TypeError(f"values holds {element_of(source)}, which can't be stored in out of {element} without a cast")
    if op is not None:
        op = checked_operator(op, element, call.device)
    sink = call.output(out, shape, element, partly=True)
    if source.size:
        scatter_into(sink, shape, flattened(converted(source, element)), flattened(positions), op, call)
    return call.finish(sink)


def scatter_into(
    sink: Output, shape: tuple[int, ...], values: Input, indices: Input, op: Operator | None, call: LibraryCall
) -> None:
    """`scatter` for checked arguments: flat values of the sink's type, and a canonical operator."""
    width, flat = math.prod(shape[1:]), flat_output(sink)
    places = _Destinations(indices, shape[0], width)
    if op is add and element_of(values) is F32 and values.size >= max(_MANY_VALUES, _MANY_FOR_EACH * flat.size):
        _add_by_tally(values, places, flat, call)
    elif _has_atomic(op, element_of(values), call.device) and (op is not None or width == 1):
        _update_atomically[values.size](values, places, flat, _ATOMICS[id(op)])
    elif op is None:
        _elect_and_write(values, _Destinations(indices, shape[0], 1), flat, shape[0], width, call.device)
    else:
        _sort_and_combine(values, places, flat, op, call)


def _has_atomic(op: Operator | None, element: ValueType, device: Device) -> bool:
    if isinstance(element, Aggregate):
        return op is add and element.kind == "vec" and leaves(element)[0][0] in (I32, U32, F32)
    has_type = element in (I32, U32, F32) or (element in (I64, U64) and "atomic_i64" in device.features)
    return has_type and id(op) in _ATOMICS


def _add_by_tally(values: Input, places: Input, sink: Array, call: LibraryCall) -> None:
    """One atomic addition after another would round each value to the precision of the growing sum."""
    from shoal.stdlib.algorithms.histogram.binning import Given
    from shoal.stdlib.algorithms.histogram.kernels import tally

    totals = zeros(sink.shape, F32, device=call.device)
    tally(places, values, Given(), totals, call)
    _add_totals[sink.size](totals, sink)


def _elect_and_write(values: Input, rows: Input, sink: Output, length: int, width: int, device: Device) -> None:
    """Plain stores of several words to one place could mix, so one writer is chosen for each row first."""
    window = max(1, min(length, device.limits.max_array_bytes // I32.size))
    winners = empty((window,), I32, device=device)
    for first in range(0, max(length, 1), window):
        _stand_for_rows[rows.size](rows, winners, first)
        _write_winners[values.size](values, rows, winners, first, sink, None if width == 1 else width)


def _sort_and_combine(values: Input, places: Input, sink: Output, op: Operator, call: LibraryCall) -> None:
    """Takes the same time however many values go to one place, which a compare-and-swap loop would not."""
    from shoal.stdlib.algorithms.scan.api import inclusive_scan_by_key
    from shoal.stdlib.algorithms.sort.api import sort_by_key

    keys, order = (empty(places.shape, I32, device=call.device) for _ in range(2))
    sort_by_key(places, Positions((), places.shape, I32), out=(keys, order))
    totals = call.allocate(places.shape, element_of(values))
    inclusive_scan_by_key(keys, Take(values, order), op, out=totals)
    _apply_totals[places.size](keys, reading(totals), sink, op)


def _layout_of(out: Any, given: ValueType) -> tuple[ValueType, tuple[int, ...]]:
    """The element type and the shape of `out`. A NumPy array holds vectors if the values are vectors."""
    if isinstance(out, tuple) and out:
        items = given.items if isinstance(given, Aggregate) and len(given.items) == len(out) else (given,) * len(out)
        layouts = [_layout_of(column, item) for column, item in zip(out, items, strict=True)]
        return tuple_type(*[element for element, _ in layouts]), layouts[0][1]
    if not isinstance(out, Array | np.ndarray):
        raise TypeError(f"out must be an Array or a NumPy array, not {type(out).__name__}")
    element, shape = element_of(out) if isinstance(out, Array) else type_of_dtype(out.dtype), out.shape
    if element is None:
        raise TypeError(f"out holds {out.dtype}, which no device can")
    if isinstance(out, np.ndarray) and (axes := given.dtype.shape) and shape[-len(axes) :] == axes:
        element, shape = given, shape[: -len(axes)]
    if not shape:
        raise ValueError("out must have at least one axis")
    return element, shape
