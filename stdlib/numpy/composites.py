"""NumPy's functions that are a few calls of the library. Only NumPy's dispatch reaches them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import shoal.stdlib as stdlib
from shoal.dsl.scalars import F32, U64, Scalar
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import broadcast_strides
from shoal.runtime.jit.specializations import common_device, devices_in
from shoal.stdlib.algorithms.elementwise.array_operators import operate
from shoal.stdlib.algorithms.elementwise.creation import asarray
from shoal.stdlib.algorithms.elementwise.python_numbers import bound_for, meeting, together
from shoal.stdlib.algorithms.indexing.axis_views import FromEitherEnd
from shoal.stdlib.algorithms.indexing.where_api import single_type
from shoal.stdlib.algorithms.reduce import variance
from shoal.stdlib.core.element_ops import cast
from shoal.stdlib.core.shapes import require_axis, require_integers
from shoal.stdlib.core.views import Broadcast


def _together(values: Iterable[Any], *others: Any) -> list[Array]:
    """As arrays on the device of those that are on one. Python's data meets the rest, and `others`."""
    values = together([list(value) if isinstance(value, tuple) else value for value in values], *others)
    device = common_device(devices_in(values))
    return [asarray(value, device=device) for value in values]


def _along(a: Array, axis: int, part: slice) -> Array:
    return a[(*[slice(None)] * axis, part)]  # type: ignore[no-any-return]


def _dot(a: Any, b: Any, out: Any = None) -> Any:
    if single_type(a) or single_type(b):
        return operate(operator.mul, a, b, out=out, name="dot")
    a, b = _together((a, b))
    if b.ndim > 2 and a.ndim > 1:
        raise TypeError("on an Array, dot takes a b of at most two axes: for batches, use matmul")
    return stdlib.matmul(a, b, out) if a.ndim and b.ndim else operate(operator.mul, a, b, out=out, name="dot")


def _outer(a: Any, b: Any, out: Any = None) -> Any:
    a, b = _together((a, b))
    return np.multiply(a.reshape(a.size, 1), b.reshape(b.size), out=out)


def _cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    a = asarray(bound_for(a, dtype if out is None else out))
    return np.multiply.accumulate(a.ravel() if axis is None else a, axis or 0, dtype, out)


def _stack(arrays: Any, axis: int = 0, out: Any = None, **conversion: Any) -> Any:
    parts = _together(arrays, out, conversion.get("dtype"))
    if len(shapes := dict.fromkeys(part.shape for part in parts)) > 1:
        raise ValueError(f"arrays must all have one shape, not {' and '.join(map(str, shapes))}")
    return stdlib.concatenate([np.expand_dims(part, axis) for part in parts], axis, out, **conversion)


def _with_rank(rank: int, arrays: Any, dtype: Any) -> list[Array]:
    return [part.reshape((1,) * (rank - part.ndim) + part.shape) for part in _together(arrays, dtype)]


def _vstack(tup: Any, **conversion: Any) -> Any:
    return stdlib.concatenate(_with_rank(2, tup, conversion.get("dtype")), 0, **conversion)


def _hstack(tup: Any, **conversion: Any) -> Any:
    parts = _with_rank(1, tup, conversion.get("dtype"))
    return stdlib.concatenate(parts, int(parts[0].ndim > 1), **conversion)


def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = asarray(a)
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    rolled = a
    for steps, along in np.broadcast(shift, normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)):
        cut = -operator.index(steps) % max(1, a.shape[along])
        parts = _along(rolled, along, slice(cut, None)), _along(rolled, along, slice(cut))
        rolled = stdlib.concatenate(parts, int(along))
    return a.copy() if rolled is a else rolled


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    a, prepend, append = together((a, prepend, append))
    a = asarray(a, device=common_device(devices_in((a, prepend, append))))
    axis = normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        a = stdlib.concatenate([*_end(prepend, a, axis), a, *_end(append, a, axis)], axis)
    difference = operator.ne if a.dtype == np.bool_ else operator.sub
    for _ in range(n):
        a = operate(difference, _along(a, axis, slice(1, None)), _along(a, axis, slice(-1)), name="diff")
    return a


def _end(given: Any, a: Array, axis: int) -> list[Any]:
    """What `diff` puts at one end, if anything. A Python number keeps all the digits that the array has room for."""
    if given is None:
        return []
    stored = asarray(given, a.dtype if type(given) in (int, float) and a.dtype.kind == "f" else None, device=a.device)
    return [stored if stored.ndim else Broadcast(stored, (*a.shape[:axis], 1, *a.shape[axis + 1 :]))]


def _argwhere(a: Any) -> Any:
    return _stack(stdlib.where(a), -1)


def _floats_are_close(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: bool) -> Any:
    is_near = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)
    return is_near | (a == b) | (equal_nan & np.isnan(a) & np.isnan(b))


def _integers_are_close(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: bool) -> Any:
    gap = cast(a, U64) - cast(b, U64) if a > b else cast(b, U64) - cast(a, U64)  # exact, unlike a difference of floats
    return cast(gap, F32) <= atol + rtol * abs(cast(b, F32))


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    stored = _together((a, b))
    if not all(isinstance(x._array_type.element, Scalar) for x in stored):
        raise TypeError(f"a and b must hold numbers, not {stored[0].dtype} and {stored[1].dtype}")
    floats = [x.dtype for x in stored if x.dtype.kind == "f"]
    if not floats:
        return operate(_integers_are_close, *stored, rtol, atol, bool(equal_nan), name="isclose")
    common, device = np.result_type(np.float32, *floats), stored[0].device
    a, b = (asarray(x, common, device=device) for x in stored)
    rtol, atol = (common.type(x) if np.isscalar(x) else x for x in (rtol, atol))
    return operate(_floats_are_close, a, b, rtol, atol, bool(equal_nan), name="isclose")


def _allclose(*args: Any, **named: Any) -> bool:
    return bool(stdlib.all(_isclose(*args, **named)))


def update_at(ufunc: np.ufunc, a: Any, indices: Any, values: Any) -> None:
    """`ufunc.at`, for an operator that commutes."""
    if isinstance(indices, tuple | slice):
        raise TypeError(f"on an Array, {ufunc.__name__}.at takes one array of indices, which select along axis 0")
    device = common_device(devices_in((a, indices, values)))
    require_axis(a, "a")
    positions = FromEitherEnd(require_integers(asarray(indices, device=device), "indices"), len(a))
    if not single_type(values):
        given = asarray(meeting(values, a), device=device)
        shape = positions.shape + a.shape[1:]
        broadcast_strides(given._layout, shape)  # which refuses a shape that doesn't fit
        values = given if given.shape == shape else Broadcast(given, shape)
    stdlib.scatter(values, positions, a, ufunc)


RECIPES: dict[Any, Callable[..., Any]] = {
    np.dot: _dot,
    np.outer: _outer,
    np.cumprod: _cumprod,
    np.stack: _stack,
    np.vstack: _vstack,
    np.hstack: _hstack,
    np.roll: _roll,
    np.diff: _diff,
    np.nonzero: lambda a: stdlib.where(a),
    np.argwhere: _argwhere,
    np.isclose: _isclose,
    np.allclose: _allclose,
    np.var: variance.var,
    np.std: variance.std,
}
