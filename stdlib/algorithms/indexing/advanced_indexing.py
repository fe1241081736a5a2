"""NumPy's advanced indexing, of an array's first axes by an array of indices or by a mask."""

from __future__ import annotations

from typing import Any

from shoal.dsl.types import i32
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.specializations import common_device, devices_in
from shoal.stdlib.algorithms.elementwise.ufuncs import apply
from shoal.stdlib.algorithms.indexing.gather_api import take
from shoal.stdlib.algorithms.indexing.scatter_api import scatter
from shoal.stdlib.algorithms.scan.select import copy_where, flatnonzero
from shoal.stdlib.core.assignment import assign
from shoal.stdlib.core.broadcast_map import map_into
from shoal.stdlib.core.creation import asarray, empty
from shoal.stdlib.core.hints import ArrayLike, T


def picked(array: Array, key: Any) -> Any:
    """`array[key]`, which is a copy."""
    key = _checked(array, key)
    if key.dtype.kind == "b":
        return copy_where(array.reshape(key.size, *array.shape[key.ndim :]), key.reshape(-1))
    return take(array, key, 0)


def put(array: Array, key: Any, value: object) -> None:
    """`array[key] = value`. Where a position repeats, any one of its values wins."""
    key = _checked(array, key)
    is_mask = key.dtype.kind == "b"
    row = array.shape[key.ndim if is_mask else 1 :]
    if is_mask and isinstance(value, int | float | complex):  # needs no count of the mask, and so no wait
        single = empty((), array._layout.element, device=array.device)
        assign(single, value, owns_storage=True)
        map_into(_select, [key.reshape(*key.shape, *[1] * len(row)), single, array], array)
        return
    rows = array.reshape(key.size if is_mask else len(array), *row)
    if is_mask:
        key = flatnonzero(key)
    elif key.dtype.kind == "i":
        key = apply(_wrap_negative, [key, i32(len(array))])
    values = empty(key.shape + row, array._layout.element, device=array.device)
    assign(values, value, owns_storage=True)
    scatter(values, key, rows)
    if rows._storage is not array._storage:
        assign(array, rows.reshape(array.shape))


def _select(is_chosen: bool, new: T, old: T) -> T:
    return new if is_chosen else old


def _wrap_negative(index: int, length: int) -> int:
    return index + length * (-length <= index < 0)


def _checked(array: Array, key: ArrayLike) -> Array:
    common_device(devices_in([array, key]))
    checked = asarray(key, int if isinstance(key, list) and not key else None, device=array.device)
    if checked.dtype.kind not in "biu":
        raise IndexError(f"an array of indices holds integers or booleans, not {checked.dtype}")
    if not array.ndim or (checked.dtype.kind == "b" and checked.shape != array.shape[: checked.ndim]):
        raise IndexError(f"an index of shape {checked.shape} doesn't match an array of shape {array.shape}")
    return checked
