"""The host versions of `dot`, `cross`, `length` and `normalize`: of vectors, or of each element of arrays of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray, StoredArray
from shoal.dsl.types import Aggregate, find_type
from shoal.dsl.vectors import Shaped


def dot(a: Any, b: Any) -> Any:
    """`a @ b`."""
    if _holds_vectors(a) or _holds_vectors(b) or not (hasattr(a, "__matmul__") or hasattr(b, "__rmatmul__")):
        return _of_each(dot, a, b)
    return a @ b


def cross(a: Any, b: Any) -> Any:
    """The cross product. For two components it is a number: the third component that it would have."""
    if not (isinstance(a, Shaped) and isinstance(b, Shaped)):
        return _of_each(cross, a, b)
    if np.ndim(a) != 1 or np.ndim(b) != 1:
        raise TypeError("cross takes two vectors; for a matrix, take one row at a time")
    return cross_product(a, b)


def cross_product(a: Any, b: Any) -> Any:
    if len(a) == 2 and len(b) == 2:
        return a.x * b.y - a.y * b.x
    _, _, _ = a
    return a.yzx * b.zxy - a.zxy * b.yzx


def length(v: Any) -> Any:
    """The Euclidean norm, which for a matrix is the Frobenius norm."""
    if not isinstance(v, StoredArray | LazyArray):
        return np.linalg.norm(v)
    return np.sqrt(dot(v, v)) if _is_one_line(v) else _of_each(length, v)


def normalize(v: Any) -> Any:
    """`v / length(v)`."""
    if isinstance(v, StoredArray | LazyArray) and not _is_one_line(v):
        return _of_each(normalize, v)
    return v / length(v)


def _holds_vectors(operand: Any) -> bool:
    is_array = isinstance(operand, StoredArray | LazyArray)
    return is_array and isinstance(find_type(operand.dtype), Aggregate)


def _is_one_line(array: Any) -> bool:
    """An array of numbers with one axis is a vector of any length."""
    return isinstance(array, StoredArray) and len(array.shape) == 1 and not _holds_vectors(array)


def _of_each(function: Callable[..., Any], *operands: Any) -> Any:
    for operand in operands:
        if not isinstance(operand, Shaped) and not _holds_vectors(operand):
            raise TypeError(f"shoal.{function.__name__} takes vectors, or Arrays of vectors, {_advice(operand)}")
    for operand in operands:
        if isinstance(operand, StoredArray):
            return operand._apply(function, operands)
    raise TypeError(f"shoal.{function.__name__} takes no lazy view: write view.map(v, shoal.{function.__name__})")


def _advice(operand: Any) -> str:
    if isinstance(operand, StoredArray):
        return (
            f"not an Array of {operand._array_type.element}: "
            "shoal.asarray(a, vec3) turns a last axis of three numbers into vectors"
        )
    return f"not {type(operand).__name__}: write vec3(x, y, z) for one, or shoal.asarray(rows, vec3) for many"
