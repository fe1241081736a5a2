"""The methods of NumPy's binary ufuncs, as the library's reduce, scan and scatter."""

from __future__ import annotations

import numpy as np

from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import broadcast_strides
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.specializations import common_device, devices_in
from shoal.stdlib.algorithms.indexing.axis_views import FromEitherEnd
from shoal.stdlib.algorithms.indexing.scatter_api import scatter
from shoal.stdlib.algorithms.indexing.where_api import single_type
from shoal.stdlib.algorithms.reduce.dispatch import Rows, reduce_rows
from shoal.stdlib.algorithms.reduce.numpy_api import widened
from shoal.stdlib.algorithms.scan.api import inclusive_scan
from shoal.stdlib.core.arguments import reduction_arguments
from shoal.stdlib.core.creation import asarray
from shoal.stdlib.core.hints import ArrayLike, Axes, DTypeLike, NumPyArray, OutLike
from shoal.stdlib.core.operands import LibraryCall
from shoal.stdlib.core.python_numbers import meeting
from shoal.stdlib.core.shapes import require_axis, require_integers
from shoal.stdlib.core.views import Broadcast, Input, element_of


@library_call
def reduce(
    ufunc: np.ufunc,
    x: ArrayLike,
    axis: Axes,
    dtype: DTypeLike | None = None,
    out: OutLike | None = None,
    keepdims: bool = False,
    initial: object = None,
) -> object:
    """`ufunc.reduce`, for one whose reduction has no NumPy function of its own."""
    call = LibraryCall({"array": x}, out)
    source, op, init = reduction_arguments(call.inputs[0], ufunc, initial, dtype, call.device)
    return reduce_rows(call, Rows(source, axis, keepdims), op, out, init)


def accumulate(
    ufunc: np.ufunc, x: Input, axis: int, dtype: DTypeLike | None = None, out: Array | NumPyArray | None = None
) -> object:
    """`ufunc.accumulate`. As in NumPy, sums and products of integers have 64 bits."""
    if ufunc in (np.logical_or, np.logical_and):
        ufunc, dtype = np.bitwise_or if ufunc is np.logical_or else np.bitwise_and, np.bool_
    elif dtype is None and ufunc in (np.add, np.multiply):
        dtype = widened(element_of(x)) if out is None else out.dtype
    return inclusive_scan(x, ufunc, axis=axis, dtype=dtype, out=out)


@library_call
def at(ufunc: np.ufunc, a: Array, indices: ArrayLike, values: ArrayLike) -> None:
    """`ufunc.at`, for one that commutes, so that the updates of one element may land in any order."""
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
    scatter(values, positions, a, ufunc)
