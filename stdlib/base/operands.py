"""The operands of one library call: where they live, and how results get back to the caller.

A source is an `Array` or a lazy view; a tuple of arrays becomes one `Zip`. A sink is an `Array` or a tuple of sinks,
which kernels write with `put`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.scalars import U8
from shoal.dsl.types import Aggregate, ValueType, host_leaves, host_value, type_of_dtype
from shoal.runtime.arrays import Array
from shoal.runtime.creation import asarray, empty
from shoal.runtime.devices import Device
from shoal.runtime.devices import device as default_device
from shoal.stdlib.base.functions import captured_arrays
from shoal.stdlib.base.views import Source, View, Zip, element_of

Sink: TypeAlias = Any


class Call:
    """`inputs` maps argument names to data, `outs` is whatever was passed to be written, and `functions` may hold None.

    Afterwards `sources` has the inputs in order, all on `device`.
    """

    __slots__ = ("_deliveries", "_given", "_read", "device", "is_in_place", "on_host", "sources")

    def __init__(self, inputs: dict[str, Any], outs: Any = None, functions: tuple[Any, ...] = ()) -> None:
        read: list[Array] = []
        self.on_host, self.is_in_place = True, False
        for data in inputs.values():
            if isinstance(data, Array):
                read.append(data)
                self.on_host = False
            elif _collect(data, read):
                self.on_host = False
        self._given = len(read)
        for function in functions:
            read += captured_arrays(function)
        self._read = read
        self._deliveries: dict[int, Any] = {}
        self.device = _device_of(read[: self._given], inputs, outs) or (read[0].device if read else default_device())
        self.sources: list[Any] = [as_source(data, name, self.device, read) for name, data in inputs.items()]
        if len(read) > 1 and self._buffers() > self.device.limits.max_buffers - 2 - len(inputs):
            self.sources = [self._packed(source) for source in self.sources]

    def allocate(self, shape: tuple[int, ...], element: ValueType) -> Sink:
        """A new sink. Where a kernel could run out of bindings, the arrays of a tuple share a buffer."""
        if not isinstance(element, Aggregate) or element.kind != "tuple":
            return empty(shape, element, device=self.device)
        columns, held = _column_types(element), self._buffers()
        if held + max(held, len(columns)) + len(self.sources) + 1 > self.device.limits.max_buffers:
            arrays = _carve([(shape, column) for column in columns], self.device)
        else:
            arrays = [empty(shape, column, device=self.device) for column in columns]
        return _nest(element, iter(arrays))

    def output(
        self,
        out: Any,
        shape: tuple[int, ...],
        element: ValueType,
        name: str = "out",
        *,
        in_place: Any = None,
        partly: bool = False,
    ) -> Sink:
        """The sink for a result: contiguous unless it has one axis, and apart from all inputs.

        The exception is that it may be exactly the source `in_place`. With `partly`, it starts with `out`'s contents.
        """
        if out is None:
            return self.allocate(shape, element)
        _check_out(out, shape, element, name)
        arrays = columns_of(out)
        if self._can_write(arrays, in_place):
            sink = each(lambda array: array if array.shape == shape else array.reshape(shape), out)
        else:
            sink = self.allocate(shape, element)
            if partly:
                for scratch, given in zip(columns_of(sink), arrays, strict=True):
                    scratch[...] = asarray(given, element_of(scratch), device=self.device)
        self._deliveries[id(sink)] = out
        return sink

    def finish(self, sink: Sink) -> Any:
        """What the caller gets: `out`, filled in; or else a single value, NumPy arrays or `Array`s."""
        out = self._deliveries.get(id(sink))
        if out is None:
            return each(self._result, sink)
        for written, given in zip(columns_of(sink), columns_of(out), strict=True):
            if isinstance(given, np.ndarray):
                given[...] = written.numpy().reshape(given.shape)
            elif written._storage is not given._storage:
                given[...] = written.reshape(given.shape)
        return out

    def _result(self, array: Array) -> Any:
        if not array.shape:
            return single_value(array)
        return array.numpy() if self.on_host else array

    def _buffers(self) -> int:
        return len({id(array._storage) for array in self._read})

    def _can_write(self, arrays: list[Any], in_place: Any) -> bool:
        if not all(isinstance(a, Array) and (len(a.shape) == 1 or a._kind.layout == "contiguous") for a in arrays):
            return False
        held, written = self._buffers(), {id(array._storage) for array in arrays}
        if len(written) > 1 and held + max(held, len(written)) + len(self.sources) + 1 > self.device.limits.max_buffers:
            return False
        touched = [array for array in self._read if id(array._storage) in written]
        if not touched:
            return True
        twins = list(in_place._sources) if type(in_place) is Zip else [in_place]
        self.is_in_place = len(touched) == len(twins) == len(arrays) and all(map(_is_same_view, twins, arrays))
        return self.is_in_place

    def _packed(self, source: Source) -> Source:
        """The source with its arrays copied into as few buffers as hold them."""
        arrays: list[Array] = []
        _collect(source, arrays)
        if len({id(array._storage) for array in arrays}) < 2:
            return source
        copies = _carve([(array.shape, element_of(array)) for array in arrays], self.device)
        for copy, array in zip(copies, arrays, strict=True):
            copy[...] = array
            self._read[[held is array for held in self._read].index(True)] = copy
        return _rebuilt(source, iter(copies))


def as_source(data: Any, name: str, device: Device, uploaded: list[Array] | None = None) -> Source:
    """Uploads host data, and zips tuples."""
    if isinstance(data, Array | View):
        return data
    if isinstance(data, tuple) and not any(map(np.isscalar, data)):
        if not data:
            raise ValueError(f"{name} is an empty tuple: it needs at least one array")
        sources = tuple(as_source(item, f"{name}[{k}]", device, uploaded) for k, item in enumerate(data))
        for k, source in enumerate(sources):
            if source.shape != sources[0].shape:
                raise ValueError(f"{name}[0] has shape {sources[0].shape}, but {name}[{k}] has {source.shape}")
        return Zip(sources)
    try:
        array = asarray(data, device=device)
    except (TypeError, ValueError, OverflowError) as error:
        kind = next(kind for kind in (TypeError, ValueError, OverflowError) if isinstance(error, kind))
        raise kind(f"{name}: {error}") from None
    if uploaded is not None:
        uploaded.append(array)
    return array


def device_for(inputs: dict[str, Any]) -> Device:
    """The device of the arrays among the inputs, or else the default."""
    arrays: list[Array] = []
    _collect(tuple(inputs.values()), arrays)
    return _device_of(arrays, inputs, None) or default_device()


def each(function: Callable[[Array], Any], sink: Sink) -> Any:
    """Maps over a sink's arrays, keeping its structure."""
    return tuple(each(function, item) for item in sink) if isinstance(sink, tuple) else function(sink)


