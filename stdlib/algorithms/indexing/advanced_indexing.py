"""NumPy's advanced indexing: any mix of integer arrays, masks, integers, slices, None and Ellipsis.

The basic part of an index is a view, and a mask is the indices of its true elements. What remains is a `Selection`.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from shoal.dsl.diagnostics import BoundsError
from shoal.dsl.intrinsics import assume
from shoal.dsl.language import atomic, global_id
from shoal.dsl.scalars import BOOL, I32, I64, Scalar
from shoal.dsl.types import ValueType
from shoal.runtime.array.arrays import Array, overlaps
from shoal.runtime.array.dtypes import to_host_array
from shoal.runtime.array.layout import Shape
from shoal.runtime.device.error_ownership import any_on_device, library_call
from shoal.runtime.jit.kernels import kernel
from shoal.runtime.jit.specializations import common_device
from shoal.stdlib.algorithms.indexing.axis_views import AxisTake, FlatIndex, FromEitherEnd
from shoal.stdlib.algorithms.indexing.where_api import where
from shoal.stdlib.algorithms.scan.select import copy_where
from shoal.stdlib.core.assignment import assign
from shoal.stdlib.core.broadcast_map import map_into, materialised
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.composite_calls import composite_call
from shoal.stdlib.core.creation import asarray, empty
from shoal.stdlib.core.fusion import fuse
from shoal.stdlib.core.hints import Readable, T, Writable
from shoal.stdlib.core.shapes import checked_length

_MAX_INDEX_BUFFERS = 3  # which leaves a kernel enough bindings on every device


class Selection(NamedTuple):
    """`indices`, which have one shape, select from as many adjacent axes of `array`, starting at `axis`."""

    array: Array
    indices: tuple[Array, ...]
    axis: int
    is_distinct: bool  # no element is selected twice

    @property
    def lengths(self) -> Shape:
        return self.array.shape[self.axis : self.axis + len(self.indices)]

    @property
    def trailing(self) -> Shape:
        return self.array.shape[self.axis + len(self.indices) :]

    @property
    def shape(self) -> Shape:
        return (*self.array.shape[: self.axis], *self.indices[0].shape, *self.trailing)

    def positions(self) -> Array:
        """Each selected element's flat index among the indexed axes, or -1 where an error was reported."""
        return materialised(FlatIndex(self.indices, self.lengths), self.array.device).reshape(-1)


@library_call
def picked(array: Array, key: Any) -> Array:
    """`array[key]`, which is a copy."""
    is_array = type(key) is Array
    if is_array and key._layout.element is not BOOL:
        return _gathered(array, key)
    items = [key] if is_array and key.device is array.device else _items(array, key)
    if (mask := _lone_mask(array, items)) is not None:
        if mask.ndim > 1:
            array, mask = array.reshape(mask.size, *array.shape[mask.ndim :]), mask.reshape(-1)
        rows: Array = copy_where(array, mask)
        return rows
    has_mask = any(map(_is_mask, items))  # whose count is read back, so that no graph could serve the call
    return (_gather if has_mask else _gathered)(array, tuple(items))


def _gather(array: Array, key: Any) -> Array:
    chosen = _selection(array, _items(array, key))
    checked_length(math.prod(chosen.shape), "the result's size")
    indices = [FromEitherEnd(index, length) for index, length in zip(chosen.indices, chosen.lengths, strict=True)]
    return materialised(AxisTake(chosen.array, indices, chosen.axis), array.device)


_gathered = cached_call(_gather)


@library_call
def put(array: Array, key: Any, value: object) -> None:
    """`array[key] = value`. As in NumPy, where a position repeats, its last value stays."""
    element = array._layout.element
    is_masked = type(key) is Array and key._layout.element is BOOL and key.shape == array.shape
    if is_masked and isinstance(element, Scalar) and isinstance(value, int | float | np.generic):
        number = to_host_array(value, element)[0][()]
        if fuse(_select, (key, number, array), array) is not None:
            return
    _put(array, key, value)


