"""Array creation: from a shape, from other data, and numerical ranges."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from shoal.dsl.arguments import LazyArray
from shoal.dsl.language import opaque
from shoal.dsl.scalars import float_info, kind_of
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import as_shape
from shoal.runtime.device.api import DeviceLike
from shoal.runtime.device.api import device as find_device
from shoal.stdlib.core import creation as library
from shoal.stdlib.core.hints import ArrayLike, DTypeLike, NumPyArray, ShapeLike
from shoal.stdlib.numpy.functions import asarray, host_number, implements, mapped, promoted
from shoal.stdlib.numpy.ndarray import ndarray, wrap
from shoal.stdlib.numpy.promotion import PYTHON_NUMBERS, as_dtype, device_of, inexact_type, result_type
from shoal.stdlib.numpy.ufunc_loops import typed_scalar


def _made(
    make: Callable[..., Array], shape: ShapeLike, dtype: DTypeLike | None, order: str | None, device: DeviceLike
) -> ndarray:
    if order not in ("C", "F", "A", "K", None):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    if order == "F":
        return wrap(make(as_shape(shape)[::-1], as_dtype(dtype, device), device=device).T)
    return wrap(make(shape, as_dtype(dtype, device), device=device))


@implements("empty")
def empty(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: DeviceLike = None,
    like: object = None,
) -> ndarray:
    return _made(library.empty, shape, dtype, order, device)


@implements("zeros")
def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: DeviceLike = None,
    like: object = None,
) -> ndarray:
    return _made(library.zeros, shape, dtype, order, device)


@implements("ones")
def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: DeviceLike = None,
    like: object = None,
) -> ndarray:
    return full(shape, 1, as_dtype(dtype, device), order, device=device)


@implements("full")
def full(
    shape: ShapeLike,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: DeviceLike = None,
    like: object = None,
) -> ndarray:
    if type(fill_value) not in PYTHON_NUMBERS and not isinstance(fill_value, np.generic):
        fill_value = asarray(fill_value, dtype, device=device)
    if dtype is None:
        is_huge = type(fill_value) is int and fill_value >= 2**63
        dtype = np.uint64 if is_huge else getattr(fill_value, "dtype", type(fill_value))
        dtype = float if isinstance(fill_value, float) else dtype
    result = empty(shape, dtype, order, device=device)
    result[...] = fill_value
    return result


def _like(a: Any, dtype: DTypeLike | None, order: str | None, shape: ShapeLike | None) -> dict[str, Any]:
    model = a if isinstance(a, Array | LazyArray) else asarray(a)
    return {
        "shape": model.shape if shape is None else shape,
        "dtype": model.dtype if dtype is None else dtype,  # type: ignore[union-attr]
        "order": order,
    }


def _like_function(name: str, make: Callable[..., ndarray]) -> Callable[..., ndarray]:
    @implements(name)
    def make_like(
        a: ArrayLike,
        dtype: DTypeLike | None = None,
        order: str | None = "K",
        subok: bool = True,
        shape: ShapeLike | None = None,
        *,
        device: DeviceLike = None,
    ) -> ndarray:
        return make(**_like(a, dtype, order, shape), device=device)

    return make_like


empty_like = _like_function("empty_like", empty)
zeros_like = _like_function("zeros_like", zeros)
ones_like = _like_function("ones_like", ones)


@implements("full_like")
def full_like(
    a: ArrayLike,
    fill_value: object,
    dtype: DTypeLike | None = None,
    order: str | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: DeviceLike = None,
) -> ndarray:
    return full(fill_value=fill_value, **_like(a, dtype, order, shape), device=device)


def _kept_on_host(data: object, dtype: DTypeLike | None) -> bool:
    """Whether the array would hold text or dates, which no device can."""
    if dtype is not None:
        return isinstance(dtype, str | np.dtype | type) and np.dtype(dtype).kind in "SUTMm"
    while isinstance(data, list | tuple) and len(data):
        data = data[0]
    if isinstance(data, np.ndarray | np.generic):
        return data.dtype.kind in "SUTMm"
    return isinstance(data, str | bytes)


@implements("asarray", "asanyarray")
def _asarray(
    a: object,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
    like: object = None,
) -> Any:
    """The data on a device, with NumPy's types. An array of either kind is not copied unless it has to be."""
    return array(a, dtype, copy=copy, order=order, device=device or device_of([like]))