def columns_of(sink: Sink) -> list[Any]:
    return [column for item in sink for column in columns_of(item)] if isinstance(sink, tuple) else [sink]


def reading(sink: Sink) -> Source:
    """A sink as a source."""
    return Zip(tuple(map(reading, sink))) if isinstance(sink, tuple) else sink


def flat_sink(sink: Sink) -> Sink:
    if isinstance(sink, tuple):
        return tuple(map(flat_sink, sink))
    return sink if len(sink.shape) == 1 else sink.reshape(sink.size)


def single_value(array: Array) -> Any:
    """The one element of an array, as a NumPy scalar, vector or struct."""
    element, data = array._kind.element, array.numpy()
    if not isinstance(element, Aggregate):
        return data.flat[0]
    value = data.reshape(element.shape) if element.shape else data.flat[0]
    return host_value(element, iter(host_leaves(value, element)))


def arrays_in(operand: Any) -> list[Array]:
    """The arrays behind a source, a sink or a tuple of them."""
    arrays: list[Array] = []
    _collect(operand, arrays)
    return arrays


def _collect(data: Any, arrays: list[Array]) -> bool:
    """Adds the arrays behind `data`, and says whether any part of it is an `Array` or a view."""
    if isinstance(data, Array):
        arrays.append(data)
        return True
    if isinstance(data, View):
        _collect(data._sources, arrays)
        return True
    return isinstance(data, tuple) and sum(_collect(item, arrays) for item in data) > 0


def _device_of(arrays: list[Array], inputs: dict[str, Any], outs: Any) -> Device | None:
    if outs is not None:
        _collect(outs, arrays)
    for array in arrays[1:]:
        if array.device is not arrays[0].device:
            named = inputs | {"out": outs}
            places = dict.fromkeys(f"{name} on {a.device}" for name, data in named.items() for a in arrays_in(data))
            raise ValueError(f"arrays from two devices in one call: {', '.join(places)}; move some with .to(device)")
    return arrays[0].device if arrays else None


def _check_out(out: Any, shape: tuple[int, ...], element: ValueType, name: str) -> None:
    if isinstance(element, Aggregate) and element.kind == "tuple":
        if not isinstance(out, tuple) or len(out) != len(element.items):
            raise TypeError(f"{name} must be a tuple of {len(element.items)} arrays, for elements of {element}")
        for k, (item, item_type) in enumerate(zip(out, element.items, strict=True)):
            _check_out(item, shape, item_type, f"{name}[{k}]")
        return
    if not isinstance(out, Array | np.ndarray):
        raise TypeError(f"{name} must be an Array or a NumPy array, not {type(out).__name__}")
    given_shape = out.shape
    if isinstance(out, Array):
        given: ValueType | None = out._kind.element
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


def _is_same_view(a: Any, b: Array) -> bool:
    return isinstance(a, Array) and a._storage is b._storage and a._kind is b._kind and a._words == b._words


def _column_types(element: ValueType) -> list[ValueType]:
    if isinstance(element, Aggregate) and element.kind == "tuple":
        return [column for item in element.items for column in _column_types(item)]
    return [element]


def _nest(element: ValueType, arrays: Iterator[Array]) -> Sink:
    if isinstance(element, Aggregate) and element.kind == "tuple":
        return tuple(_nest(item, arrays) for item in element.items)
    return next(arrays)


def _rebuilt(source: Source, arrays: Iterator[Array]) -> Source:
    if isinstance(source, Array):
        return next(arrays)
    return source._over(tuple(_rebuilt(inner, arrays) for inner in source._sources), source.shape)


def _carve(wanted: list[tuple[tuple[int, ...], ValueType]], device: Device) -> list[Array]:
    """Arrays of these shapes and types, in as few buffers as the device allows."""
    limit = min(device.limits.max_array_bytes, 2**31 - WIDEST_ACCESS)
    arrays: list[Array] = []
    while len(arrays) < len(wanted):
        places, end = [], 0
        for shape, element in wanted[len(arrays) :]:
            size = math.prod(shape) * element.size
            if end + size > limit or not size:
                break
            places.append((end, size, shape, element))
            end += size + -size % WIDEST_ACCESS
        if not places:
            arrays.append(empty(*wanted[len(arrays)], device=device))
            continue
        block = empty((end,), U8, device=device)
        arrays += [block[at : at + size].view(element).reshape(shape) for at, size, shape, element in places]
    return arrays
