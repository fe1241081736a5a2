"""`gather`, `take`, `reverse`, `adjacent_difference` and `concatenate`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import assume, convert, type_of
from shoal.dsl.language import global_id
from shoal.dsl.types import ValueType, is_number_type, type_of_dtype
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import requested_type
from shoal.runtime.jit.kernels import kernel
from shoal.runtime.jit.result_types import result_type
from shoal.stdlib.algorithms.indexing.axis_views import AxisTake, FromEitherEnd
from shoal.stdlib.algorithms.transform.copies import as_result, common_type
from shoal.stdlib.algorithms.transform.kernels import write_output
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.callable_checks import require_castable, require_function, storable
from shoal.stdlib.core.element_ops import put
from shoal.stdlib.core.hints import ArrayLike, DTypeLike, NumPyArray, OutLike, Readable, T
from shoal.stdlib.core.named_operators import sub
from shoal.stdlib.core.operands import LibraryCall, each, flat_output
from shoal.stdlib.core.operator_traits import Operator, canonical
from shoal.stdlib.core.outputs import Output
from shoal.stdlib.core.python_numbers import together
from shoal.stdlib.core.shapes import around, checked_axis, checked_length, require_axis, require_integers
from shoal.stdlib.core.views import Input, Reverse, Take, converted, element_of, flattened


@cached_call
def gather(x: ArrayLike, indices: ArrayLike, *, out: OutLike | None = None) -> Any:
    """The elements of `x` at `indices`, or its rows. An index that is negative or too large raises `BoundsError`."""
    call = LibraryCall({"x": x, "indices": indices}, out)
    source, positions = call.inputs
    require_axis(source, "x")
    return as_result(call, Take(source, require_integers(positions, "indices")), out)


@cached_call
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: OutLike | None = None) -> Any:
    """As `np.take`, in which a negative index counts from the end. It serves NumPy's dispatch and `a[indices]`."""
    call = LibraryCall({"a": a, "indices": indices}, out)
    source = flattened(call.inputs[0]) if axis is None else call.inputs[0]
    along = checked_axis(axis or 0, len(source.shape))
    positions = FromEitherEnd(require_integers(call.inputs[1], "indices"), source.shape[along])
    if positions.size and not source.shape[along]:
        raise IndexError(f"indices can't select from axis {along} of a, which is empty")
    return as_result(call, AxisTake(source, [positions], along), out)


@cached_call
def reverse(x: ArrayLike, *, out: OutLike | None = None) -> Any:
    """The elements of `x`, or its rows, last first."""
    call = LibraryCall({"x": x}, out)
    require_axis(call.inputs[0], "x")
    return as_result(call, Reverse(call.inputs[0]), out)


@kernel
def _differences(source: Readable[T], output: Output, op: Operator, step: Any, period: Any) -> None:
    i = global_id()
    value = source[i]
    if (i if period is None else i % assume(period, low=1)) >= step:
        value = convert(op(value, source[i - step]), type_of(value))
    put(output, i, value)


@cached_call
def adjacent_difference(x: ArrayLike, op: Operator = sub, *, axis: int = -1, out: OutLike | None = None) -> Any:
    """`x[0]`, and then `op(x[i], x[i - 1])`, along `axis`."""
    call = LibraryCall({"x": x}, out, (op,))
    (source,) = call.inputs
    require_axis(source, "x")
    require_function(op, "op")
    element, op = element_of(source), canonical(op)
    if not storable(result := result_type(op, element, element, device=call.device), element):
        raise TypeError(f"op returns {result}, but the elements are {element}: cast its result, or convert x")
    outer, length, inner = around(source.shape, checked_axis(axis, len(source.shape)))
    output = call.output(out, source.shape, element)
    if source.size:
        _differences[source.size](
            flattened(source), flat_output(output), op, inner, length * inner if outer > 1 else None
        )
    return call.finish(output)


@kernel
def _copy_blocks(source: Readable[T], output: Output, start: Any, block: Any, pitch: Any) -> None:
    i = global_id()
    put(output, start + i + i // assume(block, low=1) * (pitch - block), source[i])


@cached_call
def concatenate(
    arrays: Sequence[ArrayLike] | Array | NumPyArray,
    axis: int | None = 0,
    out: OutLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Any = "same_kind",
) -> Any:
    """As `np.concatenate`."""
    if isinstance(arrays, Array | np.ndarray) and arrays.ndim:
        arrays = [arrays[k, ...] for k in range(len(arrays))]
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"arrays must be a list or tuple of arrays, not {type(arrays).__name__}")
    if not arrays:
        raise ValueError("arrays is empty: there must be at least one array to concatenate")
    call = LibraryCall({f"arrays[{k}]": array for k, array in enumerate(together(arrays, out, dtype))}, out)
    parts = [flattened(source) for source in call.inputs] if axis is None else call.inputs
    require_axis(parts[0], "arrays[0]")
    along = checked_axis(axis or 0, len(parts[0].shape))
    shape, element = _joined_shape(parts, along), _joined_type(parts, out, dtype, casting)
    output = call.output(out, shape, element)
    outer, length, inner = around(shape, along)
    flat, start = flat_output(output), 0
    for part in parts:
        source, block = converted(part, element), part.shape[along] * inner
        if outer == 1:
            write_output(_slice_of(flat, start, start + block), source, call.device)
        elif part.size:
            _copy_blocks[part.size](flattened(source), flat, start, block, length * inner)
        start += block
    return call.finish(output)


def _slice_of(output: Output, start: int, stop: int) -> Output:
    part: Output = each(lambda array: array[start:stop], output)
    return part


def _joined_shape(parts: list[Input], axis: int) -> tuple[int, ...]:
    first = parts[0].shape
    before, after = first[:axis], first[axis + 1 :]
    for k, part in enumerate(parts):
        if len(part.shape) != len(first) or (part.shape[:axis], part.shape[axis + 1 :]) != (before, after):
            raise ValueError(
                f"arrays[0] has shape {first} and arrays[{k}] has {part.shape}: only axis {axis} may differ"
            )
    checked_length(sum(part.size for part in parts), "the result's size")
    return (*before, sum(part.shape[axis] for part in parts), *after)


def _joined_type(parts: list[Input], out: OutLike | None, dtype: DTypeLike | None, casting: Any) -> ValueType:
    elements = [element_of(part) for part in parts]
    if dtype is not None:
        element = requested_type(dtype, *elements, device=parts[0].device)
    elif isinstance(out, Array | np.ndarray) and is_number_type(elements[0]):
        element = (element_of(out) if isinstance(out, Array) else type_of_dtype(out.dtype)) or elements[0]
    else:
        element = common_type(elements, (), "arrays")
    for k, given in enumerate(elements):
        require_castable(given, element)
        if is_number_type(given) and not np.can_cast(given.dtype, element.dtype, casting):
            raise TypeError(f"arrays[{k}] holds {given}, which casting={casting!r} doesn't allow to become {element}")
    return element
