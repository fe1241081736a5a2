"""The operands of one library call: their device, their upload, and the delivery of results to the caller.

An `Input` is an `Array` or a lazy view; a tuple of arrays becomes one `Zip`. An `Output` is an `Array` or a tuple of
outputs. Kernels write it with `put`, and it is the caller's `out` itself wherever that is safe.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from shoal.dsl.types import Aggregate, ValueType
from shoal.runtime.array.arrays import Array, allocate
from shoal.runtime.array.interop.foreign_arrays import is_cuda_tensor, is_foreign
from shoal.runtime.array.layout import contiguous
from shoal.runtime.array.output_overlap import require_apart
from shoal.runtime.device.api import Device
from shoal.runtime.device.api import device as default_device
from shoal.runtime.device.deferral import finish_reading
from shoal.runtime.device.hooks import active_hooks
from shoal.stdlib.core.captured_arrays import reachable_arrays
from shoal.stdlib.core.creation import asarray, empty
from shoal.stdlib.core.hints import (
    Shape,
)
from shoal.stdlib.core.operator_traits import NAMED, is_tuple
from shoal.stdlib.core.outputs import (
    Output,
    check_out,
    columns_of,
    each,
    flat_output,
    is_same_view,
    reading,
    single_value,
)
from shoal.stdlib.core.packing import carve, column_types, nest, rebuilt
from shoal.stdlib.core.views import Input, View, Zip, element_of

__all__ = [
    "LibraryCall",
    "Output",
    "arrays_in",
    "as_input",
    "columns_of",
    "device_for",
    "each",
    "finish_reading_operands",
    "flat_output",
    "reading",
    "single_value",
]

_AMPLE_BINDINGS = 32  # with this many bindings, captured arrays are not worth looking for


class LibraryCall:
    """One call of an algorithm, which asks it for an `output` to write, and then returns what `finish` makes of that.

    It takes the data by argument name, whatever the user passed to be written, and the user's functions (or None).
    Afterwards `inputs` has each `Input` in order, all on `device`. `on_host` says that they all came from the host.
    """

    __slots__ = ("_expected_columns", "_functions", "_read", "_user_outs", "device", "inputs", "is_in_place", "on_host")

    def __init__(self, inputs: Mapping[str, object], outs: object = None, functions: tuple[object, ...] = ()) -> None:
        self._functions = functions
        self._user_outs: dict[int, tuple[Any, Output]] = {}
        self._expected_columns = 0
        self.is_in_place = False
        self.inputs: list[Any] = [*inputs.values()]
        if len(inputs) == 1 and type(only := self.inputs[0]) is Array and (outs is None or _are_all_none(outs)):
            self._read, self.device, self.on_host = [only], only._storage.device, False
            return
        if isinstance(outs, tuple):
            require_apart(outs)
        read: list[Array] = []
        self._read = read
        self.on_host = not _collect(tuple(self.inputs), read)
        self.device = _device_of(read[:], inputs, outs) or self._captured_device()
        self.inputs = [as_input(data, name, self.device, read) for name, data in inputs.items()]
        if len(read) > 1 and self._buffers() > self.device.limits.max_buffers - 2 - len(inputs):
            self.inputs = [self._packed(source) for source in self.inputs]

    def expect(self, *elements: ValueType) -> None:
        """Says that one kernel writes all these results, so that each leaves bindings for the others."""
        self._expected_columns = sum(len(column_types(element)) for element in elements)

    def allocate(self, shape: Shape, element: ValueType) -> Output:
        """A new output. Where a kernel could run out of bindings, the arrays of a tuple share a buffer."""
        if not is_tuple(element):
            return allocate(self.device, contiguous(element, shape))
        columns = column_types(element)
        if self.lacks_bindings(len(columns)):
            arrays = carve([(shape, column) for column in columns], self.device)
        else:
            arrays = [empty(shape, column, device=self.device) for column in columns]
        return nest(element, iter(arrays))

    def output(
        self,
        out: Any,
        shape: Shape,
        element: ValueType,
        name: str = "out",
        *,
        in_place: Input | None = None,
        partly: bool = False,
    ) -> Output:
        """The output for a result: contiguous unless it has one axis, and apart from all inputs.

        The exception is that it may be exactly the input `in_place`. With `partly`, it starts with `out`'s contents.
        """
        if out is None:
            return self.allocate(shape, element)
        check_out(out, shape, element, name)
        arrays = columns_of(out)
        if self._can_write(arrays, in_place):
            output: Output = each(lambda array: array if array.shape == shape else array.reshape(shape), out)
            for hook in () if partly or self.is_in_place else active_hooks():
                for array in arrays:
                    hook.discarded(array)
        else:
            output = self.allocate(shape, element)
            if partly:
                for scratch, given in zip(columns_of(output), arrays, strict=True):
                    scratch[...] = asarray(given, element_of(scratch), device=self.device)
        self._user_outs[id(output)] = out, output  # held, so that its id stays its own
        return output

    def finish(self, output: Output) -> Any:
        """What the caller gets: `out`, filled in; or else a single value, NumPy arrays or `Array`s."""
        out = self._user_outs.get(id(output), (None,))[0]
        if out is None:
            return each(self._result, output) if isinstance(output, tuple) else self._result(output)
        if out is output:
            return out
        for written, given in zip(columns_of(output), columns_of(out), strict=True):
            if isinstance(given, np.ndarray):
                given[...] = written.numpy().reshape(given.shape)
            elif written._storage is not given._storage:
                given[...] = written.reshape(given.shape)
        return out

    def _result(self, array: Array) -> object:
        if not array.shape:
            return single_value(array)
        return array.numpy() if self.on_host else array

    def _captured(self) -> list[Array] | None:
        """The arrays that the call's functions read, and those of its views."""
        functions = [function for function in self._functions if function is not None and id(function) not in NAMED]
        for source in self.inputs:
            if isinstance(source, View):
                functions += source._functions()
        elements = [of for array in self._read if isinstance(of := array._array_type.element, Aggregate)]
        return reachable_arrays([*functions, *elements]) if functions or elements else []  # structs have methods

    def _captured_device(self) -> Device:
        captured = self._captured()
        return captured[0].device if captured else default_device()

    def _buffers(self) -> int:
        """The number of bindings that the inputs take."""
        captured = self._captured() if self.device.limits.max_buffers < _AMPLE_BINDINGS else None
        return len({id(array._storage) for array in (*self._read, *(captured or ()))})

    def lacks_bindings(self, written: int) -> bool:
        """Whether a kernel that reads the inputs and writes that many arrays could bind too many buffers."""
        held = self._buffers()
        return held + max(held, written, self._expected_columns) + len(self.inputs) + 1 > self.device.limits.max_buffers

    def _can_write(self, arrays: list[Any], in_place: Input | None) -> bool:
        """Whether a kernel can write the user's arrays directly. Sets `is_in_place` if they are that very input."""
        if not all(
            isinstance(a, Array) and (len(a.shape) == 1 or a._array_type.layout == "contiguous") for a in arrays
        ):
            return False
        written, captured = {id(array._storage) for array in arrays}, self._captured()
        if captured is None or any(id(array._storage) in written for array in captured):
            return False
        if len(written) > 1 and self.lacks_bindings(len(written)):
            return False
        touched = [array for array in self._read if id(array._storage) in written]
        if not touched:
            return True
        originals = list(in_place._sources) if type(in_place) is Zip else [in_place]
        self.is_in_place = len(touched) == len(originals) == len(arrays) and all(map(is_same_view, originals, arrays))
        return self.is_in_place

    def _packed(self, source: Input) -> Input:
        """The input with its arrays copied into as few buffers as hold them."""
        arrays: list[Array] = []
        _collect(source, arrays)
        if len({id(array._storage) for array in arrays}) < 2:
            return source
        copies = carve([(array.shape, element_of(array)) for array in arrays], self.device)
        for copy, array in zip(copies, arrays, strict=True):
            copy[...] = array
            self._read[[held is array for held in self._read].index(True)] = copy
        return rebuilt(source, iter(copies))


