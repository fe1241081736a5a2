"""The lazy views. Like Thrust's fancy iterators, they are fused into whichever kernel reads them.

`_at` (one element) and `_run` (a vector load) are kernel code. Pickles hold these classes' names and attributes.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.diagnostics import CompileError
from shoal.dsl.intrinsics import assume, require, static, type_of, zero_of
from shoal.dsl.language import load, unroll
from shoal.dsl.scalars import Scalar
from shoal.dsl.types import ValueType, leaves, public_type, tuple_type, value_type
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import as_shape, broadcast_strides, resolved_shape, strided
from shoal.runtime.array.numpy_protocols import NumPyProtocols
from shoal.runtime.device.api import Device
from shoal.stdlib.core.broadcast_map import Uniform
from shoal.stdlib.core.creation import asarray
from shoal.stdlib.core.element_ops import apply, cast
from shoal.stdlib.core.formulas import Formula
from shoal.stdlib.core.hints import (
    DTypeLike,
    Shape,
)
from shoal.stdlib.core.operator_traits import Function


class View(LazyArray, NumPyProtocols):
    """A read-only array whose elements are computed where they are read."""

    __hash__ = object.__hash__
    _is_aligned_with_sources = True  # element i comes from element i of each source

    def __init__(self, sources: tuple[Input, ...], shape: Shape, element: ValueType) -> None:
        self._sources, self.shape, self._element = sources, shape, element

    @property
    def dtype(self) -> Any:
        return public_type(self._element)

    @property
    def device(self) -> Device | None:
        """The device of the arrays that it reads, or None if it reads none."""
        return next((source.device for source in self._sources if source.device is not None), None)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def numpy(self) -> Any:
        """Computes the elements and reads them back."""
        return asarray(self).numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> object:
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def reshape(self, *shape: Any) -> View:
        """The same elements in another shape, still lazy. One size may be -1."""
        sizes = resolved_shape(as_shape(shape[0] if len(shape) == 1 else shape, True), self.size)
        if sizes == self.shape:
            return self
        flat = flattened(self)
        return flat if len(sizes) == 1 and isinstance(flat, View) else Reshaped(flat, sizes)

    def _rebinds(self, other: object) -> Any:
        """A view is read-only, so `v += x` means `v = v + x`, as it does for a tuple."""
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = __imatmul__ = _rebinds
    __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = _rebinds

    def __getitem__(self, key: object) -> Any:
        raise TypeError("only kernels index a lazy view: on the host, use asarray(v)[...] or view.take(v, indices)")

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lazy view of shape {self.shape} and dtype {self._element}>"

    def _functions(self) -> list[Function]:
        return [function for source in self._sources if isinstance(source, View) for function in source._functions()]

    def _over(self, sources: tuple[Input, ...], shape: Shape) -> View:
        """The same view of other sources."""
        other = copy.copy(self)
        other._sources, other.shape = sources, shape
        return other


Input: TypeAlias = Array | View


def element_of(source: Input) -> ValueType:
    return source._element if isinstance(source, View) else source._array_type.element


class Zip(View):
    """Tuples of one element from each source."""

    def __init__(self, sources: tuple[Input, ...]) -> None:
        super().__init__(sources, sources[0].shape, tuple_type(*map(element_of, sources)))

    def _at(self, *index: int) -> object:
        return tuple(source[index] for source in self._sources)

    def _run(self, first: int, count: int) -> tuple[object, ...]:
        vectors = [load(source, first, count) for source in self._sources]
        return tuple(tuple(vector[k] for vector in vectors) for k in range(count))


class Map(View):
    """A function of each element, cast to `element`."""

    def __init__(self, source: Input, function: Function, element: ValueType) -> None:
        super().__init__((source,), source.shape, element)
        self._function = function

    def _functions(self) -> list[Function]:
        return [self._function, *super()._functions()]

    def _at(self, *index: int) -> object:
        return cast(apply(self._function, self._sources[0][index]), self._element)

    def _run(self, first: int, count: int) -> tuple[object, ...]:
        return tuple(cast(apply(self._function, v), self._element) for v in load(self._sources[0], first, count))


class LastingMap(Map):
    """A map that the user keeps. Its type was fixed when it was made, but its function's captures may change."""

    def _at(self, *index: int) -> object:
        return self._mapped(self._sources[0][index])

    def _run(self, first: int, count: int) -> tuple[object, ...]:
        return tuple(self._mapped(v) for v in load(self._sources[0], first, count))

    def _mapped(self, element: object) -> object:
        result = apply(self._function, element)
        static(_require_holds, self._element, type_of(result))
        return cast(result, self._element)


def _require_holds(element: ValueType, dtype: DTypeLike) -> None:
    """Refuses a result that the view's type would truncate or narrow."""
    result = value_type(dtype)
    old, new = ([scalar for scalar, _ in leaves(kind)] for kind in (element, result))
    if len(old) != len(new) or not all(map(_holds, old, new)):
        raise CompileError(
            f"this view's function returned {element} when view.map made it, and now returns {result}",
            hint="something that it captures has changed type: call view.map again, or cast the function's result",
        )


def _holds(old: Scalar, new: Scalar) -> bool:
    is_same_width_float = old.is_float and new.is_int and old.size >= new.size
    return is_same_width_float or np.can_cast(new.dtype, old.dtype)


class Cast(View):
    """Each element, converted to another type."""

    def __init__(self, source: Input, element: ValueType) -> None:
        super().__init__((source,), source.shape, element)

    def _at(self, *index: int) -> object:
        return cast(self._sources[0][index], self._element)

    def _run(self, first: int, count: int) -> tuple[object, ...]:
        return tuple(cast(v, self._element) for v in load(self._sources[0], first, count))


