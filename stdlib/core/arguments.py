"""Checks and conversions of the arguments that maps, reductions and scans share."""

from __future__ import annotations

from shoal.dsl.scalars import BOOL, F64
from shoal.dsl.types import ValueType
from shoal.runtime.array.dtypes import requested_type, scalars_in
from shoal.runtime.device.api import Device
from shoal.stdlib.core.callable_checks import (
    checked_operator,
    checked_predicate,
    mapped_type,
    require_castable,
    typed_value,
)
from shoal.stdlib.core.hints import (
    ArrayLike,
    DTypeLike,
    OutLike,
)
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.operator_traits import Function, Operator
from shoal.stdlib.core.python_numbers import as_arguments, has_literal_sequences
from shoal.stdlib.core.views import Cast, Input, Map, element_of


def in_requested_type(source: Input, dtype: DTypeLike | None) -> Input:
    """The source, with its elements converted if `dtype` is another type."""
    own = element_of(source)
    if dtype is None or (element := requested_type(dtype, own, device=source.device)) is own:
        return source
    require_castable(own, element)
    return Cast(source, element)


def reduction_arguments(
    source: Input, op: Operator, init: object, dtype: DTypeLike | None, device: Device
) -> tuple[Input, Operator, object]:
    """The source, the operator and `init`, checked and all of one type."""
    source = in_requested_type(source, dtype)
    element = element_of(source)
    return source, checked_operator(op, element, device), None if init is None else typed_value(init, element, "init")


def mapping_call(
    x: ArrayLike, f: Function, dtype: DTypeLike | None, out: OutLike | None, op: Operator | None = None
) -> tuple[LibraryCall, ValueType]:
    """The call that maps `f` over `x`, and what `f` returns. If that is `f64`, Python's floats reach it whole."""

    def call_meeting(*others: ValueType) -> tuple[LibraryCall, ValueType]:
        call = LibraryCall({"x": as_arguments(x, dtype, *others)}, out, (f, op))
        return call, mapped_type(f, element_of(call.inputs[0]), call.device, "f")

    call, returned = call_meeting()
    return call_meeting(F64) if has_literal_sequences(x) and F64 in scalars_in([returned]) else (call, returned)


def truths(source: Input, pred: Function, device: Device) -> Input:
    """A lazy view of whether `pred` is nonzero, for each element."""
    return Map(source, checked_predicate(pred, element_of(source), device), BOOL)