@implements("array")
def array(
    object: object,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: DeviceLike = None,
    like: object = None,
) -> Any:
    """As `numpy.array`, on the device. Text and dates give NumPy's own array, which those on a device can index."""
    if _kept_on_host(object, dtype):
        host_dtype: Any = dtype
        return np.array(object, host_dtype, copy=copy, ndmin=ndmin)
    is_scalar = isinstance(object, ndarray) and object._is_scalar  # which must not change with the new array
    result = asarray(object, dtype, order, device=device, copy=True if is_scalar and copy is None else copy)
    return result.reshape((1,) * (ndmin - result.ndim) + result.shape) if result.ndim < ndmin else result


@implements("copy")
def copy(a: ArrayLike, order: str = "K", subok: bool = False) -> ndarray:
    return asarray(a, order=order, copy=True)


@implements("ascontiguousarray")
def ascontiguousarray(a: ArrayLike, dtype: DTypeLike | None = None, *, like: object = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements("asfortranarray")
def asfortranarray(a: ArrayLike, dtype: DTypeLike | None = None, *, like: object = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements("require")
def require(
    a: ArrayLike, dtype: DTypeLike | None = None, requirements: Iterable[str] | None = None, *, like: object = None
) -> ndarray:
    """As `numpy.require`. An array that must own its data is always copied."""
    wanted = {requirement[0].upper() for requirement in requirements or ()}
    if not wanted <= set("CFAWOE") or {"C", "F"} <= wanted:
        raise ValueError(f"requirements must be among C or F, A, W, O and E, not {requirements!r}")
    result = asarray(a, dtype)
    must_copy = "O" in wanted or ("W" in wanted and not result.flags.writeable)
    return asarray(result, order=next(iter(wanted & {"C", "F"}), None), copy=must_copy or None)


@implements("asarray_chkfinite")
def asarray_chkfinite(a: ArrayLike, dtype: DTypeLike | None = None, order: str | None = None) -> ndarray:
    result = asarray(a, dtype, order)
    if not asarray(np.isfinite(result)).all():
        raise ValueError("the array must not hold infinities or NaN")
    return result


@implements("asnumpy")
def asnumpy(a: ArrayLike) -> NumPyArray:
    """The data as a NumPy array on the host. The name is CuPy's."""
    return np.asarray(a)


@implements("from_dlpack")
def from_dlpack(x: object, /, *, device: DeviceLike = None, copy: bool | None = None) -> ndarray:
    return wrap(library.from_dlpack(x._plain if isinstance(x, Array) else x, device=device, copy=copy))


@implements("fromiter")
def fromiter(iter: Iterable[object], dtype: DTypeLike, count: int = -1, *, like: object = None) -> ndarray:
    wanted = as_dtype(dtype)
    return asarray(np.fromiter(iter, wanted, count), wanted)


@implements("fromfunction")
def fromfunction(
    function: Callable[..., Any],
    shape: Sequence[int],
    *,
    dtype: DTypeLike = float,
    like: object = None,
    **named: object,
) -> Any:
    return function(*indices(shape, dtype), **named)


@implements("arange")
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
    like: object = None,
) -> ndarray:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    bounds = [host_number(bound) for bound in (start, stop, 1 if step is None else step)]
    if dtype is None:
        dtype = int if all(isinstance(bound, int) for bound in bounds) else float
    if bounds[2] == 0:
        raise ZeroDivisionError("arange can't count in steps of 0")
    wanted = as_dtype(dtype, device)
    if wanted.kind == "c":
        return arange(bounds[0], bounds[1], bounds[2], float_info(wanted).dtype, device=device).astype(wanted)
    # Where NumPy would have used f64, the library's own rule for `float` drifts less than NumPy's for f32.
    element = float if dtype is float and wanted == np.float32 else wanted
    return wrap(library.arange(bounds[0], bounds[1], bounds[2], element, device=device))


def _evenly_spaced(k: float, last: float, start: float, stop: float, step: float) -> object:
    return stop if k == last else opaque(k * step) + start  # never fused, so that it has NumPy's bits


def _first_axis_moved(x: ndarray, destination: int) -> ndarray:
    order = list(range(1, x.ndim))
    order.insert(normalize_axis_index(destination, x.ndim), 0)
    return x.transpose(order)


@implements("linspace")
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: DeviceLike = None,
) -> Any:
    if (num := operator.index(num)) < 0:
        raise ValueError(f"num must not be negative, but is {num}")
    ends = [x if type(x) in PYTHON_NUMBERS else asarray(x, device=device) for x in (start, stop)]
    is_typed = (
        dtype is not None and kind_of(as_dtype(dtype, device)) in "fc" and all(type(x) in (int, float) for x in ends)
    )
    steps = num - 1 if endpoint else num
    # Without f64, a float type that the user names is not narrowed, and needs no warning.
    lacks_double = "f64" not in find_device(device).features
    working = result_type(dtype, np.float32) if is_typed and lacks_double else inexact_type(*ends)
    first, last = (asarray(x, working) if isinstance(x, ndarray) else x for x in ends)
    step = (last - first) / steps if steps > 0 else (last - first) * np.nan
    real = float_info(working).dtype
    rank = max(np.ndim(first), np.ndim(last))
    counts = arange(num, dtype=real, device=device).reshape(num, *[1] * rank)
    numbers = [
        x if isinstance(x, ndarray) else typed_scalar(x, working) for x in (first, last, step if steps > 0 else 0)
    ]
    result = mapped(_evenly_spaced, counts, typed_scalar(num - 1 if endpoint and num > 1 else -1, real), *numbers)
    result = _first_axis_moved(result, axis)
    if dtype is not None:
        result = asarray(np.floor(result) if as_dtype(dtype, device).kind in "iu" else result, dtype)
    return (result, asarray(step, working, device=device)) if retstep else result


