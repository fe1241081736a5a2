"""Replay: the second run with a signature is recorded on fixed input buffers, and later ones are one submission."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from typing import cast

from shoal.onnx.graph import Graph, Value
from shoal.onnx.interpreter import run_graph
from shoal.onnx.narrow_types import is_narrow
from shoal.onnx.operators.registry import Role
from shoal.onnx.tensors import Data, Tensor, as_array, as_tensor, is_on_host, on_host, upload
from shoal.runtime.device.hooks import is_differentiating, is_recording
from shoal.runtime.graph.pooled_recording import PooledRecording
from shoal.stdlib.core.creation import asarray, empty

_MAX_SIGNATURES = 64
_MAX_KEPT_BYTES = 1 << 30  # in the recordings other than the latest
_MAX_PARAMETER_ELEMENTS = 64


class _RecordedRun:
    """One run of a graph, on a buffer for each input that isn't frozen into it."""

    def __init__(self, graph: Graph, tensors: Sequence[Tensor], frozen: Sequence[bool]) -> None:
        self._buffers = [None if is_set else empty(x.shape, x.dtype) for x, is_set in zip(tensors, frozen, strict=True)]
        self._fill(tensors)
        given = [x if buffer is None else as_tensor(buffer) for x, buffer in zip(tensors, self._buffers, strict=True)]
        self.recording = PooledRecording()
        with self.recording:
            self.outputs = run_graph(graph, given)

    def _fill(self, tensors: Sequence[Tensor]) -> None:
        for buffer, tensor in zip(self._buffers, tensors, strict=True):
            if buffer is not None:
                buffer[...] = tensor if is_on_host(tensor) else as_array(tensor)

    def replay(self, tensors: Sequence[Tensor]) -> None:
        self._fill(tensors)
        self.recording.replay()


class Runner:
    """Runs one graph on the default device, by replay where it can."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._parameters = _parameter_inputs(graph)
        self._has_plain_outputs = not any(
            port.is_sequence or port.is_optional or is_narrow(port.dtype) for port in graph.output_ports
        )
        # Least recently used first. A flag in place of a run says whether the next one is to be recorded.
        self._runs: dict[Hashable, _RecordedRun | bool] = {}
        self._lock = threading.RLock()

    def __call__(self, inputs: Sequence[Data], to_host: bool) -> list[object]:
        """The outputs, in memory of their own."""
        if not self.is_recordable(inputs) or is_recording() or is_differentiating():
            return self._run_eagerly(inputs, to_host)
        tensors, frozen = cast("list[Tensor]", inputs), self.frozen(inputs)
        signature = tuple((x.dtype, x.shape, is_set and x.tobytes()) for x, is_set in zip(tensors, frozen, strict=True))
        with self._lock:
            run = self._runs.pop(signature, None)
            if isinstance(run, _RecordedRun):
                self._runs[signature] = run
                run.replay(tensors)
            elif run:
                run = _RecordedRun(self.graph, tensors, frozen)
                self._keep(signature, not run.recording.involved_host and run)
            else:
                self._keep(signature, run is None)
            if isinstance(run, _RecordedRun):
                return [_delivered(output, to_host) for output in run.outputs]
        return self._run_eagerly(inputs, to_host)

    def is_recordable(self, inputs: Sequence[Data]) -> bool:
        """Whether the inputs and outputs are all tensors, of types that the device has."""
        is_plain = all(not (x is None or isinstance(x, list) or is_narrow(x.dtype)) for x in inputs)
        return is_plain and self._has_plain_outputs

    def frozen(self, inputs: Sequence[Data]) -> list[bool]:
        """For each input, whether it stays on the host, as a part of the signature."""
        return [
            value in self._parameters
            and not (data is None or isinstance(data, list))
            and is_on_host(data)
            and data.size <= _MAX_PARAMETER_ELEMENTS
            for value, data in zip(self.graph.inputs, inputs, strict=True)
        ]

    def _run_eagerly(self, inputs: Sequence[Data], to_host: bool) -> list[object]:
        given = [data if frozen else _uploaded(data) for data, frozen in zip(inputs, self.frozen(inputs), strict=True)]
        return [_delivered(result, to_host) for result in run_graph(self.graph, given)]

    def _keep(self, signature: Hashable, run: _RecordedRun | bool) -> None:
        def kept_bytes() -> int:
            return sum(each.recording.nbytes for each in self._runs.values() if isinstance(each, _RecordedRun))

        while len(self._runs) >= _MAX_SIGNATURES or kept_bytes() > _MAX_KEPT_BYTES:
            del self._runs[next(iter(self._runs))]
        self._runs[signature] = run


def _parameter_inputs(graph: Graph) -> set[Value | None]:
    """The inputs that are only ever read as shapes, axes, conditions and the like."""
    as_data = set(graph.outputs)
    as_parameters: set[Value | None] = set()
    for node in graph.nodes:
        for k, value in enumerate(node.inputs):
            is_parameter = node.operator and node.operator.role(k) in (Role.KNOWN, Role.INTS)
            (as_parameters if is_parameter else as_data).add(value)
        as_data.update(value for subgraph in node.subgraphs() for value in subgraph.captures)
    return (as_parameters - as_data).intersection(graph.inputs)


def _uploaded(data: Data) -> Data:
    if isinstance(data, list):
        return [upload(item) if is_on_host(item) else item for item in data]
    return upload(data) if data is not None and is_on_host(data) else data


def _delivered(data: Data, to_host: bool) -> object:
    if data is None:
        return None
    if isinstance(data, list):
        return [_delivered(item, to_host) for item in data]
    if to_host:
        return data.copy() if is_on_host(data) else on_host(data)
    return asarray(as_array(data).copy())
