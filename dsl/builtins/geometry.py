"""Functions of vectors. They are plain Python, so they work in kernels and on the host alike."""

from __future__ import annotations

from typing import Any

import numpy as np


def dot(a: Any, b: Any) -> Any:
    return a @ b


def cross(a: Any, b: Any) -> Any:
    """The cross product. For two components it is a number: the third component that it would have."""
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
    return np.linalg.norm(v)


def normalize(v: Any) -> Any:
    return v / length(v)
