"""The scans that give one result for each element."""

from __future__ import annotations

from typing import Any

from shoal.dsl.types import is_number_type
from shoal.stdlib.algorithms.reduce.numpy_api import widened
from shoal.stdlib.algorithms.scan.by_key import head_flags, keys_and_values
from shoal.stdlib.algorithms.scan.by_key_problems import ScanByKey
from shoal.stdlib.algorithms.scan.dispatch import SCAN_BY_KEY, dispatch_scan, works_in_place
from shoal.stdlib.algorithms.scan.flags import RowHeadFlags
from shoal.stdlib.algorithms.scan.problems import PrefixScan
from shoal.stdlib.algorithms.scan.strided_axis import rows_as_vectors, scan_columns
from shoal.stdlib.core.arguments import reduction_arguments
from shoal.stdlib.core.call_cache import fused_call
from shoal.stdlib.core.hints import (
    ArrayLike,
    DTypeLike,
    OutLike,
)
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operands import LibraryCall, Output, each, flat_output
from shoal.stdlib.core.operator_traits import Operator, identity
from shoal.stdlib.core.python_numbers import bound_for
from shoal.stdlib.core.shapes import around, checked_axis
from shoal.stdlib.core.views import Input, backwards, element_of, flattened


@fused_call
def inclusive_scan(
    x: ArrayLike,
    op: Operator = add,
    *,
    init: object = None,
    reverse: bool = False,
    axis: int | None = -1,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
) -> Any:
    """For each element, those up to and including it combined in order, after `init` if there is one."""
    return _scan(LibraryCall({"x": bound_for(x, dtype)}, out, (op,)), op, init, reverse, axis, dtype, out, False)


@fused_call
def exclusive_scan(
    x: ArrayLike,
    op: Operator = add,
    *,
    init: object = None,
    reverse: bool = False,
    axis: int | None = -1,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
) -> Any:
    """For each element, those before it combined in order, after `init` or the operator's identity."""
    return _scan(LibraryCall({"x": bound_for(x, dtype)}, out, (op,)), op, init, reverse, axis, dtype, out, True)


@fused_call
def inclusive_scan_by_key(
    keys: ArrayLike,
    values: ArrayLike,
    op: Operator = add,
    *,
    init: object = None,
    equal: Operator | None = None,
    reverse: bool = False,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
) -> Any:
    """`inclusive_scan` of the values of each run of equal adjacent keys."""
    return _scan_by_key(keys, values, op, init, equal, reverse, dtype, out, False)


@fused_call
def exclusive_scan_by_key(
    keys: ArrayLike,
    values: ArrayLike,
    op: Operator = add,
    *,
    init: object = None,
    equal: Operator | None = None,
    reverse: bool = False,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
) -> Any:
    """`exclusive_scan` of the values of each run of equal adjacent keys."""
    return _scan_by_key(keys, values, op, init, equal, reverse, dtype, out, True)


@fused_call
def cumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: OutLike | None = None) -> Any:
    """As `numpy.cumsum`: integers widen to 64 bits, and without an axis the result is flat."""
    call = LibraryCall({"a": bound_for(a, out if dtype is None else dtype)}, out)
    if dtype is None:
        element = element_of(call.inputs[0])
        dtype = out.dtype if out is not None and hasattr(out, "dtype") and is_number_type(element) else widened(element)
    return _scan(call, add, None, False, axis, dtype, out, False)


def _scan(
    call: LibraryCall,
    op: Operator,
    init: object,
    reverse: bool,
    axis: int | None,
    dtype: DTypeLike | None,
    out: OutLike | None,
    exclusive: bool,
) -> Any:
    (given,) = call.inputs
    source, op, init = reduction_arguments(given, op, init, dtype, call.device)
    flat = flattened(source)
    shape = flat.shape if axis is None else source.shape
    outer, length, inner = around(shape, 0 if axis is None else checked_axis(axis, len(shape)))
    in_place = given if inner > 1 or works_in_place(call.device._target) else None
    output = call.output(out, shape, element_of(source), in_place=in_place)
    if flat.shape[0]:
        flat, written = _directed(flat, flat_output(output), reverse)
        init = _initial_value(op, flat, init, exclusive)
        can_stream = outer == 1 and (not call.is_in_place or works_in_place(call.device._target))
        if can_stream and (rows := rows_as_vectors(flat, written, op, init, exclusive, inner)):
            dispatch_scan(call.device, rows, in_place=call.is_in_place)
        elif inner > 1:
            scan_columns(call.device, PrefixScan(flat, written, op, init, exclusive), outer, length, inner)
        elif outer > 1:
            problem = ScanByKey(flat, RowHeadFlags(length), written, op, init, exclusive)
            dispatch_scan(call.device, problem, SCAN_BY_KEY, in_place=call.is_in_place)
        else:
            dispatch_scan(call.device, PrefixScan(flat, written, op, init, exclusive), in_place=call.is_in_place)
    return call.finish(output)


def _scan_by_key(
    keys: ArrayLike,
    values: ArrayLike,
    op: Operator,
    init: object,
    equal: Operator | None,
    reverse: bool,
    dtype: DTypeLike | None,
    out: OutLike | None,
    exclusive: bool,
) -> Any:
    call = LibraryCall({"keys": keys, "values": bound_for(values, dtype)}, out, (op, equal))
    key_source, given = keys_and_values(call)
    heads = head_flags(call, backwards(key_source) if reverse else key_source, equal, "other")
    source, op, init = reduction_arguments(given, op, init, dtype, call.device)
    in_place = given if works_in_place(call.device._target) else None
    output = call.output(out, source.shape, element_of(source), in_place=in_place)
    if source.shape[0]:
        source, written = _directed(source, output, reverse)
        problem = ScanByKey(source, heads, written, op, _initial_value(op, source, init, exclusive), exclusive)
        dispatch_scan(call.device, problem, SCAN_BY_KEY, in_place=call.is_in_place)
    return call.finish(output)


def _directed(source: Input, output: Output, reverse: bool) -> tuple[Input, Output]:
    """Reversing the flat order reverses every axis, which changes nothing along those that aren't scanned."""
    return (backwards(source), each(backwards, output)) if reverse else (source, output)


def _initial_value(op: Operator, source: Input, init: object, exclusive: bool) -> object:
    if init is None and exclusive and (init := identity(op, element_of(source))) is None:
        raise ValueError("an exclusive scan needs init, since op has no known identity")
    return init
