"""The arguments that reductions and scans share."""

from __future__ import annotations

from typing import Any

from shoal.dsl.scalars import BOOL
from shoal.dsl.types import value_type
from shoal.runtime.devices import Device
from shoal.stdlib.base.algebra import Function, Operator
from shoal.stdlib.base.functions import checked_operator, checked_predicate, require_castable, typed_value
from shoal.stdlib.base.views import Cast, Map, Source, element_of


def as_dtype(source: Source, dtype: Any) -> Source:
    """The source, with its elements converted if `dtype` is another type."""
    if dtype is None or (element := value_type(dtype)) is element_of(source):
        return source
    require_castable(element_of(source), element)
    return Cast(source, element)


def fold_arguments(source: Source, op: Operator, init: Any, dtype: Any, device: Device) -> tuple[Source, Operator, Any]:
    """The source, the operator and `init`, checked and all of one type."""
    source = as_dtype(source, dtype)
    element = element_of(source)
    return source, checked_operator(op, element, device), None if init is None else typed_value(init, element, "init")


def truths(source: Source, pred: Function, device: Device) -> Source:
    """Whether `pred` is nonzero, for each element."""
    return Map(source, checked_predicate(pred, element_of(source), device), BOOL)
