"""NumPy's routines that create, reshape, join and rearrange arrays.

Those that give a view of an `Array` first store a lazy view, which has no strides to change.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from shoal.dsl.arguments import LazyArray
from shoal.runtime.array.arrays import Array, overlaps
from shoal.runtime.jit.specializations import common_device, devices_in
from shoal.stdlib.algorithms.indexing.gather_api import concatenate, take
from shoal.stdlib.algorithms.indexing.repeat_api import repeat
from shoal.stdlib.core.creation import asarray, empty_like, full_like, ones_like, zeros_like
from shoal.stdlib.core.hints import ArrayLike, DTypeLike, NumPyArray, OutLike, ShapeLike
from shoal.stdlib.core.operations import OPERATIONS, Operation, implements
from shoal.stdlib.core.python_numbers import together
from shoal.stdlib.core.views import Input, element_of

OPERATIONS |= {
    np.empty_like: Operation(empty_like),
    np.zeros_like: Operation(zeros_like),
    np.ones_like: Operation(ones_like),
    np.full_like: Operation(full_like),
    np.concatenate: Operation(concatenate),
    np.repeat: Operation(repeat),
    np.take: Operation(take),
    np.shape: Operation(lambda a: a.shape),
    np.ndim: Operation(lambda a: a.ndim),
    np.size: Operation(lambda a, axis=None: np.size(_shape_only(a), axis)),
    np.reshape: Operation(lambda a, shape: asarray(a).reshape(shape)),
    np.ravel: Operation(lambda a: asarray(a).ravel()),
    np.transpose: Operation(lambda a, axes=None: asarray(a).transpose(axes)),
    np.squeeze: Operation(lambda a, axis=None: asarray(a).reshape(np.squeeze(_shape_only(a), axis).shape)),
    np.expand_dims: Operation(lambda a, axis: asarray(a).reshape(np.expand_dims(_shape_only(a), axis).shape)),
    np.copy: Operation(lambda a: a.copy() if isinstance(a, Array) else asarray(a)),
    np.astype: Operation(lambda a, dtype, *, copy=True: asarray(a).astype(dtype, copy=copy)),
}


def on_one_device(values: Iterable[object], *others: object) -> list[Array]:
    """The values as arrays, on the device of any that has one. Python's numbers widen to suit the rest and `others`."""
    widened = together([list(value) if isinstance(value, tuple) else value for value in values], *others)
    device = common_device(devices_in(widened))
    return [asarray(value, device=device) for value in widened]


def slice_along(a: Array, axis: int, part: slice) -> Array:
    view: Array = a[(*[slice(None)] * axis, part)]
    return view


def _shape_only(a: Input) -> NumPyArray:
    """A NumPy array of the same shape that takes no memory, for NumPy to check axes against."""
    return np.broadcast_to(False, a.shape)


@implements(np.result_type)
def _result_type(*given: Any) -> object:
    return np.result_type(*(element_of(x).dtype if isinstance(x, Input) else x for x in given))


@implements(np.may_share_memory)
def _may_share_memory(a: object, b: object) -> bool:
    if isinstance(a, Array) and isinstance(b, Array):
        return overlaps(a, b)
    return all(isinstance(x, Array | LazyArray) for x in (a, b))  # a lazy view's function may read any array


@implements(np.flip)
def _flip(m: Input, axis: int | tuple[int, ...] | None = None) -> object:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return asarray(m)[(*(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim)), ...)]


@implements(np.swapaxes)
def _swapaxes(a: Input, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[first], order[second] = second, first
    return asarray(a).transpose(order)


@implements(np.moveaxis)
def _moveaxis(a: Input, source: ShapeLike, destination: ShapeLike) -> Array:
    numbered = np.broadcast_to(False, tuple(range(a.ndim)))  # each axis is as long as its number
    return asarray(a).transpose(np.moveaxis(numbered, source, destination).shape)


@implements(np.stack)
def stack(arrays: Iterable[ArrayLike], axis: int = 0, out: OutLike | None = None, **conversion: Any) -> object:
    parts = on_one_device(arrays, out, conversion.get("dtype"))
    if len(shapes := dict.fromkeys(part.shape for part in parts)) > 1:
        raise ValueError(f"arrays must all have one shape, not {' and '.join(map(str, shapes))}")
    return concatenate([np.expand_dims(part, axis) for part in parts], axis, out, **conversion)


@implements(np.vstack)
def _vstack(tup: Sequence[ArrayLike], **conversion: Any) -> object:
    return concatenate(_with_rank(2, tup, conversion.get("dtype")), 0, **conversion)


@implements(np.hstack)
def _hstack(tup: Sequence[ArrayLike], **conversion: Any) -> object:
    parts = _with_rank(1, tup, conversion.get("dtype"))
    return concatenate(parts, int(parts[0].ndim > 1), **conversion)


def _with_rank(rank: int, arrays: Sequence[ArrayLike], dtype: DTypeLike | None) -> list[Array]:
    return [part.reshape((1,) * (rank - part.ndim) + part.shape) for part in on_one_device(arrays, dtype)]


@implements(np.roll)
def _roll(a: ArrayLike, shift: ShapeLike, axis: int | tuple[int, ...] | None = None) -> Array:
    rolled = stored = asarray(a)
    if axis is None:
        return _roll(stored.ravel(), shift, 0).reshape(stored.shape)
    for steps, along in np.broadcast(shift, normalize_axis_tuple(axis, stored.ndim, allow_duplicate=True)):
        cut = -operator.index(steps) % max(1, stored.shape[along])
        parts = slice_along(rolled, along, slice(cut, None)), slice_along(rolled, along, slice(cut))
        rolled = asarray(concatenate(parts, int(along)))
    return stored.copy() if rolled is stored else rolled
