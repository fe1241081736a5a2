"""The elementwise kernel, and its launch over arrays that broadcast together.

Axes are first reordered and merged, as NumPy's `nditer` coalesces them, so that most launches have one axis.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.language import global_id
from shoal.dsl.types import ValueType, type_of_host
from shoal.runtime.array.arrays import Array, allocate, overlaps
from shoal.runtime.array.dtypes import element_type
from shoal.runtime.array.layout import Shape, broadcast_strides, collapsed, contiguous, retyped, strided
from shoal.runtime.device.api import Device
from shoal.runtime.jit.kernels import kernel
from shoal.runtime.jit.result_types import result_type
from shoal.stdlib.core.hints import T
from shoal.stdlib.core.tiled_map import map_by_tiles

WEAK_TYPES = frozenset({bool, int, float, complex})
_SEQUENCES = (Array, LazyArray)

# Holds one `value` for all threads. A Python number stays weak as an attribute, which it wouldn't as an argument. The
# class is not Shoal's own, so the number becomes a run-time parameter once it is seen to vary.
Uniform = SimpleNamespace


def unchanged(value: T) -> T:
    return value


def _position(rank: int) -> tuple[int, ...]:
    return tuple(global_id(axis) for axis in range(rank))


def _read(source: Any) -> object:
    """This thread's element of an operand. A grid has at most three axes, so more are indexed flat."""
    if isinstance(source, tuple):
        return source[0].value
    return source[_position(source.ndim)] if source.ndim <= 3 else source.flat[global_id()]


def _write(target: Array, value: object) -> None:
    if target.ndim <= 3:
        target[_position(target.ndim)] = value
    else:
        target.flat[global_id()] = value


@kernel
def map_elements(function: Callable[..., Any], out: Array | tuple[Array, ...], *inputs: object) -> None:
    result = function(*[_read(source) for source in inputs])
    if isinstance(out, tuple):
        for target, value in zip(out, result):  # noqa: B905
            _write(target, value)
    else:
        _write(out, result)


_unchecked = map_elements.options(checked=False)


def is_weak(value: object) -> bool:
    """Whether this is a Python number, which takes the type of the other operand (NEP 50)."""
    return type(value) in WEAK_TYPES


def as_operand(value: object) -> object:
    """An input as `_read` takes it."""
    if isinstance(value, _SEQUENCES):
        return value
    return (value if type(value) is Uniform else Uniform(value=value),)


def _as_one_axis(array: Array) -> Array:
    """A contiguous array as one axis."""
    layout = array._layout
    return array._with(contiguous(layout.element, (layout.size,), layout.offset))


def broadcast_shape(shapes: list[Shape]) -> Shape:
    if not shapes or shapes.count(shapes[0]) == len(shapes):
        return shapes[0] if shapes else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"could not broadcast shapes {' and '.join(map(str, shapes))} together") from None


def mapped_result_type(function: Callable[..., object], inputs: Sequence[Any], device: Device) -> ValueType:
    """Python numbers are bound into the function, where they stay weak, as they will be in the kernel."""
    types: list[ValueType] = []
    numbers = []
    for given in inputs:
        value = given.value if type(given) is Uniform else given
        numbers.append(type(value)(1) if is_weak(value) else None)  # its type matters, and not its size
        if isinstance(value, Array):
            types.append(value._layout.element)
        elif numbers[-1] is None:
            types.append(type_of_host(value) or element_type(value.dtype))
    if len(types) < len(inputs):
        function = _with_numbers(function, tuple(numbers))
    return result_type(function, *types, device=device)


def _with_numbers(function: Callable[..., object], numbers: tuple[object, ...]) -> Callable[..., object]:
    """The function, with the arguments fixed for which `numbers` has one."""
    places = tuple([numbers[:k].count(None) for k in range(len(numbers))])
    return lambda *values: function(*[values[k] if n is None else n for n, k in zip(numbers, places)])  # noqa: B905


def launch_over(shape: Shape, size: int, checked: bool = True) -> Callable[..., None]:
    """`map_elements` with a thread for each element."""
    return (map_elements if checked else _unchecked)[shape if 2 <= len(shape) <= 3 else size]


def materialised(view: Any, device: Device) -> Array:
    """A lazy view's elements in a new array: on the device of the arrays that it reads, or else on `device`."""
    result = allocate(view.device or device, contiguous(element_type(view.dtype), tuple(map(int, view.shape))))
    if result.size:
        launch_over(result.shape, result.size)(unchanged, result, view)
    return result


def map_into(
    function: Callable[..., object], inputs: Sequence[object], out: Array | tuple[Array, ...], checked: bool = True
) -> None:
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
    stored = {k: operand for k, operand in enumerate(operands) if isinstance(operand, Array)}
    for k, array in [*stored.items()] if model.size > 1 else ():
        if array.size == 1 and array.ndim <= len(model.shape):  # one value for all, which leaves the others their runs
            operands[k] = stored.pop(k)._with(contiguous(array._layout.element, (), array._layout.offset))
    arrays = [*outputs, *stored.values()]
    shape = model.shape
    if all(array._layout.shape == shape and array._array_type.layout == "contiguous" for array in arrays):
        if len(shape) != 1:
            shape = (model.size,)
            arrays = [_as_one_axis(array) for array in arrays]
    else:
        shape, strides = _coalesced(shape, [broadcast_strides(array._layout, shape) for array in arrays])
        arrays = [
            array._with(strided(array._layout.element, shape, steps, array._layout.offset))
            for array, steps in zip(arrays, strides, strict=True)
        ]
    if model.size:
        for k, array in zip(stored, arrays[len(outputs) :], strict=True):
            operands[k] = array
        targets = tuple(arrays[: len(outputs)]) if isinstance(out, tuple) else arrays[0]
        if len(shape) == 1 or isinstance(targets, tuple) or not map_by_tiles(function, targets, operands, checked):
            launch_over(shape, model.size, checked)(function, targets, *operands)


def _operand(value: object, outputs: Sequence[Array]) -> object:
    """An input as the kernel takes it: a copy, if another thread could overwrite it before it is read."""
    if isinstance(value, LazyArray):  # what it reads is out of sight, and could be an output
        return materialised(value, outputs[0].device)
    if not isinstance(value, Array):
        return as_operand(value)
    for output in outputs:
        if value._storage is output._storage and overlaps(value, output) and not _coincide(value, output):
            return value.copy()
    return value


def _coincide(a: Array, b: Array) -> bool:
    """Whether each thread would write only the very bytes that it has read."""
    return a.itemsize == b.itemsize and a._layout is retyped(b._layout, a._layout.element)


def _coalesced(shape: Shape, strides: list[Shape]) -> tuple[Shape, list[Shape]]:
    """The axes in the order of the first operand's memory, merged where every operand allows."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))
    return collapsed(tuple(shape[axis] for axis in order), [tuple(steps[axis] for axis in order) for steps in strides])
