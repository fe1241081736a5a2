"""`@elementwise`: a broadcasting function of arrays, from a function of their elements."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.front.from_text import from_source
from shoal.dsl.front.source import keep_source
from shoal.dsl.scalars import F64
from shoal.dsl.types import Aggregate, ValueType, type_of_host
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.dtypes import element_type, scalars_in
from shoal.runtime.array.interop.foreign_arrays import is_cuda_tensor, is_foreign
from shoal.runtime.array.layout import contiguous
from shoal.runtime.array.output_overlap import require_apart
from shoal.runtime.device.api import Device
from shoal.runtime.device.api import device as default_device
from shoal.runtime.device.error_ownership import library_call
from shoal.runtime.jit.specializations import common_device, devices_in, first_captured_array
from shoal.runtime.serialization.callables import reduce_elementwise
from shoal.stdlib.core.broadcast_map import (
    Uniform,
    as_operand,
    broadcast_shape,
    is_weak,
    launch_over,
    map_into,
    mapped_result_type,
)
from shoal.stdlib.core.call_cache import fused_call
from shoal.stdlib.core.callable_checks import storable
from shoal.stdlib.core.creation import asarray
from shoal.stdlib.core.python_numbers import is_literal_sequence, meeting

_REBINDABLE = frozenset({Array, bool, int, float, np.float32, np.int32})


class Elementwise:
    """Calls a scalar function at each position of its broadcast arguments, in one kernel."""

    def __init__(self, function: Callable[..., object]) -> None:
        if not callable(function):
            raise TypeError(f"@elementwise takes a function, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., object] = function._function if isinstance(function, Elementwise) else function
        if inspect.isfunction(function):
            keep_source(function)

    @library_call
    def __call__(self, /, *args: object, out: object = None, **named: object) -> Any:
        """Host data gives NumPy arrays, and any `Array` or view gives an `Array`. A tuple result gives several."""
        function = self._function
        args = tuple([item for arg in args for item in (arg if _is_zipped(arg) else (arg,))])
        if inspect.isfunction(function) and (named or len(args) != function.__code__.co_argcount):
            bound = inspect.signature(function).bind(*args, **named)
            bound.apply_defaults()
            args = (*bound.args, *bound.kwargs.values())
            function = by_position(len(bound.args), tuple(bound.kwargs))(function) if bound.kwargs else function
        elif named:
            raise TypeError(f"{function!r} takes no keyword arguments but out")
        kinds = {*map(type, args)}
        if Array in kinds and kinds <= _REBINDABLE:
            return _apply_cached(tuple([x if type(x) is Array else Uniform(value=x) for x in args]), function, out=out)
        return apply(function, args, out)

    def __reduce__(self) -> tuple[object, ...]:
        return reduce_elementwise(self._function)

    def __copy__(self) -> Elementwise:
        return self

    def __repr__(self) -> str:
        return f"<elementwise {getattr(self, '__qualname__', self._function)}>"


@fused_call
def _apply_cached(args: tuple[object, ...], function: Callable[..., object], *, out: object) -> object:
    return apply(function, args, out)


def _is_zipped(arg: object) -> TypeGuard[tuple[object, ...]]:
    """A tuple of arrays is one sequence of tuples, whose items the function gets as separate arguments."""
    return isinstance(arg, tuple) and any(
        isinstance(item, Array | LazyArray | np.ndarray) or is_foreign(item) for item in arg
    )


def elementwise(function: Callable[..., object]) -> Elementwise:
    """Makes a function of scalars into one of arrays, which broadcasts its arguments and takes `out=`."""
    return Elementwise(function)


@functools.lru_cache(256)
def by_position(count: int, names: tuple[str, ...]) -> Callable[..., Callable[..., object]]:
    """An adapter that takes keyword-only parameters by position. Kernels have no `**`, so it is generated."""
    if not all(name.isidentifier() for name in names):
        raise TypeError(f"the keywords {names} are not all names")
    passed = ["*values[:count]", *(f"{name}=values[count + {k}]" for k, name in enumerate(names))]
    adapt: Callable[..., Callable[..., object]] = from_source(
        f"def adapt(f):\n    return lambda *values: f({', '.join(passed)})", {"count": count}
    )
    return adapt


def apply(function: Callable[..., object], args: Sequence[object], out: object = None) -> object:
    """Calls a function of elements at each position of the broadcast arguments. See `Elementwise.__call__`."""
    outputs = out if isinstance(out, tuple) else () if out is None else (out,)
    if len(outputs) > 1:
        require_apart(outputs)
    found = common_device(devices_in([*args, *outputs]))
    is_on_host = not found and not any(isinstance(arg, LazyArray) or is_cuda_tensor(arg) for arg in args)
    device = found or _device_of(function)
    inputs = [_input(arg, device, *args, *outputs) for arg in args]
    result = mapped_result_type(function, inputs, device)
    if any(map(is_literal_sequence, args)) and F64 in scalars_in([result]) - scalars_in([*args, *outputs]):
        inputs = [
            _input(arg, device, *args, *outputs, F64) if is_literal_sequence(arg) else held
            for arg, held in zip(args, inputs, strict=True)
        ]
        result = mapped_result_type(function, inputs, device)
    shape = broadcast_shape([tuple(x.shape) for x in inputs if isinstance(x, Array | LazyArray)])
    has_several_outputs = (
        isinstance(result, Aggregate) and result.kind == "tuple" and (out is None or isinstance(out, tuple))
    )
    types = result.items if has_several_outputs and isinstance(result, Aggregate) else (result,)
    if out is None:
        targets = tuple([allocate(device, contiguous(element, shape)) for element in types])
        _map_into_new(function, inputs, targets if has_several_outputs else targets[0])
        results = tuple([_on_host(target) for target in targets]) if is_on_host else targets
        return results if has_several_outputs else results[0]
    if len(outputs) != len(types):
        raise ValueError(f"the function gives {result}, so out takes {len(types)} arrays, not {len(outputs)}")
    targets = tuple([_target(given, element, device) for given, element in zip(outputs, types, strict=True)])
    map_into(function, inputs, targets if has_several_outputs else targets[0])
    for given, target in zip(outputs, targets, strict=True):
        if given is not target:
            given[...] = target.numpy()
    return out


def _input(arg: object, device: Device, *others: object) -> object:
    """An argument as `map_into` takes it. Python's data keeps the digits that `others` have room for."""
    if isinstance(arg, Array):
        return arg._plain
    if type(arg) is Uniform or _is_value(arg):
        return arg
    if is_literal_sequence(arg):
        arg = meeting(list(arg) if isinstance(arg, tuple) else arg, *others)
    return arg if isinstance(arg, Array | LazyArray) else asarray(arg, device=device)


