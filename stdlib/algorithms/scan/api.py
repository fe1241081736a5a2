"""The scans that give one result for each element."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.scalars import Scalar
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.elementwise.python_numbers import bound_for
from shoal.stdlib.algorithms.reduce.numpy_api import widened
from shoal.stdlib.algorithms.scan.by_key_problems import ScanOfRuns
from shoal.stdlib.algorithms.scan.dispatch import KEYED, run_job, works_in_place
from shoal.stdlib.algorithms.scan.flags import Heads, LineStarts
from shoal.stdlib.algorithms.scan.problems import Scan
from shoal.stdlib.algorithms.scan.strided_axis import scan_columns
from shoal.stdlib.core.arguments import reduction_arguments
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.callable_checks import checked_relation
from shoal.stdlib.core.element_ops import equals
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operands import LibraryCall, Output, each, flat_output
from shoal.stdlib.core.operator_traits import Operator, identity
from shoal.stdlib.core.shapes import around, checked_axis, require_one_axis, require_same_length
from shoal.stdlib.core.views import Input, backwards, element_of, flattened


@cached_call
def inclusive_scan(
    x: Any,
    op: Operator = add,
    *,
    init: Any = None,
    reverse: bool = False,
    axis: int | None = -1,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """For each element, those up to and including it combined in order, after `init` if there is one."""
    return _scan(LibraryCall({"x": bound_for(x, dtype)}, out, (op,)), op, init, reverse, axis, dtype, out, False)


@cached_call
def exclusive_scan(
    x: Any,
    op: Operator = add,
    *,
    init: Any = None,
    reverse: bool = False,
    axis: int | None = -1,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """For each element, those before it combined in order, after `init` or the operator's identity."""
    return _scan(LibraryCall({"x": bound_for(x, dtype)}, out, (op,)), op, init, reverse, axis, dtype, out, True)


@library_call
def inclusive_scan_by_key(
    keys: Any,
    values: Any,
    op: Operator = add,
    *,
    init: Any = None,
    equal: Operator | None = None,
    reverse: bool = False,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """`inclusive_scan` of the values of each run of equal adjacent keys."""
    return _scan_by_key(keys, values, op, init, equal, reverse, dtype, out, False)


@library_call
def exclusive_scan_by_key(
    keys: Any,
    values: Any,
    op: Operator = add,
    *,
    init: Any = None,
    equal: Operator | None = None,
    reverse: bool = False,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """`exclusive_scan` of the values of each run of equal adjacent keys."""
    return _scan_by_key(keys, values, op, init, equal, reverse, dtype, out, True)


@cached_call
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """As `numpy.cumsum`: integers widen to 64 bits, and without an axis the result is flat."""
    call = LibraryCall({"a": bound_for(a, out if dtype is None else dtype)}, out)
    if dtype is None:
        element = element_of(call.inputs[0])
        dtype = out.dtype if hasattr(out, "dtype") and isinstance(element, Scalar) else widened(element)
    return _scan(call, add, None, False, axis, dtype, out, False)


def _scan(
    call: LibraryCall, op: Operator, init: Any, reverse: bool, axis: int | None, dtype: Any, out: Any, exclusive: bool
) -> Any:
    (given,) = call.inputs
    source, op, init = reduction_arguments(given, op, init, dtype, call.device)
    flat = flattened(source)
    shape = flat.shape if axis is None else source.shape
    outer, length, inner = (1, *shape, 1) if axis in (-1, None) and len(shape) == 1 else _along(shape, axis)
    sink = call.output(out, shape, element_of(source), in_place=given if inner > 1 or _may_overwrite(call) else None)
    if flat.shape[0]:
        flat, written = _directed(flat, flat_output(sink), reverse)
        init = _start(op, flat, init, exclusive)
        if inner > 1:
            scan_columns(call.device, Scan(flat, written, op, init, exclusive), outer, length, inner)
        elif outer > 1:
            job = ScanOfRuns(flat, LineStarts(np.int32(length)), written, op, init, exclusive)
            run_job(call.device, job, KEYED, in_place=call.is_in_place)
        else:
            run_job(call.device, Scan(flat, written, op, init, exclusive), in_place=call.is_in_place)
    return call.finish(sink)


def _scan_by_key(
    keys: Any, values: Any, op: Operator, init: Any, equal: Any, reverse: bool, dtype: Any, out: Any, exclusive: bool
) -> Any:
    call = LibraryCall({"keys": keys, "values": bound_for(values, dtype)}, out, (op, equal))
    keys, given = call.inputs
    require_one_axis(keys, "keys")
    require_one_axis(given, "values")
    require_same_length(keys, given, "keys", "values")
    equal = equals if equal is None else checked_relation(equal, element_of(keys), call.device, "equal")
    source, op, init = reduction_arguments(given, op, init, dtype, call.device)
    sink = call.output(out, source.shape, element_of(source), in_place=given if _may_overwrite(call) else None)
    if source.shape[0]:
        source, written = _directed(source, sink, reverse)
        heads = Heads(backwards(keys) if reverse else keys, equal)
        job = ScanOfRuns(source, heads, written, op, _start(op, source, init, exclusive), exclusive)
        run_job(call.device, job, KEYED, in_place=call.is_in_place)
    return call.finish(sink)


def _along(shape: tuple[int, ...], axis: Any) -> tuple[int, int, int]:
    return around(shape, checked_axis(axis, len(shape)))


def _may_overwrite(call: LibraryCall) -> bool:
    return works_in_place(call.device._target)


def _directed(source: Input, sink: Output, reverse: bool) -> tuple[Input, Output]:
    """Reversing the flat order reverses every axis, which changes nothing along those that aren't scanned."""
    return (backwards(source), each(backwards, sink)) if reverse else (source, sink)


def _start(op: Operator, source: Input, init: Any, exclusive: bool) -> Any:
    if init is None and exclusive and (init := identity(op, element_of(source))) is None:
        raise ValueError("an exclusive scan needs init, since op has no known identity")
    return init
