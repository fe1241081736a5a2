"""The reductions that have NumPy's names, arguments and values."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.intrinsics import assume, scalars_of
from shoal.dsl.language import unroll
from shoal.dsl.scalars import BOOL, F32, HALVES, I32, I64, U64, Scalar
from shoal.dsl.types import (
    ValueType,
    complex_type,
    i32,
    is_complex_type,
    is_number_type,
    leaves,
    real_type,
    shaped_type,
    tuple_type,
)
from shoal.runtime.array.dtypes import requested_type
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.reduce.dispatch import Rows, reduce_rows
from shoal.stdlib.algorithms.reduce.kernels import Epilogue
from shoal.stdlib.core.arguments import in_requested_type, reduction_arguments
from shoal.stdlib.core.call_cache import fused_call
from shoal.stdlib.core.callable_checks import typed_value
from shoal.stdlib.core.element_ops import cast, equals
from shoal.stdlib.core.hints import (
    ArrayLike,
    Axes,
    DTypeLike,
    OutLike,
    T,
)
from shoal.stdlib.core.named_operators import add, and_, maximum, minimum, mul, or_
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.operator_traits import Operator, identity
from shoal.stdlib.core.python_numbers import bound_for, comparable
from shoal.stdlib.core.views import Broadcast, Constant, Input, Map, Positions, Zip, converted, element_of, flattened

_Candidate: TypeAlias = tuple[float, int]  # an element and its flat index


@fused_call
def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
    keepdims: bool = False,
    initial: object = None,
    where: ArrayLike = True,
) -> Any:
    """As `numpy.sum`: integers widen to 64 bits, and floats are added pairwise."""
    return _accumulate(add, a, axis, dtype, out, keepdims, initial, where)


@fused_call
def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
    keepdims: bool = False,
    initial: object = None,
    where: ArrayLike = True,
) -> Any:
    """As `numpy.prod`: integers widen to 64 bits."""
    return _accumulate(mul, a, axis, dtype, out, keepdims, initial, where)


@fused_call
def min(
    a: ArrayLike,
    axis: Axes = None,
    out: OutLike | None = None,
    keepdims: bool = False,
    initial: object = None,
    where: ArrayLike = True,
) -> Any:
    """As `numpy.min`: NaN wins."""
    return _extreme(minimum, a, axis, out, keepdims, initial, where)


@fused_call
def max(
    a: ArrayLike,
    axis: Axes = None,
    out: OutLike | None = None,
    keepdims: bool = False,
    initial: object = None,
    where: ArrayLike = True,
) -> Any:
    """As `numpy.max`: NaN wins."""
    return _extreme(maximum, a, axis, out, keepdims, initial, where)


@fused_call
def any(
    a: ArrayLike, axis: Axes = None, out: OutLike | None = None, keepdims: bool = False, *, where: ArrayLike = True
) -> Any:
    """As `numpy.any`."""
    call = _call(a, where, out)
    return reduce_rows(call, Rows(_masked(call, _scalars(call, BOOL), or_), axis, keepdims), or_, out)


@fused_call
def all(
    a: ArrayLike, axis: Axes = None, out: OutLike | None = None, keepdims: bool = False, *, where: ArrayLike = True
) -> Any:
    """As `numpy.all`."""
    call = _call(a, where, out)
    return reduce_rows(call, Rows(_masked(call, _scalars(call, BOOL), and_), axis, keepdims), and_, out)


@fused_call
def argmin(a: ArrayLike, axis: int | None = None, out: OutLike | None = None, *, keepdims: bool = False) -> Any:
    """As `numpy.argmin`: the first NaN or else the first minimum, as an `i32`."""
    return _arg_extreme(_first_minimum, a, axis, out, keepdims)


@fused_call
def argmax(a: ArrayLike, axis: int | None = None, out: OutLike | None = None, *, keepdims: bool = False) -> Any:
    """As `numpy.argmax`: the first NaN or else the first maximum, as an `i32`."""
    return _arg_extreme(_first_maximum, a, axis, out, keepdims)


@fused_call
def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Any:
    """As `numpy.mean`, except that the mean of integers is an `f32` unless `dtype` says otherwise."""
    call = _call(bound_for(a, dtype), where, out)
    element = element_of(call.inputs[0])
    if not is_number_type(element) and not element.dtype.shape:
        raise TypeError(f"a must hold scalars, vectors or matrices, not {element}")
    scalar, shape = leaves(element)[0][0], element.dtype.shape
    requested = None if dtype is None else requested_type(dtype, element, device=call.device)
    wanted = leaves(requested)[0][0] if requested else scalar if scalar.is_float else F32
    exact = not scalar.is_float and (scalar.bits <= 32 or not wanted.is_float)
    summed = I64 if exact or not wanted.is_float else F32 if wanted in HALVES else wanted
    divided = F32 if wanted in HALVES else wanted if wanted.is_float else I64
    result, total, quotient = (shaped_type(shape, one) if shape else one for one in (wanted, summed, divided))
    if is_complex_type(requested or element):
        result = total = quotient = complex_type(wanted)
    source = _masked(call, converted(call.inputs[0], total), add)
    if where is not True:
        source = Zip((source, converted(_mask(call), I32)))
    rows = Rows(source, axis, keepdims)
    epilogue = _Average(result, quotient, np.int32(rows.length) if where is True else None, wanted.is_float)
    nothing = typed_value(np.nan if wanted.is_float else 0, result, "dtype")
    return reduce_rows(call, rows, add, out, epilogue=epilogue, if_empty=nothing)


@library_call
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """As `numpy.array_equal`."""
    return bool(_are_equal(a1, a2, equal_nan))


@fused_call
def _are_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool) -> object:
    a1, a2 = comparable(a1, a2)
    call = LibraryCall({"a1": a1, "a2": a2})
    left, right = call.inputs
    if is_complex_type(element_of(left)) or is_complex_type(element_of(right)):
        left, right = (in_requested_type(x, complex_type(real_type(element_of(x)))) for x in (left, right))
    if left.shape != right.shape or len(leaves(element_of(left))) != len(leaves(element_of(right))):
        return False
    matches = Map(Zip((flattened(left), flattened(right))), _equals_or_nan if equal_nan else equals, BOOL)
    return reduce_rows(call, Rows(matches, None), and_, None)


def widened(element: ValueType) -> ValueType:
    """The type of NumPy's sums and products."""
    if isinstance(element, Scalar):
        return element if element.is_float else U64 if element.kind == "u" else I64
    if element.shape:
        return shaped_type(element.shape, widened(element.items[0]))
    return tuple_type(*map(widened, element.items)) if element.kind == "tuple" else element


