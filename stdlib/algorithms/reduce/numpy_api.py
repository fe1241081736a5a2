"""The reductions that have NumPy's names, arguments and values."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.intrinsics import assume, scalars_of
from shoal.dsl.scalars import BOOL, F16, F32, I32, I64, U64, Scalar
from shoal.dsl.types import ValueType, leaves, shaped_type, tuple_type
from shoal.runtime.array.dtypes import requested_type
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.elementwise.python_numbers import bound_for, comparable
from shoal.stdlib.algorithms.reduce.dispatch import Lines, reduce_lines
from shoal.stdlib.algorithms.reduce.kernels import Finish
from shoal.stdlib.core.arguments import as_dtype, reduction_arguments
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.callable_checks import typed_value
from shoal.stdlib.core.element_ops import cast, equals
from shoal.stdlib.core.named_operators import add, and_, maximum, minimum, mul, or_
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.operator_traits import Operator, identity
from shoal.stdlib.core.views import Broadcast, Constant, Input, Map, Positions, Zip, converted, element_of, flattened


@cached_call
def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """As `numpy.sum`: integers widen to 64 bits, and floats are added pairwise."""
    return _accumulate(add, a, axis, dtype, out, keepdims, initial, where)


@cached_call
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """As `numpy.prod`: integers widen to 64 bits."""
    return _accumulate(mul, a, axis, dtype, out, keepdims, initial, where)


@cached_call
def min(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    """As `numpy.min`: NaN wins."""
    return _extreme(minimum, a, axis, out, keepdims, initial, where)


@cached_call
def max(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    """As `numpy.max`: NaN wins."""
    return _extreme(maximum, a, axis, out, keepdims, initial, where)


@cached_call
def any(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Any:
    """As `numpy.any`."""
    call = _call(a, where, out)
    return reduce_lines(call, Lines(_masked(call, _scalars(call, BOOL), or_), axis, keepdims), or_, out)


@cached_call
def all(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Any:
    """As `numpy.all`."""
    call = _call(a, where, out)
    return reduce_lines(call, Lines(_masked(call, _scalars(call, BOOL), and_), axis, keepdims), and_, out)


@cached_call
def argmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """As `numpy.argmin`: the first NaN or else the first minimum, as an `i32`."""
    return _position(_first_minimum, a, axis, out, keepdims)


@cached_call
def argmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """As `numpy.argmax`: the first NaN or else the first maximum, as an `i32`."""
    return _position(_first_maximum, a, axis, out, keepdims)


@cached_call
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    """As `numpy.mean`, except that the mean of integers is an `f32` unless `dtype` says otherwise."""
    call = _call(bound_for(a, dtype), where, out)
    element = element_of(call.inputs[0])
    if not isinstance(element, Scalar) and not element.shape:
        raise TypeError(f"a must hold scalars, vectors or matrices, not {element}")
    scalar, shape = leaves(element)[0][0], element.dtype.shape
    wanted = leaves(requested_type(dtype, element))[0][0] if dtype is not None else scalar if scalar.is_float else F32
    exact = not scalar.is_float and (scalar.bits <= 32 or not wanted.is_float)
    summed = I64 if exact or not wanted.is_float else F32 if wanted is F16 else wanted
    divided = F32 if wanted is F16 else wanted if wanted.is_float else I64
    result, total, quotient = (shaped_type(shape, one) if shape else one for one in (wanted, summed, divided))
    source = _masked(call, converted(call.inputs[0], total), add)
    if where is not True:
        source = Zip((source, converted(_mask(call), I32)))
    lines = Lines(source, axis, keepdims)
    finish = _Average(result, quotient, np.int32(lines.length) if where is True else None, wanted.is_float)
    nothing = typed_value(np.nan if wanted.is_float else 0, result, "dtype")
    return reduce_lines(call, lines, add, out, finish=finish, if_empty=nothing)


@library_call
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """As `numpy.array_equal`."""
    a1, a2 = comparable(a1, a2)
    call = LibraryCall({"a1": a1, "a2": a2})
    left, right = call.inputs
    if left.shape != right.shape or len(leaves(element_of(left))) != len(leaves(element_of(right))):
        return False
    matches = Map(Zip((flattened(left), flattened(right))), _equals_or_nan if equal_nan else equals, BOOL)
    return bool(reduce_lines(call, Lines(matches, None), and_, None))


def widened(element: ValueType) -> ValueType:
    """The type of NumPy's sums and products."""
    if isinstance(element, Scalar):
        return element if element.is_float else U64 if element.kind == "u" else I64
    if element.shape:
        return shaped_type(element.shape, widened(element.items[0]))
    return tuple_type(*map(widened, element.items)) if element.kind == "tuple" else element