@implements("logspace")
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> ndarray:
    return asarray(_first_axis_moved(base ** linspace(start, stop, num, endpoint), axis), dtype)


@implements("geomspace")
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> ndarray:
    first, last = (asarray(x, result_type(x, as_dtype(float))) for x in promoted(start, stop))
    if ((first == 0) | (last == 0)).any():
        raise ValueError("a geometric sequence can't include zero")
    sign = first / abs(first)
    result = logspace(np.log10(first / sign), np.log10(last / sign), num, endpoint) * sign
    result[:1] = first
    if endpoint and num > 1:
        result[-1] = last
    return asarray(_first_axis_moved(result, axis), dtype)


@implements("meshgrid")
def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[ndarray, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [along_axis(asarray(x), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    if not sparse:
        shape = np.broadcast_shapes(*(grid.shape for grid in grids))
        grids = [grid._broadcast(shape) for grid in grids]
    return tuple(grid.copy() if copy else grid for grid in grids)


def along_axis(values: ndarray, axis: int, rank: int) -> ndarray:
    """The values on one axis of an array whose other axes have length 1."""
    return values.reshape([values.size if k == axis else 1 for k in range(rank)])


@implements("indices")
def indices(dimensions: Sequence[int], dtype: DTypeLike = int, sparse: bool = False) -> Any:
    grids = meshgrid(*(arange(size, dtype=dtype) for size in dimensions), copy=False, sparse=sparse, indexing="ij")
    return grids if sparse else asarray(grids, dtype)


class _Grid:
    """`mgrid` and `ogrid`. A slice's step is a number of points if it is imaginary."""

    def __init__(self, is_sparse: bool) -> None:
        self._is_sparse = is_sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return range_of(key)
        grids = meshgrid(*promoted(*map(range_of, key)), copy=False, sparse=self._is_sparse, indexing="ij")
        return grids if self._is_sparse else asarray(grids)


def range_of(bounds: slice) -> ndarray:
    if isinstance(bounds.step, complex):
        return asarray(linspace(bounds.start or 0, bounds.stop, int(abs(bounds.step))))
    return arange(bounds.start, bounds.stop, bounds.step)


mgrid, ogrid = _Grid(False), _Grid(True)
