"""NumPy's functions that an `Array` answers without the library."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from shoal.runtime import creation
from shoal.runtime.arrays import Array
from shoal.runtime.layout import overlaps
from shoal.runtime.operators import operate


def _flip(m: Array, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[(*(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim)), ...)]


def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[first], order[second] = second, first
    return a.transpose(order)


def _hollow(a: Array) -> Any:
    """A NumPy array of the same shape that takes no memory."""
    return np.broadcast_to(False, a.shape)


def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    numbered = np.broadcast_to(False, tuple(range(a.ndim)))  # each axis is as long as its number
    return a.transpose(np.moveaxis(numbered, source, destination).shape)


def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Array | None = None, *, min: Any = None, max: Any = None
) -> Any:
    a_min, a_max = min if a_min is None else a_min, max if a_max is None else a_max
    if a_min is None and a_max is None:
        return operate(operator.pos, a, out=out)
    if a_min is None or a_max is None:
        function, bound = (np.minimum, a_max) if a_min is None else (np.maximum, a_min)
        return operate(function, a, bound, out=out)
    return operate(_clipped, a, a_min, a_max, out=out)


def _clipped(value: Any, low: Any, high: Any) -> Any:
    return min(max(value, low), high)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: np.size(_hollow(a), axis),
    np.reshape: lambda a, shape: a.reshape(shape),
    np.ravel: lambda a: a.ravel(),
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.swapaxes: _swapaxes,
    np.moveaxis: _moveaxis,
    np.squeeze: lambda a, axis=None: a.reshape(np.squeeze(_hollow(a), axis).shape),
    np.expand_dims: lambda a, axis: a.reshape(np.expand_dims(_hollow(a), axis).shape),
    np.flip: _flip,
    np.copy: lambda a: a.copy(),
    np.astype: Array.astype,
    np.clip: _clip,
    np.may_share_memory: lambda a, b: isinstance(a, Array) and isinstance(b, Array) and overlaps(a, b),
    np.result_type: lambda *given: np.result_type(*(x.dtype if isinstance(x, Array) else x for x in given)),
    np.empty_like: creation.empty_like,
    np.zeros_like: creation.zeros_like,
    np.ones_like: creation.ones_like,
    np.full_like: creation.full_like,
}