@composite_call
def _put(array: Array, key: Any, value: object) -> None:
    items, values = _items(array, key), as_values(array, value, array._layout.element)
    if (mask := _lone_mask(array, items)) is not None and values.ndim <= array.ndim - mask.ndim:
        # Every row gets the same, which needs no count of the mask, and so no wait.
        values._broadcast(array.shape[mask.ndim :])
        map_into(_select, [mask.reshape(*mask.shape, *[1] * (array.ndim - mask.ndim)), values, array], array)
        return
    chosen = _selection(array, items)
    values = broadcast_values(values, chosen.shape)
    if not values.size:
        return
    positions, length, inner = chosen.positions(), math.prod(chosen.lengths), math.prod(chosen.trailing)
    if not chosen.is_distinct and positions.size > 1:
        _drop_repeats(positions, length)
    _put_elements[values.size](chosen.array, positions, values, length, None if inner == 1 else inner)


def selection(array: Array, key: Any) -> Selection:
    """What any index selects. One that has no arrays gets a new first axis to select from."""
    items = _items(array, key)
    if any(isinstance(item, Array | np.ndarray) for item in items):
        return _selection(array, items)
    return _selection(array._select(tuple(items))[None], [np.zeros((), np.int32)])


def broadcast_values(values: Array, shape: Shape) -> Array:
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = values[0, ...]
    return values._broadcast(shape)


def as_values(array: Array, value: object, element: ValueType) -> Array:
    """The value with that type, in memory that writing to the array leaves alone."""
    if isinstance(value, Array):
        common_device([array.device, value.device])
        return value._plain.astype(element, copy=overlaps(value, array))
    if isinstance(value, int | float | complex | np.generic):
        single = empty((), element, device=array.device)
        assign(single, value, owns_storage=True)  # which, unlike an upload, can be recorded
        return single
    return asarray(value, element, device=array.device)


def _select(is_chosen: bool, new: T, old: T) -> T:
    return new if is_chosen else old


