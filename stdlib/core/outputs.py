"""Outputs: an `Array`, or for elements that are tuples, a tuple of outputs (a structure of arrays)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.types import ValueType, type_of_dtype
from shoal.runtime.array.arrays import Array
from shoal.stdlib.core.hints import (
    OutLike,
    Shape,
)
from shoal.stdlib.core.operator_traits import is_tuple
from shoal.stdlib.core.views import Input, Zip

Output: TypeAlias = Array | tuple["Output", ...]


def each(function: Callable[[Array], object], output: Output) -> Any:
    """Maps over an output's arrays, keeping its structure."""
    return tuple(each(function, item) for item in output) if isinstance(output, tuple) else function(output)


def columns_of(output: Output | OutLike | None) -> list[Any]:
    """An output's arrays, as a flat list."""
    return [column for item in output for column in columns_of(item)] if isinstance(output, tuple) else [output]


def reading(output: Output) -> Input:
    """An output as an input, for a later kernel to read."""
    return Zip(tuple(map(reading, output))) if isinstance(output, tuple) else output


def flat_output(output: Output) -> Output:
    if isinstance(output, tuple):
        return tuple(map(flat_output, output))
    return output if len(output.shape) == 1 else output.reshape(output.size)


def single_value(array: Array) -> Any:
    """The one element of a call's own array, as a NumPy scalar, vector or struct."""
    return array._scalar(is_spare=True)


def check_out(out: object, shape: Shape, element: ValueType, name: str) -> None:
    """Raises unless the user's `out` is writable, and has exactly the result's type and shape."""
    if is_tuple(element):
        if not isinstance(out, tuple) or len(out) != len(element.items):
            raise TypeError(f"{name} must be a tuple of {len(element.items)} arrays, for elements of {element}")
        for k, (item, item_type) in enumerate(zip(out, element.items, strict=True)):
            check_out(item, shape, item_type, f"{name}[{k}]")
        return
    if not isinstance(out, Array | np.ndarray):
        raise TypeError(f"{name} must be an Array or a NumPy array, not {type(out).__name__}; see from_dlpack")
    given_shape = out.shape
    if isinstance(out, Array):
        given: ValueType | None = out._array_type.element
    elif not out.flags.writeable:
        raise ValueError(f"{name} is read-only")
    else:
        given = type_of_dtype(out.dtype)
        axes = element.dtype.shape
        if axes and given is type_of_dtype(element.dtype.base) and out.shape[-len(axes) :] == axes:
            given, given_shape = element, out.shape[: -len(axes)]
    if given is not element:
        raise TypeError(f"{name} holds {given or out.dtype}, but the result is {element}")
    if given_shape != shape and (shape or math.prod(given_shape) != 1):
        raise ValueError(f"{name} has shape {given_shape}, but the result has {shape}")


def is_same_view(a: object, b: Array) -> bool:
    return (
        isinstance(a, Array)
        and a._storage is b._storage
        and a._array_type is b._array_type
        and a._descriptor == b._descriptor
    )
