"""`repr` and `str` of an `Array`, in NumPy's format."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from shoal.runtime.array.dtypes import HostArray
from shoal.runtime.device.hooks import hidden_from_tapes, is_recording

if TYPE_CHECKING:
    from shoal.runtime.array.arrays import Array

_MAX_BYTES = 1 << 20  # of a larger array, only the edges that will be shown are read back


def array_repr(array: Array) -> str:
    details = f"dtype={array._layout.element}, device='{array.device}'"
    if is_recording() or array.device._context.is_inherited:
        return f"Array(shape={array.shape}, {details})"
    if array.size > np.get_printoptions()["threshold"] or (not array.size and array.shape != (0,)):
        details = f"shape={array.shape}, {details}"
    return f"Array({_text(array, ', ', 'Array(')}, {details})"


@hidden_from_tapes()
def numpy_repr(array: Array) -> str:
    """The `repr` that a NumPy array of the same data has."""
    if array.size <= np.get_printoptions()["threshold"]:
        return repr(array.numpy())
    dtype = "" if array.dtype in (np.float64, np.int64, np.complex128, np.bool_) else f", dtype={array.dtype}"
    return f"array({_text(array, ', ', 'array(')}, shape={array.shape}{dtype})"


def array_str(array: Array) -> str:
    return _text(array, " ", "") if array.shape else str(array[()])


@hidden_from_tapes()
def _text(array: Array, separator: str, prefix: str) -> str:
    options = np.get_printoptions()
    if array.nbytes <= _MAX_BYTES or array.size <= options["threshold"]:
        return np.array2string(array.numpy(), separator=separator, prefix=prefix)
    return np.array2string(_edges(array, options["edgeitems"]), separator=separator, prefix=prefix, threshold=0)


def _edges(array: Array, count: int) -> HostArray:
    """Along each axis, the first and last `count` elements, and one between that stands for the rest."""

    def kept(size: int) -> list[int]:
        return list(range(size)) if size <= 2 * count + 1 else [*range(count + 1), *range(size - count, size)]

    low, high = array._layout.extent()
    if high - low <= _MAX_BYTES // 4 or not array.shape:
        return array.numpy()[np.ix_(*map(kept, array.shape)) or ...]
    return np.stack([_edges(array[k, ...], count) for k in kept(len(array))])
