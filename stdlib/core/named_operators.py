"""The named operators. They work in kernels and on the host, and on tuples item by item unless they order them."""

from __future__ import annotations

from typing import Any

import numpy as np


def add(a: Any, b: Any) -> Any:
    """`a + b`."""
    if isinstance(a, tuple):
        return tuple(add(a[k], b[k]) for k in range(len(a)))
    return a + b


def sub(a: Any, b: Any) -> Any:
    """`a - b`. It isn't associative, so it is for `adjacent_difference` and not for reductions or scans."""
    if isinstance(a, tuple):
        return tuple(sub(a[k], b[k]) for k in range(len(a)))
    return a - b


def mul(a: Any, b: Any) -> Any:
    """`a * b`."""
    if isinstance(a, tuple):
        return tuple(mul(a[k], b[k]) for k in range(len(a)))
    return a * b


def minimum(a: Any, b: Any) -> Any:
    """The smaller, or NaN if either is. Tuples order lexicographically."""
    if isinstance(a, tuple):
        return b if b < a else a
    return np.minimum(a, b)


def maximum(a: Any, b: Any) -> Any:
    """The greater, or NaN if either is. Tuples order lexicographically."""
    if isinstance(a, tuple):
        return b if b > a else a
    return np.maximum(a, b)


def and_(a: Any, b: Any) -> Any:
    """`a & b`."""
    if isinstance(a, tuple):
        return tuple(and_(a[k], b[k]) for k in range(len(a)))
    return a & b


def or_(a: Any, b: Any) -> Any:
    """`a | b`."""
    if isinstance(a, tuple):
        return tuple(or_(a[k], b[k]) for k in range(len(a)))
    return a | b


def xor(a: Any, b: Any) -> Any:
    """`a ^ b`."""
    if isinstance(a, tuple):
        return tuple(xor(a[k], b[k]) for k in range(len(a)))
    return a ^ b
