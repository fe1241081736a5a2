"""NumPy's functions that an `Array` answers without the library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from shoal.dsl.scalars import Scalar
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import scalars_in
from shoal.runtime.array.layout import overlaps
from shoal.stdlib.algorithms.elementwise import creation
from shoal.stdlib.algorithms.elementwise.array_operators import operate, require_fit
from shoal.stdlib.algorithms.elementwise.broadcast_map import is_weak
from shoal.stdlib.algorithms.elementwise.mask_arithmetic import unchanged
from shoal.stdlib.algorithms.elementwise.python_numbers import meeting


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
    if isinstance(a, Array) and isinstance(element := a._layout.element, Scalar) and element.is_int:
        # A bound beyond the type's range limits nothing, so it needn't fit.
        a_min = None if type(a_min) is int and a_min <= element.lowest else a_min
        a_max = None if type(a_max) is int and a_max >= element.highest else a_max
    if a_min is None and a_max is None:
        return operate(unchanged, a, out=out, name="clip")
    if a_min is None or a_max is None:
        function, bound = (np.minimum, a_max) if a_min is None else (np.maximum, a_min)
        return operate(function, a, bound, out=out, name="clip")
    # Each number meets all the types at once, and not only that of its own step.
    a, a_min, a_max = (meeting(x, a, a_min, a_max) if is_weak(x) else x for x in (a, a_min, a_max))
    if scalars_in((a_min, a_max)) <= scalars_in([a]) and float not in (type(a_min), type(a_max)):
        require_fit(a_min, a)
        require_fit(a_max, a)
    return operate(_clipped, a, a_min, a_max, out=out, name="clip")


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