def _device_of(function: object) -> Device:
    captured = first_captured_array(function) if inspect.isfunction(function) else []
    return common_device(devices_in(captured)) or default_device()


def _is_value(arg: object) -> bool:
    """Whether this is one number, vector or struct, rather than data to index."""
    return is_weak(arg) or (not isinstance(arg, tuple | np.ndarray) and type_of_host(arg) is not None)


def _map_into_new(function: Callable[..., object], inputs: list[object], out: Array | tuple[Array, ...]) -> None:
    """New arrays overlap nothing, so lazy views of the full shape can be read where they are needed."""
    model = out[0] if isinstance(out, tuple) else out
    sequences = [x for x in inputs if isinstance(x, Array | LazyArray)]
    if any(type(x) is not Array for x in sequences) and all(tuple(x.shape) == model.shape for x in sequences):
        launch_over(model.shape, model.size)(function, out, *map(as_operand, inputs))
    else:
        map_into(function, inputs, out)


def _on_host(array: Array) -> object:
    return array.numpy() if array.shape else array[()]


def _target(given: object, result: ValueType, device: Device) -> Array:
    """The array that the kernel writes for one `out`: that itself, or a temporary for a NumPy array."""
    if isinstance(given, np.ndarray):
        if not given.flags.writeable:
            raise ValueError("out is a read-only NumPy array")
        inner = len(result.dtype.shape)
        element = element_type(np.dtype((given.dtype, given.shape[given.ndim - inner :])) if inner else given.dtype)
        given = allocate(device, contiguous(element, given.shape[: given.ndim - inner]))
    if not isinstance(given, Array):
        raise TypeError(f"out is an Array or a NumPy array, not {type(given).__name__}")
    element = given._layout.element
    if element is not result and not storable(result, element):
        raise TypeError(f"the result is {result}, which can't be stored in an array of {element} without a cast")
    return given