def _call(a: ArrayLike, where: ArrayLike, out: OutLike | None) -> LibraryCall:
    return LibraryCall({"a": a} if where is True else {"a": a, "where": where}, out)


def _scalars(call: LibraryCall, dtype: Scalar | None = None) -> Input:
    if not is_number_type(element := element_of(call.inputs[0])):
        raise TypeError(f"a must hold scalars, not {element}")
    return in_requested_type(call.inputs[0], dtype)


def _mask(call: LibraryCall) -> Input:
    """`where`, broadcast to the shape of `a`."""
    shape, mask = call.inputs[0].shape, call.inputs[1]
    if element_of(mask) is not BOOL:
        raise TypeError(f"where must hold bool_, not {element_of(mask)}")
    pairs = zip(reversed(mask.shape), reversed(shape), strict=False)
    if len(mask.shape) > len(shape) or [size for size, wanted in pairs if size not in (1, wanted)]:
        raise ValueError(f"where has shape {mask.shape}, which doesn't broadcast to {shape}")
    return mask if mask.shape == shape else Broadcast(mask, shape)


def _masked(call: LibraryCall, source: Input, op: Operator) -> Input:
    """The source, with the operator's identity wherever `where` is false."""
    if len(call.inputs) == 1:
        return source
    element = element_of(source)
    if (neutral := identity(op, element)) is None:
        raise TypeError(f"where isn't supported for elements of {element}")
    return Map(Zip((_mask(call), source, Constant(neutral, source.shape, element))), _choose, element)


def _choose(condition: bool, chosen: T, other: T) -> T:
    return chosen if condition else other


