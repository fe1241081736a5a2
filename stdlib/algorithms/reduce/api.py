"""The reductions that take any operator or predicate."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.scalars import BOOL, I32, U32
from shoal.dsl.types import u32
from shoal.runtime.array.dtypes import requested_type
from shoal.stdlib.algorithms.reduce.dispatch import Rows, reduce_rows
from shoal.stdlib.algorithms.reduce.kernels import Epilogue
from shoal.stdlib.algorithms.reduce.segmented import reduce_segments
from shoal.stdlib.collectives.span_reduce import Reduction
from shoal.stdlib.core.arguments import in_requested_type, mapping_call, reduction_arguments, truths
from shoal.stdlib.core.call_cache import fused_call
from shoal.stdlib.core.callable_checks import checked_relation, mapped_type
from shoal.stdlib.core.element_ops import equals
from shoal.stdlib.core.hints import (
    ArrayLike,
    Axes,
    DTypeLike,
    OutLike,
)
from shoal.stdlib.core.named_operators import add, minimum, mul
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.operator_traits import Function, Operator, commutes, identity
from shoal.stdlib.core.python_numbers import as_arguments, bound_for, comparable, together
from shoal.stdlib.core.shapes import require_integers, require_one_axis, require_same_shape
from shoal.stdlib.core.views import Cast, Input, Map, Positions, Zip, element_of, flattened


@fused_call
def reduce(
    x: ArrayLike,
    op: Operator = add,
    *,
    init: object = None,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
) -> Any:
    """All elements, or those along `axis`, combined in order by an associative `op`, after `init` if there is one."""
    call = LibraryCall({"x": bound_for(x, dtype)}, out, (op,))
    source, op, init = reduction_arguments(call.inputs[0], op, init, dtype, call.device)
    return reduce_rows(call, Rows(source, axis), op, out, init)


@fused_call
def transform_reduce(
    x: ArrayLike,
    f: Function,
    op: Operator = add,
    *,
    init: object = None,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
) -> Any:
    """`reduce` of `f` of each element, which is never stored."""
    call, returned = mapping_call(x, f, dtype, out, op)
    mapped = Map(call.inputs[0], f, returned)
    source, op, init = reduction_arguments(mapped, op, init, dtype, call.device)
    return reduce_rows(call, Rows(source, axis), op, out, init)


@fused_call
def segmented_reduce(
    x: ArrayLike,
    offsets: ArrayLike,
    op: Operator = add,
    *,
    init: object = None,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
) -> Any:
    """`reduce` of each `x[offsets[k] : offsets[k + 1]]`."""
    call = LibraryCall({"x": bound_for(x, dtype), "offsets": offsets}, out, (op,))
    require_one_axis(call.inputs[0], "x")
    segments = require_one_axis(call.inputs[1], "offsets") - 1
    if segments < 0:
        raise ValueError("offsets is empty: it needs one more entry than there are segments")
    bounds = require_integers(call.inputs[1], "offsets")
    source, op, init = reduction_arguments(call.inputs[0], op, init, dtype, call.device)
    element = element_of(source)
    output = call.output(out, (segments,), element)
    if segments:
        problem = Reduction(source, op, element, commutes(op, element))
        reduce_segments(call.device, problem, bounds, output, init, identity(op, element) if init is None else init)
    return call.finish(output)


@fused_call
def count_if(x: ArrayLike, pred: Function, *, axis: Axes = None, out: OutLike | None = None) -> Any:
    """How many elements satisfy `pred`."""
    call = LibraryCall({"x": as_arguments(x)}, out, (pred,))
    return reduce_rows(call, Rows(Cast(truths(call.inputs[0], pred, call.device), I32), axis), add, out)


@fused_call
def find_if(x: ArrayLike, pred: Function, *, out: OutLike | None = None) -> Any:
    """The flat index of the first element that satisfies `pred`, or -1."""
    call = LibraryCall({"x": as_arguments(x)}, out, (pred,))
    return _first_index(call, truths(call.inputs[0], pred, call.device), _index_if, out)


@fused_call
def mismatch(a: ArrayLike, b: ArrayLike, *, equal: Operator | None = None, out: OutLike | None = None) -> Any:
    """The first flat index at which `a` and `b` differ, or -1."""
    a, b = together((a, b)) if equal else comparable(a, b)
    call = LibraryCall({"a": a, "b": b}, out, (equal,))
    left, right = call.inputs
    require_same_shape(left, right, "a", "b")
    relation = checked_relation(equal or equals, element_of(left), call.device, "equal", element_of(right))
    return _first_index(call, Map(Zip((left, right)), relation, BOOL), _index_unless, out)


@fused_call
def inner_product(
    a: ArrayLike,
    b: ArrayLike,
    *,
    init: object = None,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
) -> Any:
    """The sum of the products of elements, both in `dtype`."""
    a, b = together((bound_for(a, dtype), bound_for(b, dtype)))
    call = LibraryCall({"a": a, "b": b}, out)
    left, right = call.inputs
    dtype = None if dtype is None else requested_type(dtype, element_of(left), element_of(right), device=call.device)
    require_same_shape(left, right, "a", "b")
    pairs = Zip((in_requested_type(left, dtype), in_requested_type(right, dtype)))
    products = Map(pairs, mul, mapped_type(mul, element_of(pairs), call.device, "the product"))
    source, op, init = reduction_arguments(products, add, init, dtype, call.device)
    return reduce_rows(call, Rows(source, axis), op, out, init)


def _first_index(call: LibraryCall, flags: Input, index: Function, out: OutLike | None) -> Any:
    """The least index that `index` gives, as a minimum over unsigned integers."""
    flags = flattened(flags)
    indices = Map(Zip((flags, Positions((), flags.shape, I32))), index, U32)
    return reduce_rows(call, Rows(indices, None), minimum, out, epilogue=Epilogue(I32), if_empty=np.int32(-1))


def _index_if(flag: bool, index: int) -> int:
    return u32(index if flag else -1)  # unsigned, -1 loses to every index


def _index_unless(flag: bool, index: int) -> int:
    return _index_if(not flag, index)
