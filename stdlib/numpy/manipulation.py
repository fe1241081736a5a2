"""Array manipulation: changing shapes, moving axes, and rearranging elements. Most results are views."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from shoal.dsl.arguments import LazyArray
from shoal.runtime.array.arrays import Array, overlaps
from shoal.runtime.array.layout import as_shape, strided
from shoal.runtime.array.output_overlap import share_bytes
from shoal.stdlib.algorithms.indexing.axis_views import Rolled
from shoal.stdlib.algorithms.indexing.repeat_api import repeat as library_repeat
from shoal.stdlib.core.broadcast_map import materialised
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.hints import ArrayLike, Axes, NumPyArray, Shape, ShapeLike
from shoal.stdlib.core.integers import ceil_div
from shoal.stdlib.numpy.creation import zeros
from shoal.stdlib.numpy.functions import asarray, axes_of, implements, plain, slice_along
from shoal.stdlib.numpy.ndarray import ndarray, wrap


@implements("shape")
def shape(a: Any) -> Shape:
    if isinstance(a, list | tuple) and len(a) and hasattr(a[0], "shape"):
        return (len(a), *a[0].shape)
    return tuple(a.shape) if isinstance(a, Array | LazyArray) else np.shape(a)


@implements("ndim")
def ndim(a: ArrayLike) -> int:
    return len(shape(a))


@implements("size")
def size(a: ArrayLike, axis: int | None = None) -> int:
    return int(np.size(_shape_only(shape(a)), axis))


def _shape_only(sizes: Shape) -> NumPyArray:
    """A NumPy array of this shape that takes no memory, for NumPy to check axes against."""
    return np.broadcast_to(False, sizes)


@implements("reshape")
def reshape(a: ArrayLike, /, shape: ShapeLike, order: str = "C", *, copy: bool | None = None) -> ndarray:
    return asarray(a).reshape(shape, order=order, copy=copy)


@implements("ravel")
def ravel(a: ArrayLike, order: str = "C") -> ndarray:
    x = asarray(a)
    if order == "K":
        x = x.transpose(sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])))
    elif order == "F" or (order == "A" and x.flags.f_contiguous and not x.flags.c_contiguous):
        x = x.T
    elif order not in ("C", "A"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return wrap(x._viewable.ravel())


@implements("transpose", "permute_dims")
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> ndarray:
    return asarray(a).transpose(axes)


@implements("matrix_transpose")
def matrix_transpose(x: ArrayLike, /) -> ndarray:
    return asarray(x).mT


@implements("swapaxes")
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> ndarray:
    x = asarray(a)
    order = list(range(x.ndim))
    first, second = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    order[first], order[second] = second, first
    return x.transpose(order)


@implements("moveaxis")
def moveaxis(a: ArrayLike, source: ShapeLike, destination: ShapeLike) -> ndarray:
    x = asarray(a)
    numbered = _shape_only(tuple(range(x.ndim)))  # each axis is as long as its number
    return x.transpose(np.moveaxis(numbered, source, destination).shape)


@implements("rollaxis")
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> ndarray:
    x = asarray(a)
    return x.transpose(np.rollaxis(_shape_only(tuple(range(x.ndim))), axis, start).shape)


@implements("squeeze")
def squeeze(a: ArrayLike, axis: Any = None) -> ndarray:
    x = asarray(a)
    return x.reshape(np.squeeze(_shape_only(x.shape), axis).shape)


@implements("expand_dims")
def expand_dims(a: ArrayLike, axis: ShapeLike = 0) -> ndarray:
    x = asarray(a)
    return x.reshape(np.expand_dims(_shape_only(x.shape), axis).shape)


def with_rank(a: ArrayLike, rank: int) -> ndarray:
    """With new axes where `atleast_1d`, `atleast_2d` or `atleast_3d` puts them."""
    x = asarray(a)
    if x.ndim >= rank:
        return x
    return with_rank(x, 2)[..., None] if rank == 3 else x.reshape((1,) * (rank - x.ndim) + x.shape)


def _each_with_rank(arrays: Sequence[ArrayLike], rank: int) -> Any:
    results = tuple(with_rank(a, rank) for a in arrays)
    return results[0] if len(results) == 1 else results


@implements("atleast_1d")
def atleast_1d(*arys: ArrayLike) -> Any:
    return _each_with_rank(arys, 1)


@implements("atleast_2d")
def atleast_2d(*arys: ArrayLike) -> Any:
    return _each_with_rank(arys, 2)


@implements("atleast_3d")
def atleast_3d(*arys: ArrayLike) -> Any:
    return _each_with_rank(arys, 3)


@implements("broadcast_to")
def broadcast_to(array: ArrayLike, shape: ShapeLike, subok: bool = False) -> ndarray:
    return asarray(array)._broadcast(as_shape(shape))


@implements("broadcast_arrays")
def broadcast_arrays(*args: ArrayLike, subok: bool = False) -> tuple[ndarray, ...]:
    arrays = [asarray(arg) for arg in args]
    common = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x._broadcast(common) for x in arrays)


class broadcast:
    """As `numpy.broadcast`: the common shape of some arrays, and their elements together."""

    def __init__(self, *arrays: ArrayLike) -> None:
        self._arrays = broadcast_arrays(*arrays)
        self.shape = self._arrays[0].shape if arrays else ()
        self.ndim, self.size, self.numiter = len(self.shape), math.prod(self.shape), len(arrays)

    def __iter__(self) -> Iterator[tuple[ndarray, ...]]:
        return zip(*(x.flat for x in self._arrays), strict=True)


@implements("isfortran")
def isfortran(a: ArrayLike) -> bool:
    flags = asarray(a).flags
    return flags.f_contiguous and not flags.c_contiguous


@implements("lib.stride_tricks.as_strided")
def as_strided(
    x: ArrayLike,
    shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    subok: bool = False,
    writeable: bool = True,
) -> ndarray:
    """As NumPy's, except that a view beyond the array's buffer is an error."""
    array = plain(x)
    sizes = array.shape if shape is None else as_shape(shape)
    steps = array.strides if strides is None else tuple(map(operator.index, strides))
    if len(sizes) != len(steps) or any(step % array.dtype.alignment for step in steps):
        raise ValueError(f"strides must be one for each axis of {sizes}, and aligned for {array.dtype}, not {steps}")
    layout = strided(array._layout.element, sizes, steps, array._layout.offset)
    if layout.extent()[0] < 0 or layout.extent()[1] > array._storage.size:
        raise ValueError(f"shape {sizes} with strides {steps} reaches outside the array's memory")
    return wrap(array._with(layout))


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(
    x: ArrayLike, window_shape: ShapeLike, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> ndarray:
    array = asarray(x)
    sizes = np.lib.stride_tricks.sliding_window_view(_shape_only(array.shape), window_shape, axis).shape
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim, allow_duplicate=True)
    return as_strided(array, sizes, (*array.strides, *(array.strides[k] for k in axes)))


@implements("may_share_memory")
def may_share_memory(a: object, b: object, /, max_work: object = None) -> bool:
    if isinstance(a, Array) and isinstance(b, Array):
        return overlaps(a, b)
    return all(isinstance(x, Array | LazyArray) for x in (a, b))  # a lazy view's function may read any array


@implements("shares_memory")
def shares_memory(a: object, b: object, /, max_work: object = None) -> bool:
    return share_bytes(a, b) if isinstance(a, Array) and isinstance(b, Array) else may_share_memory(a, b)


@implements("flip")
def flip(m: ArrayLike, axis: Axes = None) -> ndarray:
    x = asarray(m)
    axes = axes_of(x, axis)
    return x[(*(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim)), ...)]


@implements("fliplr")
def fliplr(m: ArrayLike) -> ndarray:
    return flip(m, 1)


@implements("flipud")
def flipud(m: ArrayLike) -> ndarray:
    return flip(m, 0)


@implements("rot90")
def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> ndarray:
    x = asarray(m)
    first, second = normalize_axis_tuple(axes, x.ndim)
    for _ in range(k % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


@implements("roll")
def roll(a: ArrayLike, shift: Any, axis: Axes = None) -> ndarray:
    x = asarray(a)
    if axis is None and x.ndim != 1:
        return roll(x.reshape(-1), shift, 0).reshape(x.shape)
    shifts = dict.fromkeys(range(x.ndim), 0)
    axes = (0,) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for steps, along in np.broadcast(shift, axes):
        shifts[int(along)] += int(steps)
    if not x.size:
        return x.copy()
    return wrap(_rolled(x._array, tuple(steps % x.shape[k] for k, steps in shifts.items())))


@cached_call
def _rolled(x: Array, shifts: tuple[int, ...]) -> Array:
    return materialised(Rolled(x, shifts), x.device)


@implements("repeat")
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> ndarray:
    counts = repeats if isinstance(repeats, int | np.integer) else plain(repeats)
    return wrap(library_repeat(plain(a), int(counts) if np.size(counts) == 1 and not np.ndim(counts) else counts, axis))


@implements("tile")
def tile(A: ArrayLike, reps: ShapeLike) -> ndarray:
    x, counts = asarray(A), as_shape(reps)
    rank = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - x.ndim) + x.shape, strict=True))
    spread = x.reshape([n for _, length in pairs for n in (1, length)])._broadcast(sum(pairs, ()))
    return spread.copy().reshape([count * length for count, length in pairs])


@implements("resize")
def resize(a: ArrayLike, new_shape: ShapeLike) -> ndarray:
    x, count = asarray(a), math.prod(as_shape(new_shape))
    if not x.size:
        return zeros(new_shape, x.dtype)
    return tile(x.reshape(-1), ceil_div(count, x.size))[:count].reshape(new_shape)


@implements("trim_zeros")
def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes = None) -> ndarray:
    x, sides = asarray(filt), trim.lower()
    for along, found in enumerate(np.nonzero(x)):
        if along in axes_of(x, axis):
            start, stop = (int(found.min()), int(found.max()) + 1) if found.size else (0, 0)
            part = slice(start if "f" in sides else 0, stop if "b" in sides or not found.size else None)
            x = slice_along(x, along, part)
    return x
