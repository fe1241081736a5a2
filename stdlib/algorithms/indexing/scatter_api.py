"""`scatter`: its arguments, and the choice of a compensated histogram for sums of many floats."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shoal.dsl.language import global_id
from shoal.dsl.scalars import F32
from shoal.dsl.types import Aggregate, ValueType, tuple_type, type_of_dtype
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.hooks import is_differentiating
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.indexing.where_api import single_type
from shoal.stdlib.algorithms.scatter.kernels import Destinations, scatter_into
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.callable_checks import checked_operator, storable, typed_value
from shoal.stdlib.core.creation import zeros
from shoal.stdlib.core.hints import ArrayLike, OutLike, Readable, Writable
from shoal.stdlib.core.named_operators import add
from shoal.stdlib.core.operands import LibraryCall, Output, flat_output
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.python_numbers import meeting
from shoal.stdlib.core.shapes import checked_length, require_integers
from shoal.stdlib.core.views import Constant, Input, converted, element_of, flattened

# With this many floats to add, and this many for each output, rounding errors are worth a histogram's extra passes.
_MANY_VALUES, _MANY_FOR_EACH = 4096, 8


@kernel
def _add_totals(totals: Readable[float], output: Writable[float]) -> None:
    i = global_id()
    if totals[i] != 0:  # so that a negative zero which got nothing keeps its sign
        output[i] += totals[i]


@cached_call
def scatter(values: ArrayLike, indices: ArrayLike, out: OutLike, op: Operator | None = None) -> Any:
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
    output = call.output(out, shape, element, partly=True)
    flat_values, flat_indices = flattened(converted(source, element)), flattened(positions)
    is_crowded = source.size >= max(_MANY_VALUES, _MANY_FOR_EACH * math.prod(shape))
    if op is add and element is F32 and is_crowded and not is_differentiating():
        _add_by_histogram(
            flat_values, Destinations(flat_indices, shape[0], math.prod(shape[1:])), flat_output(output), call
        )
    elif source.size:
        scatter_into(output, shape, flat_values, flat_indices, op, call)
    return call.finish(output)


def _add_by_histogram(values: Input, destinations: Input, output: Output, call: LibraryCall) -> None:
    """A compensated sum. One atomic addition after another would round each value to the growing sum's precision."""
    from shoal.stdlib.algorithms.histogram.binning import CheckedBins
    from shoal.stdlib.algorithms.histogram.kernels import accumulate_histogram

    assert isinstance(output, Array)
    totals = zeros(output.shape, F32, device=call.device)
    accumulate_histogram(destinations, values, CheckedBins(), totals, call)
    _add_totals[output.size](totals, output)


def _layout_of(out: OutLike, given: ValueType) -> tuple[ValueType, tuple[int, ...]]:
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
