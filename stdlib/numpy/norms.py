"""`numpy.linalg`'s norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import TypeAlias

from shoal.stdlib.core.element_ops import squared_abs
from shoal.stdlib.core.hints import ArrayLike, Axes
from shoal.stdlib.numpy.decompositions import svdvals
from shoal.stdlib.numpy.functions import axes_of, implements, inexact, mapped
from shoal.stdlib.numpy.manipulation import expand_dims, moveaxis
from shoal.stdlib.numpy.ndarray import ndarray

Order: TypeAlias = float | str | None


def _of_vectors(x: ndarray, order: Order, axes: tuple[int, ...], keepdims: bool) -> ndarray:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order {order!r} for vectors")
    if order is None or order == 2:
        return mapped(math.sqrt, mapped(squared_abs, x).sum(axes, keepdims=keepdims))
    sizes = abs(x)
    if order == math.inf:
        return sizes.max(axes, keepdims=keepdims, initial=0)
    if order == -math.inf:
        return sizes.min(axes, keepdims=keepdims)
    if order in (0, 1):
        return (sizes if order else (x != 0).astype(sizes.dtype)).sum(axes, keepdims=keepdims)
    return (sizes ** float(order)).sum(axes, keepdims=keepdims) ** (1 / float(order))


def _of_matrices(x: ndarray, order: Order, axes: tuple[int, ...], keepdims: bool) -> ndarray:
    """Most are a vector norm: of the singular values, or of the sums of the columns or of the rows."""
    if order in (None, "fro", "f"):
        return _of_vectors(x, 2, axes, keepdims)
    matrices = moveaxis(x, axes, (-2, -1))
    if order in ("nuc", 2, -2):
        sizes = svdvals(matrices)
    elif order in (1, -1, math.inf, -math.inf):
        sizes = abs(matrices).sum(-2 if order in (1, -1) else -1)
    else:
        raise ValueError(f"Invalid norm order {order!r} for matrices")
    result = _of_vectors(sizes, 1 if isinstance(order, str) else math.copysign(math.inf, order or 0), (-1,), False)
    return expand_dims(result, axes) if keepdims else result


@implements("linalg.norm")
def norm(x: ArrayLike, ord: Order = None, axis: Axes = None, keepdims: bool = False) -> ndarray:
    a = inexact(x)
    axes = axes_of(a, axis)
    if len(axes) == 1 or (ord is None and axis is None):
        return _of_vectors(a, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(f"Improper number of dimensions to norm: it takes one axis or two, not {len(axes)}")
    return _of_matrices(a, ord, axes, keepdims)


@implements("linalg.vector_norm")
def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: Order = 2) -> ndarray:
    a = inexact(x)
    return _of_vectors(a, ord, axes_of(a, axis), keepdims)


@implements("linalg.matrix_norm")
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Order = "fro") -> ndarray:
    return norm(x, ord, (-2, -1), keepdims)
