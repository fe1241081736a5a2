"""Checks on the arguments that the sorts, merges and searches share."""

from __future__ import annotations

import numpy as np

from shoal.dsl.scalars import Scalar
from shoal.dsl.types import ValueType
from shoal.stdlib.core.callable_checks import checked_relation, mapped_type
from shoal.stdlib.core.hints import OutLike
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.operator_traits import Function, Operator
from shoal.stdlib.core.ordering import Order, require_ordered
from shoal.stdlib.core.shapes import checked_axis, checked_length, require_one_axis
from shoal.stdlib.core.views import Input, converted, element_of, flattened


def checked_order(call: LibraryCall, element: ValueType, name: str, order: Order) -> ValueType:
    """The type of the keys that `order` gives these elements."""
    key = element if order.key is None else mapped_type(order.key, element, call.device, "key")
    if order.less is not None:
        checked_relation(order.less, key, call.device, "less")
    elif not isinstance(key, Scalar):
        require_ordered(key, name if order.key is None else "key")
    return key


def of_one_type(a: Input, b: Input, a_name: str, b_name: str) -> tuple[Input, Input]:
    """Scalars of one kind take the wider type, and an empty sequence, such as `[]`, takes the other's."""
    first, second = element_of(a), element_of(b)
    if first is second:
        return a, b
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        if first.kind == second.kind:
            wider = first if first.size > second.size else second
            return converted(a, wider), converted(b, wider)
        if not a.size or not b.size:
            return (converted(a, second), b) if b.size else (a, converted(b, first))
    raise TypeError(f"{a_name} holds {first}, but {b_name} holds {second}: convert one with astype")


def total_length(a: Input, b: Input, a_name: str, b_name: str) -> int:
    total = require_one_axis(a, a_name) + require_one_axis(b, b_name)
    return checked_length(total, f"the length of {a_name} and {b_name} together")


def make_order(key: Function | None, less: Operator | None, descending: object) -> Order:
    if not isinstance(descending, int | np.bool_):
        raise TypeError(f"descending must be True or False, not {type(descending).__name__}")
    return Order(key, less, bool(descending))


def resolve_axis(source: Input, axis: int | None) -> tuple[Input, int]:
    """The source and its axis, counted from the front. An axis of None flattens the source."""
    return (flattened(source), 0) if axis is None else (source, checked_axis(axis, len(source.shape)))


def pair_of(out: OutLike | None, meaning: str) -> tuple[OutLike | None, OutLike | None]:
    if out is None:
        return None, None
    if not isinstance(out, tuple) or len(out) != 2:
        raise TypeError(f"out must be a pair: {meaning}")
    return out[0], out[1]
