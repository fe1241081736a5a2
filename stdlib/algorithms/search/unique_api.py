"""`unique`: sort, flag the head of each run of equal elements, and select the heads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from shoal.dsl.intrinsics import scalars_of
from shoal.dsl.language import global_id
from shoal.dsl.scalars import BOOL, I32
from shoal.dsl.types import i32
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.scan.api import inclusive_scan
from shoal.stdlib.algorithms.scan.select import flatnonzero
from shoal.stdlib.algorithms.sort.dispatch import SortDispatch
from shoal.stdlib.algorithms.sort_common.checks import checked_order, make_order
from shoal.stdlib.algorithms.sort_common.columns import gather_into, positions, stored
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.hints import ArrayLike, Readable, Writable
from shoal.stdlib.core.operands import LibraryCall, Output, each, reading
from shoal.stdlib.core.operator_traits import Function, Operator
from shoal.stdlib.core.ordering import Order, is_less, key_of
from shoal.stdlib.core.shapes import checked_axis
from shoal.stdlib.core.views import Flat, Input, element_of, flattened


def _has_nan(value: object) -> bool:
    return any(scalar != scalar for scalar in scalars_of(value))


@dataclass(frozen=True, slots=True)
class _SortedElements:
    """Sorted elements. `differs(i)` says whether one starts a run."""

    ordered: Any
    order: Order
    equal_nan: bool

    def differs(self, i: int) -> bool:
        previous, element = self.ordered[i - 1], self.ordered[i]
        return self.order.precedes(previous, element) or (
            not self.equal_nan and _has_nan(key_of(element, self.order.key))
        )


@dataclass(frozen=True, slots=True)
class _SortedRows:
    """The same for rows, which stay where they are while their indices are sorted."""

    flat: Any
    width: int
    sorted_indices: Any

    def is_less(self, a: int, b: int) -> Any:
        for k in range(self.width):
            x, y = self.flat[a * self.width + k], self.flat[b * self.width + k]
            if is_less(x, y) or is_less(y, x):
                return is_less(x, y)
        return False

    def differs(self, i: int) -> bool:
        a, b = self.sorted_indices[i - 1], self.sorted_indices[i]
        k = 0  # as in NumPy, NaN differs from NaN here
        while k < self.width and self.flat[a * self.width + k] == self.flat[b * self.width + k]:
            k += 1
        return k < self.width


@kernel
def _flag_heads(runs: _SortedElements | _SortedRows, heads: Writable[bool]) -> None:
    heads[global_id()] = global_id() == 0 or runs.differs(global_id())


@kernel
def _number_runs(sorted_indices: Readable[int], head_counts: Readable[int], inverse: Writable[int]) -> None:
    inverse[sorted_indices[global_id()]] = head_counts[global_id()] - 1


@kernel
def _measure_runs(starts: Readable[int], n: i32, counts: Writable[int]) -> None:
    i = global_id()
    counts[i] = (starts[i + 1] if i + 1 < len(starts) else n) - starts[i]


@library_call
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
) -> Any:
    """As `np.unique`, with `i32` indices and counts. It keeps the first of equal elements, and always sorts."""
    call, order = LibraryCall({"ar": ar}, None, (key, less)), make_order(key, less, descending)
    source, device = call.inputs[0], call.device
    checked_order(call, element_of(source), "ar", order)
    axis = None if axis is None else checked_axis(axis, len(source.shape))
    by_rows = axis is not None and len(source.shape) > 1
    n = source.size if axis is None else source.shape[axis]
    if axis is not None and by_rows:
        if key is not None or less is not None:
            raise ValueError("key and less compare elements, so they can't be used with axis")
        axes = (axis, *(other for other in range(len(source.shape)) if other != axis))
        flat, sorted_indices = stored(call, Flat(source, axes)), empty(n, I32, device=device)
        rows = _SortedRows(flat, cast(int, np.int32(source.size // max(n, 1))), sorted_indices)
        if n:
            SortDispatch(call, Order(None, rows.is_less, order.descending), I32, n).run(positions(n), sorted_indices)
        heads = _heads(rows, n, device)
    else:
        with device:
            has_indices = return_index or return_inverse
            ordered, sorted_indices, heads = _sort_elements(source, key, less, descending, equal_nan, has_indices)

    starts = flatnonzero(heads)
    firsts = _taken(call, sorted_indices, starts) if by_rows or return_index else None
    results = [_rows_at(call, flat, source.shape, axes, firsts) if by_rows else _taken(call, reading(ordered), starts)]
    if return_index:
        results.append(firsts)
    if return_inverse:
        inverse = empty(n, I32, device=device)
        _number_runs[n](sorted_indices, inclusive_scan(heads, dtype=i32), inverse)
        results.append(inverse if by_rows else inverse.reshape(source.shape))
    if return_counts:
        results.append(empty(len(starts), I32, device=device))
        _measure_runs[len(starts)](starts, n, results[-1])
    finished = tuple(map(call.finish, results))
    return finished if len(finished) > 1 else finished[0]


@cached_call
def _sort_elements(
    ar: Input, key: Function | None, less: Operator | None, descending: bool, equal_nan: bool, has_indices: bool
) -> tuple[Output, Array, Array]:
    """All that precedes the wait for the number of runs: the sorted elements, any indices, and the head flags."""
    call, order = LibraryCall({"ar": ar}, None, (key, less)), make_order(key, less, descending)
    source, n = flattened(call.inputs[0]), ar.size
    key_type, ordered = checked_order(call, element_of(source), "ar", order), call.allocate((n,), element_of(source))
    sorted_indices = empty(n if has_indices else 0, I32, device=call.device)
    if n:
        values = (positions(n), sorted_indices) if has_indices else ()
        SortDispatch(call, order, key_type, n).run(source, ordered, *values)
    return ordered, sorted_indices, _heads(_SortedElements(reading(ordered), order, bool(equal_nan)), n, call.device)


def _heads(runs: _SortedElements | _SortedRows, n: int, device: Device) -> Array:
    heads = empty(n, BOOL, device=device)
    _flag_heads[n](runs, heads)
    return heads


def _taken(call: LibraryCall, source: Input, indices: Array) -> Any:
    output = call.allocate((len(indices), *source.shape[1:]), element_of(source))
    gather_into(call, output, source, indices)
    return output


def _rows_at(call: LibraryCall, flat: Input, shape: tuple[int, ...], axes: tuple[int, ...], indices: Any) -> Any:
    """`flat` has the axes of `shape` in the order `axes`. The result has them back in their own."""
    moved = tuple(shape[axis] for axis in axes)
    rows = _taken(call, _reshaped(flat, moved), indices)
    return rows if axes[0] == 0 else each(lambda array: array.transpose(*map(int, np.argsort(axes))).copy(), rows)


def _reshaped(source: Input, shape: tuple[int, ...]) -> Input:
    if isinstance(source, Array):
        return source.reshape(shape)
    return source._over(tuple(_reshaped(inner, shape) for inner in source._sources), shape)
