"""`sort`, `argsort`, `sort_by_key` and `segmented_sort`."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.intrinsics import require
from shoal.dsl.language import global_id
from shoal.dsl.scalars import I32
from shoal.dsl.types import i32
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.sort.dispatch import SortDispatch
from shoal.stdlib.algorithms.sort_common.checks import checked_order, make_order, pair_of, resolve_axis
from shoal.stdlib.algorithms.sort_common.columns import IndexInRow, RowOutput, positions, rows_along
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.hints import ArrayLike, OutLike, Readable
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.operator_traits import Function, Operator
from shoal.stdlib.core.shapes import require_integers, require_one_axis, require_same_length
from shoal.stdlib.core.views import element_of


@cached_call
def sort(
    x: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    axis: int | None = -1,
    out: OutLike | None = None,
) -> Any:
    """The elements in order along `axis`. Equal ones keep their order, also when descending; NaN is the greatest."""
    call, order = LibraryCall({"x": x}, out, (key, less)), make_order(key, less, descending)
    source, axis = resolve_axis(call.inputs[0], axis)
    element = element_of(source)
    dispatch = SortDispatch(call, order, checked_order(call, element, "x", order), source.shape[axis])
    output = call.output(out, source.shape, element, in_place=source)
    if source.size and len(source.shape) == 1:
        dispatch.run(source, output)
    elif source.size:
        result = RowOutput(call, output, axis)
        dispatch.run(rows_along(call, source, axis), result.rows)
        result.deliver()
    return call.finish(output)


@cached_call
def argsort(
    x: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    axis: int | None = -1,
    out: OutLike | None = None,
) -> Any:
    """The `i32` indices along `axis` at which `sort` finds its results."""
    call, order = LibraryCall({"x": x}, out, (key, less)), make_order(key, less, descending)
    source, axis = resolve_axis(call.inputs[0], axis)
    length = source.shape[axis]
    dispatch = SortDispatch(call, order, checked_order(call, element_of(source), "x", order), length)
    output = call.output(out, source.shape, I32)
    if source.size:
        result, indices = RowOutput(call, output, axis), positions(source.size)
        indices_in_row = indices if length == source.size else IndexInRow(indices, length)
        dispatch.run(rows_along(call, source, axis), None, indices_in_row, result.rows)
        result.deliver()
    return call.finish(output)


@cached_call
def sort_by_key(
    keys: ArrayLike,
    values: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
) -> tuple[Any, Any]:
    """The keys in order, and the values, or rows of values, that go with them. `out` is a pair."""
    call, order = LibraryCall({"keys": keys, "values": values}, out, (key, less)), make_order(key, less, descending)
    key_source, value_source = call.inputs
    n = require_one_axis(key_source, "keys")
    require_same_length(key_source, value_source, "keys", "values")
    dispatch = SortDispatch(call, order, checked_order(call, element_of(key_source), "keys", order), n)
    keys_out, values_out = (
        call.output(given, source.shape, element_of(source), name, in_place=source)
        for given, source, name in zip(pair_of(out, "(keys, values)"), call.inputs, ("out[0]", "out[1]"), strict=True)
    )
    if n:
        dispatch.run(key_source, keys_out, value_source, values_out)
    return call.finish(keys_out), call.finish(values_out)


@cached_call
def segmented_sort(
    x: ArrayLike,
    offsets: ArrayLike,
    *,
    key: Function | None = None,
    less: Operator | None = None,
    descending: bool = False,
    out: OutLike | None = None,
) -> Any:
    """`x` with each `x[offsets[i]:offsets[i + 1]]` in order. Elements outside the segments stay where they are."""
    call, order = LibraryCall({"x": x, "offsets": offsets}, out, (key, less)), make_order(key, less, descending)
    source, bounds = call.inputs[0], require_integers(call.inputs[1], "offsets")
    n, element = require_one_axis(source, "x"), element_of(source)
    if not require_one_axis(bounds, "offsets"):
        raise ValueError("offsets needs one more entry than there are segments, so it can't be empty")
    dispatch = SortDispatch(call, order, checked_order(call, element, "x", order), n, bounds)
    output = call.output(out, source.shape, element, in_place=source)
    _check_offsets[len(bounds)](bounds, n)
    if isinstance(offsets, np.ndarray | list | tuple):
        call.device.synchronize()  # so that the error comes before `out` is touched
    if n:
        dispatch.run(source, output)
    return call.finish(output)


@kernel
def _check_offsets(offsets: Readable[int], n: i32) -> None:
    i = global_id()
    offset, previous = offsets[i], offsets[max(i - 1, 0)]
    require(0 <= offset <= n, "value", f"offsets[{i}] is {offset}, which is outside x of length {n}")
    require(previous <= offset, "value", f"offsets must not decrease, but offsets[{i}] is {offset} after {previous}")
