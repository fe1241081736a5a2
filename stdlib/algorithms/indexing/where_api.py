"""`where`: a choice between two broadcast operands, or the indices of the nonzero elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shoal.dsl.intrinsics import assume
from shoal.dsl.scalars import BOOL, I32, Scalar
from shoal.dsl.types import ValueType, is_number_type, public_type, type_of_host
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import scalars_in
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.algorithms.transform.copies import as_result, common_type
from shoal.stdlib.core.broadcast_map import is_weak
from shoal.stdlib.core.callable_checks import typed_value
from shoal.stdlib.core.fusion import ElementFunction, fuse
from shoal.stdlib.core.hints import ArrayLike, OutLike, T
from shoal.stdlib.core.operands import LibraryCall, each, finish_reading_operands
from shoal.stdlib.core.python_numbers import meeting
from shoal.stdlib.core.views import Broadcast, Constant, Input, Map, View, Zip, converted, element_of


class _Coordinate(View):
    """Flat positions as positions along one axis."""

    def __init__(self, positions: Input, length: int, inner: int) -> None:
        super().__init__((positions,), positions.shape, I32)
        self._length: Any = np.int32(length)
        self._inner: Any = np.int32(inner)

    def _at(self, *index: int) -> Any:
        return assume(self._sources[0][index], low=0) // assume(self._inner, low=1) % assume(self._length, low=1)


def _choose(condition: bool, x: T, y: T) -> T:
    return x if condition else y


def _typed_choice(function: ElementFunction, operands: Sequence[Any]) -> ElementFunction | None:
    """`_choose` in the common type of the last two operands, where all three are real arrays or numbers."""
    types = [x._layout.element if isinstance(x, Array) else type_of_host(x) for x in operands]
    if not isinstance(operands[0], Array) or not all(isinstance(each, Scalar) for each in types):
        return None
    typed = [each for each, x in zip(types[1:], operands[1:], strict=True) if each and not is_weak(x)]
    return _choice_of(public_type(common_type(typed, [*filter(is_weak, operands[1:])], "x and y")))


@functools.cache
def _choice_of(dtype: Callable[[object], object]) -> ElementFunction:
    return lambda condition, x, y: dtype(x) if condition else dtype(y)


def single_type(value: object) -> ValueType | None:
    """The type of a host value that is one number, vector or struct, rather than data."""
    return None if isinstance(value, tuple | list) or type(value) is np.ndarray else type_of_host(value)


@library_call
def where(
    condition: ArrayLike, x: ArrayLike | None = None, y: ArrayLike | None = None, *, out: OutLike | None = None
) -> Any:
    """As `np.where`: `x` where `condition` is nonzero and `y` elsewhere, broadcast; alone, the indices where it is."""
    if x is None or y is None:
        if x is not y or out is not None:
            raise ValueError("where takes both x and y, or neither of them and no out")
        return _nonzero(condition)
    if out is None and (fused := fuse(_choose, (condition, x, y), refine=_typed_choice)) is not None:
        return fused
    # A number stays weak beside an array, whose type it then takes.
    is_typed = bool(scalars_in((x, y)))
    x, y = (value if is_typed and is_weak(value) else meeting(value, x, y, out) for value in (x, y))
    choices = {"x": x, "y": y}
    singles = {name: found for name, value in choices.items() if (found := single_type(value))}
    inputs = {"condition": condition} | {name: value for name, value in choices.items() if name not in singles}
    call = LibraryCall(inputs, out)
    sources = dict(zip(inputs, call.inputs, strict=True))
    if not is_number_type(element_of(sources["condition"])):
        raise TypeError(f"condition must hold numbers or truth values, not {element_of(sources['condition'])}")
    try:
        shape = np.broadcast_shapes(*[source.shape for source in call.inputs])
    except ValueError:
        shapes = ", ".join(f"{name} has {source.shape}" for name, source in sources.items())
        raise ValueError(f"the shapes don't broadcast together: {shapes}") from None
    weak: dict[str, Any] = {name: value for name, value in choices.items() if is_weak(value)}
    typed = [singles.get(name) or element_of(sources[name]) for name in choices if name not in weak]
    element = common_type(typed, list(weak.values()), "x and y")

    def operand(name: str, wanted: ValueType) -> Input:
        if name in singles:
            return Constant(typed_value(choices[name], wanted, name), shape, wanted)
        source = converted(sources[name], wanted)
        return source if source.shape == shape else Broadcast(source, shape)

    operands = Zip((operand("condition", BOOL), operand("x", element), operand("y", element)))
    result = as_result(call, Map(operands, _choose, element), out)
    finish_reading_operands(operands)
    return result


def _nonzero(condition: ArrayLike) -> Any:
    from shoal.stdlib.algorithms.scan.select import flatnonzero

    call = LibraryCall({"condition": condition})
    (source,) = call.inputs
    if not source.shape or not is_number_type(element_of(source)):
        raise ValueError("condition must have at least one axis, and hold numbers or truth values")
    flat, shape = flatnonzero(source), source.shape
    if len(shape) == 1:
        return each(call.finish, (flat,))
    return tuple(
        as_result(call, _Coordinate(flat, length, math.prod(shape[axis + 1 :])), None)
        for axis, length in enumerate(shape)
    )