@kernel
def _put_elements(target: Array, positions: Readable[int], values: Array, length: int, inner: Any) -> None:
    i, width, count = global_id(), 1 if inner is None else assume(inner, low=1), assume(len(positions), low=1)
    position = positions[i // width % count]
    if position >= 0:
        target.flat[(i // width // count * length + position) * width + i % width] = values.flat[i]


def _drop_repeats(positions: Array, length: int) -> None:
    """Sets all but the last of equal positions to -1. Only the slots in use are cleared, so few indices cost little."""
    window = max(1, min(length, positions.device.limits.max_array_bytes // I32.size))
    last_writers = empty(window, I32, device=positions.device)
    for first in range(0, length, window):
        for step in (_clear_slot, _claim_slot, _yield_slot):
            _for_each_position[positions.size](step, positions, last_writers, first)


@kernel
def _for_each_position(step: Any, positions: Writable[int], last_writers: Writable[int], first: int) -> None:
    slot = positions[global_id()] - first
    if 0 <= slot < len(last_writers):
        step(positions, last_writers, slot, global_id())


def _clear_slot(positions: Writable[int], last_writers: Writable[int], slot: int, i: int) -> None:
    atomic.store(last_writers, slot, 0)


def _claim_slot(positions: Writable[int], last_writers: Writable[int], slot: int, i: int) -> None:
    atomic.max(last_writers, slot, i)


def _yield_slot(positions: Writable[int], last_writers: Writable[int], slot: int, i: int) -> None:
    if last_writers[slot] != i:
        positions[i] = -1


def _items(array: Array, key: Any) -> list[Any]:
    """The index's items, with each array of indices or mask as an `Array`, or as a NumPy array if it is on the host."""
    return [_item(array, item) for item in (key if isinstance(key, tuple) else (key,))]


def _item(array: Array, item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, Array):
        common_device([array.device, item.device])
        item = item._plain
    elif isinstance(item, list | tuple) and any_on_device(item):
        parts = [asarray(_item(array, part), device=array.device) for part in item]
        item = empty((len(parts), *parts[0].shape), np.result_type(*(p.dtype for p in parts)), device=array.device)
        for k, part in enumerate(parts):
            item[k, ...] = part
    elif isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    else:
        is_empty_list = isinstance(item, list | tuple | range) and not np.size(item)
        item = np.asarray(item, np.int32 if is_empty_list else None)
    if item.dtype.kind not in "biu":
        raise IndexError(f"an array of indices holds integers or booleans, not {item.dtype}")
    return item


def _is_mask(item: object) -> bool:
    return isinstance(item, Array | np.ndarray) and item.dtype.kind == "b"


def _lone_mask(array: Array, items: list[Any]) -> Array | None:
    """The mask, if the index is one that is on the device, and for the first axes."""
    mask = items[0]
    if not (isinstance(mask, Array) and _is_mask(mask) and mask.ndim and len(items) == 1):
        return None
    _require_fit(mask.shape, array, 0)
    return mask


def _require_fit(mask: Shape, array: Array, axis: int) -> None:
    if mask != array.shape[axis : axis + len(mask)]:
        raise IndexError(f"an index of shape {mask} doesn't match an array of shape {array.shape}, at axis {axis}")


def _selection(array: Array, items: list[Any]) -> Selection:
    """NumPy's rule: integers count as arrays, and the arrays' axes come first unless they are next to each other."""
    widths = [item.ndim if _is_mask(item) else int(item is not None and item is not Ellipsis) for item in items]
    spare = array.ndim - sum(widths)
    if spare < 0:
        raise IndexError(f"too many indices: the array has {array.ndim} axes, but {sum(widths)} were indexed")
    basic: list[object] = []
    indices: dict[int, Any] = {}  # by their axis in the basic view
    advanced_items: list[int] = []
    axis = view_axis = start = 0
    for k, (item, width) in enumerate(zip(items, widths, strict=True)):
        if item is None or item is Ellipsis or isinstance(item, slice):
            basic.append(item)
            view_axis += spare if item is Ellipsis else 1
            axis += spare if item is Ellipsis else width
            continue
        start = start if advanced_items else view_axis
        advanced_items.append(k)
        if isinstance(item, int):
            basic.append(item)
        else:
            for index in _mask_indices(item, array, axis) if _is_mask(item) else [item]:
                basic.append(slice(None) if width else None)
                indices[view_axis] = index
                view_axis += 1
        axis += width
    view = array._select(tuple(basic))
    if advanced_items[-1] - advanced_items[0] >= len(advanced_items):
        start = 0
    others = [each for each in range(view.ndim) if each not in indices]
    given = [item for item in items if isinstance(item, Array | np.ndarray)]
    return Selection(
        view.transpose([*others[:start], *indices, *others[start:]]),
        _on_device(view, indices),
        start,
        len(given) == 1 and _is_mask(given[0]),
    )


def _mask_indices(mask: Any, array: Array, axis: int) -> tuple[Any, ...]:
    """A mask with no axes selects from a new axis of length 1."""
    _require_fit(mask.shape, array, axis)
    mask = mask.reshape(mask.shape or 1)
    found: tuple[Any, ...] = where(mask) if isinstance(mask, Array) else np.nonzero(mask)
    return found


def _on_device(view: Array, indices: dict[int, Any]) -> tuple[Array, ...]:
    """The indices, broadcast together. Those from the host are checked now, and the rest when a kernel reads them."""
    try:
        shape = np.broadcast_shapes(*(index.shape for index in indices.values()))
    except ValueError:
        shapes = " and ".join(str(index.shape) for index in indices.values())
        raise IndexError(f"arrays of indices with shapes {shapes} don't broadcast together") from None
    arrays = []
    for axis, index in indices.items():
        length = view.shape[axis]
        if math.prod(shape) and not length:
            raise IndexError(f"indices can't select from axis {axis}, which is empty")
        if isinstance(index, np.ndarray):
            for extreme in (int(index.min()), int(index.max())) if math.prod(shape) else ():
                if not -length <= extreme < length:
                    raise BoundsError(f"indices holds {extreme}, which is out of range for an axis of length {length}")
            index = asarray(index.astype(np.int32), device=view.device)
        arrays.append(index._broadcast(shape))
    if len(arrays) > _MAX_INDEX_BUFFERS:
        packed = empty((len(arrays), *shape), I64, device=view.device)
        for k, index in enumerate(arrays):
            packed[k, ...] = index
        arrays = [packed[k, ...] for k in range(len(arrays))]
    return tuple(arrays)
