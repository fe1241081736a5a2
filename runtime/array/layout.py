"""Strided layouts, and the arithmetic of views: indexing, reshaping, transposing and broadcasting.

Strides and offsets are in bytes, as NumPy's are.
"""

import functools
import math
import operator
import weakref
from collections.abc import Sequence
from types import EllipsisType, NoneType
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.arguments import ArrayType, describe
from shoal.dsl.types import Aggregate, ValueType, real_type

MAX_ELEMENTS = 2**31 - 1

_PLAIN_INDICES = frozenset({int, NoneType, EllipsisType})

Shape: TypeAlias = tuple[int, ...]


class Layout:
    """Where an array's elements lie in its storage. `strided` interns them, so they compare and hash by identity."""

    __slots__ = ("__weakref__", "array_type", "descriptor", "element", "offset", "shape", "size", "strides")
    array_type: ArrayType  # what a kernel is specialised on
    descriptor: tuple[int, ...]  # the offset, shape and strides, as a kernel takes them at run time

    def __init__(self, element: ValueType, shape: Shape, strides: Shape, offset: int) -> None:
        self.element, self.shape, self.strides, self.offset = element, shape, strides, offset
        self.size = math.prod(shape)  # in elements
        self.array_type, self.descriptor = describe(element, shape, strides, offset)

    def extent(self) -> tuple[int, int]:
        """The first byte of any element, and the one after the last."""
        low = high = self.offset
        if not self.size:
            return low, high
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low, high + self.element.size


_interned: weakref.WeakValueDictionary[tuple[object, ...], Layout] = weakref.WeakValueDictionary()


@functools.lru_cache(4096)
def strided(element: ValueType, shape: Shape, strides: Shape, offset: int) -> Layout:
    """A layout. Strides and offsets that address nothing are normalised, to specialise no kernel and fit 32 bits."""
    size = math.prod(shape)
    if max((size, *shape)) > MAX_ELEMENTS:
        raise TooLargeError(f"an array holds at most {MAX_ELEMENTS:,} elements, and shape {shape} is beyond that")
    if not size:
        strides, offset = (element.size,) * len(shape), 0
    elif 1 in shape:
        regular = c_strides(element.size, shape)
        strides = tuple(usual if n == 1 else own for n, own, usual in zip(shape, strides, regular, strict=True))
    return _interned.setdefault((element, shape, strides, offset), Layout(element, shape, strides, offset))


@functools.lru_cache(4096)
def retyped(layout: Layout, element: ValueType) -> Layout:
    """The same places, as elements of another type that has the same size."""
    return strided(element, layout.shape, layout.strides, layout.offset)


@functools.lru_cache(4096)
def contiguous(element: ValueType, shape: Shape, offset: int = 0) -> Layout:
    return strided(element, shape, c_strides(element.size, shape), offset)


class TooLargeError(MemoryError, ValueError):
    """NumPy raises one or the other for a huge shape, depending on how huge."""


def c_strides(itemsize: int, shape: Shape) -> Shape:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size
    return tuple(reversed(strides))


def as_shape(shape: Any, unknown_allowed: bool = False) -> Shape:
    if type(shape) is int and shape >= 0:
        return (shape,)
    if type(shape) is tuple and len(shape) == 1 and type(shape[0]) is int and shape[0] >= 0:
        return shape
    try:
        is_several = isinstance(shape, tuple) or (not isinstance(shape, int) and np.ndim(shape))
        sizes = tuple(map(operator.index, shape if is_several else (shape,)))
    except TypeError:
        raise TypeError(f"a shape is an integer or a tuple of them, not {shape!r}") from None
    if sizes and min(sizes) < (-1 if unknown_allowed else 0):
        raise ValueError(f"a shape has no negative sizes: {shape}")
    return sizes


def indexed(layout: Layout, key: tuple[Any, ...]) -> Layout:
    """What integers, slices, None and Ellipsis select."""
    parts: list[object] = []
    for item in key:
        if type(item) is slice:
            start, stop, step = item = item.start, item.stop, item.step
            if not (type(start) in _PLAIN_INDICES and type(stop) in _PLAIN_INDICES and type(step) in _PLAIN_INDICES):
                return _indexed(layout, key)
        elif type(item) not in _PLAIN_INDICES:
            return _indexed(layout, key)
        parts.append(item)
    return _indexed_plainly(layout, *parts)


@functools.lru_cache(4096)
def _indexed_plainly(layout: Layout, *parts: object) -> Layout:
    """A loop takes the same views each time round. Slices can't be hashed, so they come as tuples."""
    return _indexed(layout, tuple([slice(*part) if type(part) is tuple else part for part in parts]))


def _indexed(layout: Layout, key: tuple[Any, ...]) -> Layout:
    ndim = len(layout.shape)
    ellipses = len([item for item in key if item is Ellipsis])
    used = len([item for item in key if item is not None]) - ellipses
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > ndim:
        raise IndexError(f"too many indices: the array has {ndim} axes, but {used} were indexed")
    shape: list[int] = []
    strides: list[int] = []
    offset, axis = layout.offset, 0
    for item in key if ellipses else (*key, Ellipsis):
        if item is None:
            shape.append(1)
            strides.append(0)
        elif item is Ellipsis:
            shape += layout.shape[axis : axis + ndim - used]
            strides += layout.strides[axis : axis + ndim - used]
            axis += ndim - used
        elif isinstance(item, slice):
            picked = range(layout.shape[axis])[item]
            shape.append(len(picked))
            strides.append(layout.strides[axis] * picked.step)
            offset += layout.strides[axis] * picked.start
            axis += 1
        else:
            offset += layout.strides[axis] * _position(item, axis, layout.shape[axis])
            axis += 1
    return strided(layout.element, tuple(shape), tuple(strides), offset)