class Fused(View):
    """A deferred array's formula, of arrays and other views. A source with no axes serves every position."""

    def __init__(self, formula: Formula, sources: Sequence[Input], uniforms: list[Uniform], shape: Shape) -> None:
        super().__init__(tuple([_stretched(source, shape) for source in sources]), shape, formula.element)
        self._formula, self._uniforms = formula, tuple(uniforms)

    def _at(self, *index: int) -> object:
        return self._value([source[index if source.ndim else ()] for source in self._sources])

    def _run(self, first: int, count: int) -> tuple[object, ...]:
        vectors = [load(source, first, count) if source.ndim else (source[()],) * count for source in self._sources]
        return tuple(self._value([vector[k] for vector in vectors]) for k in range(count))

    def _value(self, elements: list[object]) -> object:
        return self._formula(*elements, *[uniform.value for uniform in self._uniforms])


def _stretched(source: Input, shape: Shape) -> Input:
    """A source of `Fused`, broadcast to its shape. An array of one element loses its axes instead."""
    if source.shape == shape:
        return source
    if isinstance(source, View):
        return Broadcast(source, shape)
    layout = source._layout
    own = ((), ()) if layout.size == 1 else (shape, broadcast_strides(layout, shape))
    return source._with(strided(layout.element, *own, layout.offset))


class Positions(View):
    """Each element's own index: 0, 1, 2, ..."""

    def _at(self, *index: int) -> object:
        return index[0]


class Iota(View):
    """The arithmetic sequence `start + i * step`."""

    def __init__(self, length: int, start: Any, step: Any, element: ValueType) -> None:
        super().__init__((), (length,), element)
        self._start, self._step = start, step

    def _at(self, *index: int) -> object:
        return self._start + type_of(self._step)(index[0]) * self._step


class Constant(View):
    """One value at every position."""

    def __init__(self, value: object, shape: Shape, element: ValueType) -> None:
        super().__init__((), shape, element)
        self._value = value

    def _at(self, *index: int) -> object:
        return self._value


class Take(View):
    """A gather: the source's elements or rows at `indices`."""

    _is_aligned_with_sources = False

    def __init__(self, source: Input, indices: Input) -> None:
        super().__init__((source, indices), indices.shape + source.shape[1:], element_of(source))

    def _at(self, *index: int) -> object:
        source, indices = self._sources
        axes = len(indices.shape)
        row, length = indices[index[:axes]], len(source)
        inside = 0 <= row < length
        require(inside, "bounds", f"indices holds {row}, which is out of range for x of length {length}")
        return source[(int(row), *index[axes:])] if inside else zero_of(self._element)


class Reverse(View):
    """The source with its first axis reversed."""

    _is_aligned_with_sources = False

    def __init__(self, source: Input) -> None:
        super().__init__((source,), source.shape, element_of(source))

    def _at(self, *index: int) -> object:
        source = self._sources[0]
        return source[(len(source) - 1 - index[0], *index[1:])]


class Flat(View):
    """The source's elements on one axis, with its axes taken in the given order, the last fastest."""

    _is_aligned_with_sources = False

    def __init__(self, source: Input, order: tuple[int, ...]) -> None:
        super().__init__((source,), (math.prod(source.shape),), element_of(source))
        self._order = order
        self._places = tuple(order.index(axis) for axis in range(len(order)))

    def _at(self, *index: int) -> object:
        source, rest = self._sources[0], assume(index[0], low=0)
        found: tuple[int, ...] = ()
        for place in unroll(len(self._order) - 1, 0, -1):
            size = assume(source.shape[self._order[place]], low=1)
            found = (rest % size, *found)
            rest = rest // size
        found = (rest, *found)
        return source[tuple(found[place] for place in self._places)]


class Reshaped(View):
    """A source with one axis, in any shape."""

    _is_aligned_with_sources = False

    def __init__(self, source: Input, shape: Shape) -> None:
        super().__init__((source,), shape, element_of(source))

    def _at(self, *index: int) -> object:
        flat = 0
        for axis in unroll(len(index)):
            flat = flat * self.shape[axis] + index[axis]
        return self._sources[0][flat]


class Broadcast(View):
    """The source, repeated along its missing axes and those of length 1, by NumPy's rule."""

    _is_aligned_with_sources = False

    def __init__(self, source: Input, shape: Shape) -> None:
        super().__init__((source,), shape, element_of(source))

    def _at(self, *index: int) -> object:
        source = self._sources[0]
        own = index[len(index) - len(source.shape) :]
        return source[tuple(min(own[axis], source.shape[axis] - 1) for axis in range(len(own)))]


def flattened(source: Input) -> Input:
    """The elements on one axis, in C order, without copying."""
    if len(source.shape) == 1:
        return source
    if isinstance(source, Array):
        if source._array_type.layout == "contiguous":
            return source.reshape(source.size)
    elif isinstance(source, Reshaped):
        return source._sources[0]
    elif source._is_aligned_with_sources:
        sources = [flattened(inner) if inner.shape == source.shape else inner for inner in source._sources]
        return source._over(tuple(sources), (source.size,))
    return Flat(source, tuple(range(len(source.shape))))


def backwards(source: Input) -> Input:
    """The first axis reversed, without copying."""
    return source[::-1] if isinstance(source, Array) else Reverse(source)


def converted(source: Input, element: ValueType) -> Input:
    return source if element_of(source) is element else Cast(source, element)