def as_input(data: Any, name: str, device: Device, uploaded: list[Array] | None = None) -> Input:
    """Uploads host data, and zips tuples."""
    if isinstance(data, Array | View):
        return data._plain if isinstance(data, Array) else data
    if isinstance(data, tuple) and not any(np.isscalar(item) and not is_foreign(item) for item in data):
        if not data:
            raise ValueError(f"{name} is an empty tuple: it needs at least one array")
        sources = tuple(as_input(item, f"{name}[{k}]", device, uploaded) for k, item in enumerate(data))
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


def device_for(inputs: Mapping[str, object]) -> Device:
    """The device of the arrays among the inputs, or else the default."""
    arrays: list[Array] = []
    _collect(tuple(inputs.values()), arrays)
    return _device_of(arrays, inputs, None) or default_device()


def arrays_in(operand: object) -> list[Array]:
    """The arrays behind an input, an output or a tuple of them."""
    arrays: list[Array] = []
    _collect(operand, arrays)
    return arrays


def finish_reading_operands(*operands: object) -> None:
    """`finish_reading` for the arrays behind those operands that are arrays or views."""
    finish_reading([array._storage for x in operands if isinstance(x, Array | View) for array in arrays_in(x)])


def _collect(data: object, arrays: list[Array]) -> bool:
    """Adds the arrays behind `data`, and says whether any part of it is an `Array`, a view or a CUDA tensor."""
    if isinstance(data, Array):
        arrays.append(data)
        return True
    if isinstance(data, View):
        _collect(data._sources, arrays)
        return True
    return sum(_collect(item, arrays) for item in data) > 0 if isinstance(data, tuple) else is_cuda_tensor(data)


def _device_of(arrays: list[Array], inputs: Mapping[str, object], outs: object) -> Device | None:
    if outs is not None:
        _collect(outs, arrays)
    for array in arrays[1:]:
        if array.device is not arrays[0].device:
            named = {**inputs, "out": outs}
            devices = dict.fromkeys(f"{name} on {a.device}" for name, data in named.items() for a in arrays_in(data))
            raise ValueError(f"arrays from two devices in one call: {', '.join(devices)}; move some with .to(device)")
    return arrays[0].device if arrays else None


def _are_all_none(outs: object) -> bool:
    """Whether this is the `(out, count_out)` of a call that was given neither: a quick test for that case."""
    return type(outs) is tuple and len(outs) == 2 and outs[0] is None and outs[1] is None