def _position(item: Any, axis: int, size: int) -> int:
    has_axes = hasattr(item, "ndim") and item.ndim > 0
    if has_axes or isinstance(item, bool | np.bool_) or not hasattr(item, "__index__"):
        raise IndexError(
            f"an index is made of integers, slices, None, ..., arrays of integers and masks, not {type(item).__name__}"
        )
    index = operator.index(item)
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
    return index % size


@functools.lru_cache(1024)
def resolved_shape(shape: Shape, size: int) -> Shape:
    """The shape for `size` elements, with any -1 worked out."""
    known = math.prod(n for n in shape if n != -1)
    if shape.count(-1) == 1 and known and size % known == 0:
        return tuple(size // known if n == -1 else n for n in shape)
    if -1 in shape or known != size:
        raise ValueError(f"can't reshape an array of {size} elements into shape {shape}")
    return shape


@functools.lru_cache(1024)
def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """The same elements in another shape, or None if strides can't express that."""
    if layout.array_type.layout == "contiguous":
        return contiguous(layout.element, shape, layout.offset)
    sizes, (steps,) = collapsed(layout.shape, [layout.strides])
    runs = list(zip(sizes, steps, strict=True))
    strides, left, stride = [], 1, 0
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return strided(layout.element, shape, tuple(reversed(strides)), layout.offset)


def collapsed(shape: Shape, operands: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Coalesces axes: the fewest, at least one, that visit every operand's elements in order; and the strides."""
    sizes: list[int] = []
    columns: list[list[int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        column = [strides[axis] for strides in operands]
        if sizes and columns[-1] == [stride * size for stride in column]:
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    return tuple(sizes or [1]), list(zip(*(columns or [[0] * len(operands)]), strict=True))


def broadcast_strides(layout: Layout, shape: Shape) -> Shape:
    """The strides that read the layout as this shape: 0 along each axis that it is repeated on."""
    spare = len(shape) - len(layout.shape)
    if spare < 0 or any(own not in (1, size) for own, size in zip(layout.shape, shape[spare:], strict=True)):
        raise ValueError(f"could not broadcast an array of shape {layout.shape} to shape {shape}")
    return (0,) * spare + tuple(0 if n == 1 else stride for n, stride in zip(layout.shape, layout.strides, strict=True))


@functools.lru_cache(1024)
def transposed(layout: Layout, axes: tuple[int, ...] | range) -> Layout:
    shape, strides = tuple([layout.shape[axis] for axis in axes]), tuple([layout.strides[axis] for axis in axes])
    return strided(layout.element, shape, strides, layout.offset)


def field(layout: Layout, name: str) -> Layout:
    element = layout.element
    if not isinstance(element, Aggregate) or name not in (element.dtype.names or ()):
        raise ValueError(f"{element} has no field {name!r}")
    position = (element.dtype.names or ()).index(name)
    return strided(element.items[position], layout.shape, layout.strides, layout.offset + element.offsets[position])


def complex_part(layout: Layout, position: int) -> Layout:
    """The real parts of complex elements, or at position 1 the imaginary."""
    part = real_type(layout.element)
    return strided(part, layout.shape, layout.strides, layout.offset + position * part.size)


@functools.lru_cache(1024)
def reinterpreted(layout: Layout, element: ValueType) -> Layout:
    """The same bytes as other elements. Vectors and matrices stand for trailing axes, as they do in NumPy."""
    old, new = layout.element.dtype, element.dtype
    scalars = layout.shape + old.shape
    strides = layout.strides + c_strides(old.base.itemsize, old.shape)
    old_size, new_size = old.base.itemsize, new.base.itemsize
    if old_size != new_size:
        if not scalars or (scalars[-1] > 1 and strides[-1] != old_size) or scalars[-1] * old_size % new_size:
            raise ValueError(
                f"to view {layout.element} as {element}, the last axis must be contiguous and hold whole elements"
            )
        scalars, strides = (*scalars[:-1], scalars[-1] * old_size // new_size), (*strides[:-1], new_size)
    if new.shape and not old.shape and scalars and (len(scalars) == 1 or scalars[-len(new.shape) :] != new.shape):
        count, spare = divmod(scalars[-1], math.prod(new.shape))
        if not spare and strides[-1] == new_size:  # a run of scalars, taken a few at a time
            scalars = (*scalars[:-1], count, *new.shape)
            strides = (*strides[:-1], element.size, *c_strides(new_size, new.shape))
    ndim = len(scalars) - len(new.shape)
    if ndim < 0 or scalars[ndim:] != new.shape or (layout.size and strides[ndim:] != c_strides(new_size, new.shape)):
        raise ValueError(f"to view an array as {element}, its last axes must be contiguous and of shape {new.shape}")
    result = strided(element, scalars[:ndim], strides[:ndim], layout.offset)
    if any(step % new.alignment for step in (result.offset, *result.strides)):
        raise ValueError(f"this view is not aligned for {element}; copy() it first")
    return result