def _call(a: Any, where: Any, out: Any) -> LibraryCall:
    return LibraryCall({"a": a} if where is True else {"a": a, "where": where}, out)


def _scalars(call: LibraryCall, dtype: Scalar | None = None) -> Input:
    if not isinstance(element := element_of(call.inputs[0]), Scalar):
        raise TypeError(f"a must hold scalars, not {element}")
    return as_dtype(call.inputs[0], dtype)


def _mask(call: LibraryCall) -> Input:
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


def _choose(condition: bool, chosen: Any, other: Any) -> Any:
    return chosen if condition else other


def _accumulate(op: Operator, a: Any, axis: Any, dtype: Any, out: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    call = _call(bound_for(a, out if dtype is None else dtype), where, out)
    element = element_of(call.inputs[0])
    if dtype is None:
        dtype = getattr(out, "dtype", None) if isinstance(element, Scalar) else None
    result = widened(element) if dtype is None else requested_type(dtype, element)
    source = as_dtype(call.inputs[0], result)
    source, op, init = reduction_arguments(source, op, initial, F32 if result is F16 else None, call.device)
    lines = Lines(_masked(call, source, op), axis, keepdims)
    if result is not F16:
        return reduce_lines(call, lines, op, out, init)
    nothing = np.float16(identity(op, F16) if init is None else init)
    return reduce_lines(call, lines, op, out, init, Finish(F16), if_empty=nothing)


def _extreme(op: Operator, a: Any, axis: Any, out: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    call = _call(a, where, out)
    source, op, init = reduction_arguments(call.inputs[0], op, initial, None, call.device)
    lines = Lines(_masked(call, source, op), axis, keepdims)
    if init is None and (where is not True or not lines.length):
        raise ValueError(f"the {op.__name__} of no elements is undefined: pass initial")
    return reduce_lines(call, lines, op, out, init)


def _position(op: Operator, a: Any, axis: int | None, out: Any, keepdims: bool) -> Any:
    if isinstance(axis, tuple):
        raise TypeError("axis must be an integer or None, not tuple")
    call = LibraryCall({"a": a}, out)
    lines = Lines(_scalars(call), axis, keepdims)
    if not lines.length:
        raise ValueError("a is empty, so it has no smallest or greatest element")
    lines.source = Zip((lines.source, Positions((), lines.source.shape, I32)))
    return reduce_lines(call, lines, op, out, finish=_AlongAxis(lines), commuting=True)


def _first_minimum(a: Any, b: Any) -> Any:
    return _winner(a, b, a[0] < b[0], b[0] < a[0])


def _first_maximum(a: Any, b: Any) -> Any:
    return _winner(a, b, a[0] > b[0], b[0] > a[0])


def _winner(a: Any, b: Any, a_is_better: bool, b_is_better: bool) -> Any:
    """Of two (value, index) pairs."""
    a_wins, b_wins = a_is_better | (a[0] != a[0]), b_is_better | (b[0] != b[0])
    return a if (a[1] < b[1] if a_wins == b_wins else a_wins) else b


def _equals_or_nan(a: Any, b: Any) -> bool:
    left, right = scalars_of(a), scalars_of(b)
    result = True
    for p, q in zip(left, right):  # noqa: B905
        result = result & ((p == q) | ((p != p) & (q != q)))
    return result


class _AlongAxis(Finish):
    """The place along the axis, from a value and its flat index."""

    def __init__(self, lines: Lines) -> None:
        super().__init__(I32)
        self.length: Any = np.int32(lines.length)  # typed, so that they are run-time values
        self.inner: Any = np.int32(lines.inner)

    def result(self, total: Any) -> Any:
        return assume(total[1], low=0) // assume(self.inner, low=1) % assume(self.length, low=1)


class _Average(Finish):
    """Without a `count`, the total is a (sum, count) pair."""

    def __init__(self, dtype: ValueType, quotient: ValueType, count: Any, is_float: bool) -> None:
        super().__init__(dtype)
        self.quotient, self.count, self.is_float = quotient, count, is_float

    def result(self, total: Any) -> Any:
        summed, count = total if self.count is None else (total, self.count)
        summed = cast(summed, self.quotient)
        return cast(summed / count if self.is_float else np.sign(summed) * (abs(summed) // count), self.dtype)
