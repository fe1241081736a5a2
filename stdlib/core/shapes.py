"""Checks on shapes, axes and lengths, whose errors name the argument."""

from __future__ import annotations

import math
import operator
from typing import Any

from shoal.dsl.scalars import I32, Scalar
from shoal.stdlib.core.hints import (
    Shape,
)
from shoal.stdlib.core.views import Input, converted, element_of


def checked_length(n: object, name: str) -> int:
    length = _integer(n, name)
    if not 0 <= length <= I32.highest:
        raise ValueError(f"{name} must be from 0 to 2**31 - 1, not {length}")
    return length


def checked_axis(axis: object, ndim: int) -> int:
    """The axis, counted from the front."""
    index = _integer(axis, "axis")
    if not -ndim <= index < ndim:
        from numpy.exceptions import AxisError

        raise AxisError(index, ndim)
    return index % ndim


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The shape as (outer, length, inner): the sizes before `axis`, along it, and after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def require_axis(source: Input, name: str) -> None:
    if not source.shape:
        raise ValueError(f"{name} must have at least one axis")


def require_one_axis(source: Input, name: str) -> int:
    """Raises unless the source has exactly one axis, and gives its length."""
    if len(source.shape) != 1:
        raise ValueError(f"{name} must have one axis, but has shape {source.shape}")
    return source.shape[0]


def require_same_length(a: Input, b: Input, a_name: str, b_name: str) -> None:
    require_axis(a, a_name)
    require_axis(b, b_name)
    if a.shape[0] != b.shape[0]:
        raise ValueError(f"{a_name} has length {a.shape[0]}, but {b_name} has {b.shape[0]}")


def require_same_shape(a: Input, b: Input, a_name: str, b_name: str) -> None:
    if a.shape != b.shape:
        raise ValueError(f"{a_name} has shape {a.shape}, but {b_name} has {b.shape}")


def require_integers(source: Input, name: str) -> Input:
    """The source, which is `i32` if it is empty: an empty list has no type of its own."""
    element = element_of(source)
    if isinstance(element, Scalar) and element.is_int:
        return source
    if isinstance(element, Scalar) and not source.size:
        return converted(source, I32)
    raise TypeError(f"{name} must hold integers, not {element}")


def _integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