def _accumulate(
    op: Operator,
    a: ArrayLike,
    axis: Axes,
    dtype: DTypeLike | None,
    out: OutLike | None,
    keepdims: bool,
    initial: object,
    where: ArrayLike,
) -> Any:
    call = _call(bound_for(a, out if dtype is None else dtype), where, out)
    element = element_of(call.inputs[0])
    if dtype is None:
        dtype = getattr(out, "dtype", None) if is_number_type(element) else None
    result = widened(element) if dtype is None else requested_type(dtype, element, device=call.device)
    source = in_requested_type(call.inputs[0], result)
    source, op, init = reduction_arguments(source, op, initial, F32 if result in HALVES else None, call.device)
    rows = Rows(_masked(call, source, op), axis, keepdims)
    if result not in HALVES:
        return reduce_rows(call, rows, op, out, init)
    nothing = result.dtype.type(identity(op, result) if init is None else init)
    return reduce_rows(call, rows, op, out, init, Epilogue(result), if_empty=nothing)


def _extreme(
    op: Operator, a: ArrayLike, axis: Axes, out: OutLike | None, keepdims: bool, initial: object, where: ArrayLike
) -> Any:
    call = _call(a, where, out)
    source, op, init = reduction_arguments(call.inputs[0], op, initial, None, call.device)
    rows = Rows(_masked(call, source, op), axis, keepdims)
    if init is None and (where is not True or not rows.length):
        raise ValueError(f"the {op.__name__} of no elements is undefined: pass initial")
    return reduce_rows(call, rows, op, out, init)


def _arg_extreme(op: Operator, a: ArrayLike, axis: int | None, out: OutLike | None, keepdims: bool) -> Any:
    if isinstance(axis, tuple):
        raise TypeError("axis must be an integer or None, not tuple")
    call = LibraryCall({"a": a}, out)
    rows = Rows(_scalars(call), axis, keepdims)
    if not rows.length:
        raise ValueError("a is empty, so it has no smallest or greatest element")
    rows.source = Zip((rows.source, Positions((), rows.source.shape, I32)))
    return reduce_rows(call, rows, op, out, epilogue=_IndexAlongAxis(rows), commuting=True)


def _first_minimum(a: _Candidate, b: _Candidate) -> _Candidate:
    return _winner(a, b, a[0] < b[0], b[0] < a[0])


def _first_maximum(a: _Candidate, b: _Candidate) -> _Candidate:
    return _winner(a, b, a[0] > b[0], b[0] > a[0])


def _winner(a: _Candidate, b: _Candidate, a_is_better: bool, b_is_better: bool) -> _Candidate:
    """NaN beats any number, and a tie goes to the lower index. So the operators commute."""
    a_wins, b_wins = a_is_better | (a[0] != a[0]), b_is_better | (b[0] != b[0])
    return a if (a[1] < b[1] if a_wins == b_wins else a_wins) else b


def _equals_or_nan(a: T, b: T) -> bool:
    left, right = scalars_of(a), scalars_of(b)
    result = True
    for k in unroll(len(left)):
        result = result & ((left[k] == right[k]) | ((left[k] != left[k]) & (right[k] != right[k])))
    return result


class _IndexAlongAxis(Epilogue):
    """Turns the winner's flat index into its index along the reduced axis."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(I32)
        self.length, self.inner = i32(rows.length), i32(rows.inner)  # typed, so that they are run-time values

    def result(self, aggregate: _Candidate) -> int:
        return assume(aggregate[1], low=0) // assume(self.inner, low=1) % assume(self.length, low=1)


class _Average(Epilogue):
    """Divides a sum by `count`. Without a `count`, the aggregate is a (sum, count) pair."""

    def __init__(self, dtype: ValueType, quotient: ValueType, count: np.int32 | None, is_float: bool) -> None:
        super().__init__(dtype)
        self.quotient, self.count, self.is_float = quotient, count, is_float

    def result(self, aggregate: Any) -> object:
        summed, count = aggregate if self.count is None else (aggregate, self.count)
        summed = cast(summed, self.quotient)
        return cast(summed / count if self.is_float else np.sign(summed) * (abs(summed) // count), self.dtype)
