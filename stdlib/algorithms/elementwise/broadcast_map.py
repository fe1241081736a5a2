"""Applying a function to the elements of arrays that broadcast together."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from shoal.dsl.arguments import LazyArray
from shoal.dsl.language import global_id
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import Shape, broadcast_strides, collapsed, contiguous, overlaps, strided
from shoal.runtime.jit.kernels import kernel

_SEQUENCES = (Array, LazyArray)


def _position(rank: int) -> Any:
    return tuple(global_id(axis) for axis in range(rank))


def _read(source: Any) -> Any:
    if isinstance(source, tuple):
        return source[0].value
    return source[_position(source.ndim)] if source.ndim <= 3 else source.flat[global_id()]


def _write(target: Any, value: Any) -> None:
    if target.ndim <= 3:
        target[_position(target.ndim)] = value
    else:
        target.flat[global_id()] = value


@kernel
def map_elements(function: Any, out: Any, *inputs: Any) -> None:
    result = function(*[_read(source) for source in inputs])
    if isinstance(out, tuple):
        for target, value in zip(out, result):  # noqa: B905
            _write(target, value)
    else:
        _write(out, result)


def is_weak(value: Any) -> bool:
    return type(value) in (int, float, bool)


def as_operand(value: Any) -> Any:
    """An input as `_read` takes it. A Python number stays weak as an attribute, which it wouldn't as an argument."""
    return value if isinstance(value, _SEQUENCES) else (SimpleNamespace(value=value),)


def flattened(array: Array) -> Array:
    """A contiguous array as one axis."""
    layout = array._layout
    return array._with(contiguous(layout.element, (layout.size,), layout.offset))


def launch_over(shape: Shape, size: int) -> Any:
    return map_elements[shape if 2 <= len(shape) <= 3 else size]


def map_into(function: Callable[..., Any], inputs: Sequence[Any], out: Array | tuple[Array, ...]) -> None:
    """Stores the function of each position's inputs in `out`, as if all inputs were read first.

    An input is an `Array` or a lazy view that broadcasts to the shape of `out`, or else one value. A tuple of arrays
    takes the items of a tuple result.
    """
    outputs = out if isinstance(out, tuple) else (out,)
    model = outputs[0]._layout
    for first, second in itertools.combinations(outputs, 2):
        if first.shape != second.shape:
            raise ValueError(f"the outputs have different shapes, {first.shape} and {second.shape}")
    operands = [_operand(value, outputs) for value in inputs]
    places = [k for k, operand in enumerate(operands) if type(operand) is Array]
    arrays: list[Array] = [*outputs, *[operands[k] for k in places]]
    shape = model.shape
    if all(array._layout.shape == shape and array._array_type.layout == "contiguous" for array in arrays):
        if len(shape) != 1:
            shape = (model.size,)
            arrays = [flattened(array) for array in arrays]
    else:
        shape, strides = _walk(shape, [broadcast_strides(array._layout, shape) for array in arrays])
        arrays = [
            array._with(strided(array._layout.element, shape, steps, array._layout.offset))
            for array, steps in zip(arrays, strides, strict=True)
        ]
    if model.size:
        for k, array in zip(places, arrays[len(outputs) :], strict=True):
            operands[k] = array
        targets = tuple(arrays[: len(outputs)]) if isinstance(out, tuple) else arrays[0]
        launch_over(shape, model.size)(function, targets, *operands)


def _operand(value: Any, outputs: Sequence[Array]) -> Any:
    if isinstance(value, LazyArray):  # what it reads is out of sight, and could be an output
        from shoal.stdlib.algorithms.elementwise.assignment import materialised

        return materialised(value, outputs[0].device)
    if not isinstance(value, Array):
        return as_operand(value)
    for output in outputs:
        if value._storage is output._storage and overlaps(value, output) and not _coincide(value, output):
            return value.copy()
    return value


def _coincide(a: Array, b: Array) -> bool:
    """Whether each thread would write only the very bytes that it has read."""
    return a.itemsize == b.itemsize and a._layout[1:4] == b._layout[1:4]


def _walk(shape: Shape, strides: list[Shape]) -> tuple[Shape, list[Shape]]:
    """The axes in the order of the first operand's memory, merged where every operand allows."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))
    return collapsed(tuple(shape[axis] for axis in order), [tuple(steps[axis] for axis in order) for steps in strides])
