"""Checks on the functions and values that users pass to algorithms."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.scalars import Scalar
from shoal.dsl.types import (
    Aggregate,
    ValueType,
    host_leaves,
    host_value,
    is_complex_type,
    is_number_type,
    leaves,
    refuse_gradient,
)
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import Device
from shoal.runtime.jit.result_types import result_type
from shoal.stdlib.core.named_operators import add, and_, maximum, minimum, mul, or_, sub, xor
from shoal.stdlib.core.operator_traits import Function, Operator, canonical, is_tuple

_ARITHMETIC = (add, mul, minimum, maximum)


def require_function(function: object, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {type(function).__name__}")


def mapped_type(function: Function, element: ValueType, device: Device, name: str) -> ValueType:
    """The type that a map, key or predicate returns. It gets a tuple's items as separate arguments."""
    require_function(function, name)
    if is_tuple(element):
        return result_type(function, *element.items, device=device)
    return result_type(function, element, device=device)


def checked_predicate(function: Function, element: ValueType, device: Device) -> Function:
    _require_truth(mapped_type(function, element, device, "pred"), "pred")
    return function


def checked_relation(
    function: Operator, element: ValueType, device: Device, name: str, second: ValueType | None = None
) -> Operator:
    """Checks a `less=` or an `equal=`: a function of two elements that returns a truth value."""
    require_function(function, name)
    _require_truth(result_type(function, element, second or element, device=device), name)
    return function


def _require_truth(result: ValueType, name: str) -> None:
    if not isinstance(result, Scalar):
        raise TypeError(f"{name} must return a truth value, not {result}")


def checked_operator(op: Operator, element: ValueType, device: Device) -> Operator:
    """The canonical form of an associative operator whose result can be stored as an element."""
    op = canonical(op)
    if op in _ARITHMETIC and isinstance(element, Scalar):
        return op
    require_function(op, "op")
    if op is sub:
        raise ValueError("op must be associative, and subtraction is not")
    if op in (and_, or_, xor) and any(scalar.is_float for scalar, _ in leaves(element)):
        raise TypeError(f"op is {op.__name__}, which needs integers or booleans, not {element}")
    result = result_type(op, element, element, device=device)
    if not storable(result, element):
        raise TypeError(f"op returns {result}, but the elements are {element}: cast its result, or pass dtype=")
    return op


def storable(value: ValueType, element: ValueType) -> bool:
    """Whether a store converts `value` to `element` without a cast."""
    if is_complex_type(value) or is_complex_type(element):
        return is_complex_type(element) and is_number_type(value)
    if isinstance(value, Scalar) or isinstance(element, Scalar):
        return isinstance(value, Scalar) and isinstance(element, Scalar) and (element.is_float or not value.is_float)
    if value.kind != "tuple" and (value.kind == "struct" or value.shape != element.shape):
        return value is element
    items = value.items
    if value.kind == "tuple" and element.kind == "mat" and len(items) == element.shape[0]:  # a tuple of rows
        items = tuple(item for row in items for item in (row.items if isinstance(row, Aggregate) else (row,)))
    return len(items) == len(element.items) and all(map(storable, items, element.items))


def typed_value(value: Any, element: ValueType, name: str) -> Any:
    """A host value of exactly that type, which a kernel takes at run time. A number fills a vector."""
    if isinstance(value, Array):
        refuse_gradient(value)
        raise TypeError(f"{name} must be a host value, not an Array: read it with .item()")
    try:
        if isinstance(element, Scalar):
            if element.is_int and isinstance(value, float | np.floating) and float(value).is_integer():
                value = int(value)
        elif element.shape and np.isscalar(value):
            value = np.full(element.shape, value)
        elif is_tuple(element) and isinstance(value, list):
            value = tuple(value)
        return host_value(element, iter(host_leaves(value, element)))
    except (TypeError, OverflowError) as error:
        raise type(error)(f"{name}: {error}") from None


def require_castable(source: ValueType, element: ValueType) -> None:
    if not (is_number_type(source) and is_number_type(element)) and (
        isinstance(source, Scalar) or isinstance(element, Scalar) or len(leaves(source)) != len(leaves(element))
    ):
        raise TypeError(f"dtype: elements of {source} can't be converted to {element}")
