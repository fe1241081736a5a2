"""Functions of vectors. They are plain Python, so they work in kernels and on the host alike."""

from __future__ import annotations

from typing import Any

import numpy as np


def dot(a: Any, b: Any) -> Any:
    return a @ b


def cross(a: Any, b: Any) -> Any:
    """The cross product. For two components it is a number: the third component that it would have."""
    if len(a) == 2 and len(b) == 2:
        return a.x * b.y - a.y * b.x
    _, _, _ = a
    return a.yzx * b.zxy - a.zxy * b.yzx


def length(v: Any) -> Any:
    return np.sqrt(v @ v)


def normalize(v: Any) -> Any:
    return v / length(v)
