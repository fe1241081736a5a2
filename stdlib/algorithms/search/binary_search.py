"""`lower_bound`, `upper_bound`, `searchsorted` and `is_sorted`."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.intrinsics import require
from shoal.dsl.language import atomic, global_id
from shoal.dsl.scalars import BOOL, F32, F64, I32, I64, U64, Scalar, kind_of
from shoal.dsl.types import Const, ValueType, is_complex_type, is_number_type
from shoal.runtime.array.dtypes import exact_array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.sort_common.checks import checked_order, make_order
from shoal.stdlib.collectives.merge_path import partition_point
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import asarray, zeros
from shoal.stdlib.core.hints import ArrayLike, OutLike, Readable, Writable
from shoal.stdlib.core.operands import LibraryCall, as_input, flat_output
from shoal.stdlib.core.operator_traits import Function, Operator, is_tuple
from shoal.stdlib.core.ordering import Order, is_before, key_of
from shoal.stdlib.core.python_numbers import comparable
from shoal.stdlib.core.shapes import require_integers, require_one_axis, require_same_length
from shoal.stdlib.core.views import Input, Take, Zip, element_of, flattened


class _BySorter(Take):
    """`a[sorter]`, with an error message that names those arguments."""

    def _at(self, *index: int) -> Any:
        table, sorter = self._sources
        place, length = sorter[index], len(table)
        require(0 <= place < length, "bounds", f"sorter holds {place}, which is out of range for a of length {length}")
        return table[int(place) if 0 <= place < length else 0]


@cached_call
def lower_bound(
    sorted: ArrayLike,
    values: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
) -> Any:
    """For each value, the first index at which it could be inserted into `sorted` in order."""
    return _search({"sorted": sorted, "values": values}, False, make_order(key, less, descending), out)


@cached_call
def upper_bound(
    sorted: ArrayLike,
    values: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
) -> Any:
    """For each value, the last index at which it could be inserted into `sorted` in order."""
    return _search({"sorted": sorted, "values": values}, True, make_order(key, less, descending), out)


@cached_call
def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: str = "left",
    sorter: ArrayLike | None = None,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
) -> Any:
    """As `np.searchsorted`, with `i32` indices."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    inputs = {"a": a, "v": v} if sorter is None else {"a": a, "v": v, "sorter": sorter}
    return _search(inputs, side == "right", make_order(key, less, descending), out)


@cached_call
def is_sorted(
    x: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
) -> Any:
    """Whether `sort` would leave `x` as it is."""
    call, order = LibraryCall({"x": x}, out, (key, less)), make_order(key, less, descending)
    source = call.inputs[0]
    n = require_one_axis(source, "x")
    checked_order(call, element_of(source), "x", order)
    output, found = call.output(out, (), BOOL), zeros(1, I32, device=call.device)
    _find_disorder[max(n - 1, 0)](source, found, order)
    _store_is_sorted[1](found, flat_output(output))
    return call.finish(output)


@kernel
def _find_disorder(x: Readable[object], found: Writable[int], order: Order) -> None:
    i = global_id()
    if order.precedes(x[i + 1], x[i]) and atomic.load(found, 0) == 0:
        atomic.store(found, 0, 1)


@kernel
def _store_is_sorted(found: Writable[int], out: Writable[bool]) -> None:
    out[0] = found[0] == 0


@kernel
def _binary_search(
    table: Readable[object],
    values: Readable[object],
    out: Writable[int],
    is_upper: Const[bool],
    are_keys: Const[bool],
    order: Order,
) -> None:
    value = values[global_id()] if are_keys else key_of(values[global_id()], order.key)

    def is_left_of_value(i: int) -> bool:
        entry = key_of(table[i], order.key)
        if is_upper:
            return not is_before(value, entry, order.less, order.descending)
        return is_before(entry, value, order.less, order.descending)

    out[global_id()] = partition_point(0, len(table), is_left_of_value)


def _search(inputs: dict[str, ArrayLike], is_upper: bool, order: Order, out: OutLike | None) -> Any:
    table_name, values_name, *_ = inputs
    values, is_python = inputs[values_name], _are_python_numbers(inputs[values_name])
    if not is_python:
        inputs[table_name], inputs[values_name] = comparable(inputs[table_name], values)
    call = LibraryCall(inputs | {values_name: 0} if is_python else inputs, out, (order.key, order.less))
    table, needles, *sorter = call.inputs
    require_one_axis(table, table_name)
    if sorter:
        require_one_axis(sorter[0], "sorter")
        require_same_length(table, sorter[0], table_name, "sorter")
        table = _BySorter(table, require_integers(sorter[0], "sorter"))
    element = element_of(table)
    key = checked_order(call, element, table_name, order)
    if is_python:
        needles = _upload(
            call, values, element if order.key is None or isinstance(element, Scalar) else key, values_name
        )
    are_keys = not _are_alike(element_of(needles), element)
    if are_keys and not _are_alike(element_of(needles), key):
        raise TypeError(f"{values_name} holds {element_of(needles)}, but {table_name} holds {element}")
    output = call.output(out, needles.shape, I32)
    _binary_search[needles.size](table, flattened(needles), flat_output(output), is_upper, are_keys, order)
    return call.finish(output)


def _are_alike(a: ValueType, b: ValueType) -> bool:
    if is_number_type(a) or is_number_type(b):
        return is_number_type(a) and is_number_type(b)
    if is_tuple(a) and is_tuple(b):
        return len(a.items) == len(b.items) and all(map(_are_alike, a.items, b.items))
    return a is b


def _are_python_numbers(values: object) -> bool:
    """Whether these are Python's numbers, which have no type of their own."""
    if isinstance(values, list | tuple):
        return all(map(_are_python_numbers, values[:1] if isinstance(values, list) else values))
    return type(values) in (int, float, bool, complex)


def _upload(call: LibraryCall, values: ArrayLike, like: ValueType, name: str) -> Input:
    """Python's numbers, in a type that loses nothing which a comparison with `like` could tell."""
    if is_complex_type(like):
        return asarray(values, like, device=call.device)
    if not isinstance(like, Scalar):
        if not is_tuple(like) or not isinstance(values, tuple) or len(values) != len(like.items):
            return as_input(values, name, call.device)
        columns = tuple(_upload(call, item, of, name) for item, of in zip(values, like.items, strict=True))
        return as_input(columns, name, call.device) if columns[0].shape else Zip(columns)
    try:
        data, extremes = exact_array(values)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    low, high = extremes or (0, 0)
    is_too_wide = low < I64.lowest or high > (I64 if low < 0 else U64).highest
    if (is_too_wide and not like.is_float) or (not extremes and kind_of(data.dtype) not in "biuf"):
        raise OverflowError(f"{name} must hold numbers that fit in 64 bits")
    if like.is_float:
        element = like
    elif kind_of(data.dtype) == "f":
        element = F64 if "f64" in call.device.features else F32
    else:
        element = like if like.lowest <= low and high <= like.highest else I64 if high <= I64.highest else U64
    with np.errstate(over="ignore"):
        return asarray(data.astype(element.dtype), device=call.device)
