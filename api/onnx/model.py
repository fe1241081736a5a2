"""`load` and `Model`."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from onnx import ModelProto

from shoal.dsl.diagnostics import UnsupportedError
from shoal.dsl.scalars import kind_of
from shoal.onnx.exporting import export_graph
from shoal.onnx.files import read_model
from shoal.onnx.graph import Port
from shoal.onnx.importer import import_model, port_of
from shoal.onnx.replay import Runner
from shoal.onnx.tensors import Data, DType, Tensor, as_tensor, converted, is_on_host, on_host, require_dtype
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.interop.foreign_arrays import is_cuda_tensor
from shoal.runtime.device.api import Device, DeviceLike
from shoal.runtime.device.api import device as find_device
from shoal.runtime.device.error_ownership import library_call
from shoal.stdlib.core.creation import asarray
from shoal.stdlib.core.views import View


def load(path_or_model: str | os.PathLike[str] | bytes | ModelProto, *, device: DeviceLike = None) -> Model:
    """Prepares an ONNX model for a device. One `UnsupportedError` names every operator and type that it lacks."""
    return Model(*read_model(path_or_model), find_device(device))


class Model:
    """An ONNX model on a device. Make one with `load`. `inputs` and `outputs` have a `Port` for each name, in order."""

    def __init__(self, proto: ModelProto, path: Path | None, device: Device) -> None:
        self.device = device
        self._ports = {value.name: port_of(value.type) for value in proto.graph.input}
        self.outputs = {value.name: port_of(value.type) for value in proto.graph.output}
        self._output_names = [value.name for value in proto.graph.output]
        with device:
            graph = import_model(proto, path)
            for port in (*self._ports.values(), *self.outputs.values()):
                if port.dtype:
                    require_dtype(port.dtype)
        self.inputs = {value.name: self._ports[value.name] for value in filter(None, graph.inputs)}
        # An input with an initializer is folded as a constant, so a call that gives it needs another import.
        # Unless the model was read from a file, that is of a copy, as the caller may go on to edit it.
        has_defaults = len(self._ports) > len(self.inputs)
        self._source = (proto if path else copy.deepcopy(proto), path) if has_defaults else None
        self._runners = {frozenset[str](): Runner(graph)}

    def __call__(self, /, **inputs: object) -> dict[str, Any]:
        """The outputs by name: NumPy arrays if all the inputs are on the host, and else `Array`s."""
        with self.device:
            return dict(zip(self._output_names, _run(self, *inputs.values(), names=[*inputs]), strict=True))

    def export(self, folder: str | os.PathLike[str], /, **example_inputs: object) -> None:
        """Writes an ES module that runs the model in a browser, on inputs with the shapes of these."""
        with self.device:
            runner, given = self._bind(example_inputs)
        if not runner.is_recordable(given):
            raise UnsupportedError("an export's inputs and outputs can't be sequences, optional, or of narrow types")
        tensors = [on_host(data) for data in cast("list[Tensor]", given)]
        with find_device(f"{str(self.device).partition('+')[0]}+portable"):
            export_graph(runner.graph, tensors, runner.frozen(tensors), self._output_names, folder)

    def _bind(self, inputs: Mapping[str, object]) -> tuple[Runner, list[Data]]:
        if unknown := [name for name in inputs if name not in self._ports]:
            raise TypeError(f"the model has no input {unknown[0]!r}: its inputs are {[*self.inputs]}")
        if missing := [name for name, port in self.inputs.items() if name not in inputs and not port.is_optional]:
            raise TypeError(f"the model's inputs {missing} are missing")
        overridden = frozenset(inputs.keys() - self.inputs.keys())
        if overridden not in self._runners:
            assert self._source
            self._runners[overridden] = Runner(import_model(*self._source, overridden))
        runner = self._runners[overridden]
        names = [value.name for value in filter(None, runner.graph.inputs)]
        return runner, [_checked(name, inputs.get(name), self._ports[name]) for name in names]

    def __repr__(self) -> str:
        return f"<ONNX model from {[*self.inputs]} to {[*self.outputs]} on {self.device}>"


@library_call
def _run(model: Model, *inputs: object, names: list[str]) -> tuple[object, ...]:
    runner, given = model._bind(dict(zip(names, inputs, strict=True)))
    items = [item for data in given for item in (data if isinstance(data, list) else [data])]
    return tuple(runner(given, to_host=all(map(is_on_host, items))))


def _checked(name: str, data: object, port: Port) -> Data:
    if data is None and port.is_optional:
        return None
    if not port.is_sequence:
        return _checked_tensor(name, data, port)
    if not isinstance(data, list | tuple):
        raise TypeError(f"input {name!r} is a sequence, so it must be a list of arrays, not {type(data).__name__}")
    return [_checked_tensor(name, item, port) for item in data]


def _checked_tensor(name: str, data: object, port: Port) -> Tensor:
    if isinstance(data, Array | View) or is_cuda_tensor(data):
        tensor = as_tensor(asarray(data, device=find_device()))
    else:
        tensor = np.asarray(data)
    if port.shape is not None and (
        tensor.ndim != len(port.shape)
        or any(
            isinstance(wanted, int) and wanted != size for wanted, size in zip(port.shape, tensor.shape, strict=True)
        )
    ):
        raise ValueError(f"input {name!r} has the shape {tensor.shape}, but the model takes {port.shape}")
    if port.dtype is None or port.dtype == tensor.dtype:
        return tensor
    if not _converts(tensor, port.dtype, is_typed=hasattr(data, "dtype")):
        raise TypeError(f"input {name!r} holds {tensor.dtype}, but the model takes {port.dtype}")
    return converted(tensor, port.dtype)


def _converts(tensor: Tensor, dtype: DType, is_typed: bool) -> bool:
    """Floats convert to other floats, Python's integers to floats too, and integers to a type that holds them."""
    given, wanted = kind_of(tensor.dtype), kind_of(dtype)
    if wanted == "f":
        return given == "f" or (given in "iu" and not is_typed)
    if given not in "iu" or wanted not in "iu":
        return not (is_typed or tensor.size)
    return np.can_cast(tensor.dtype, dtype) or (is_on_host(tensor) and np.array_equal(tensor.astype(dtype), tensor))
