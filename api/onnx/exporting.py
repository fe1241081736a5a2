"""Records one run of a graph, and exports that to the browser."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import cast

from shoal.dsl.diagnostics import UnsupportedError
from shoal.export.bundle import export_recording
from shoal.onnx.graph import Graph
from shoal.onnx.interpreter import run_graph
from shoal.onnx.tensors import Tensor, as_array, as_tensor, require_dtype
from shoal.runtime.array.arrays import Array
from shoal.runtime.device.api import device
from shoal.runtime.device.hooks import CommandHook, only_hooks
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.graph.recording import record
from shoal.stdlib.core.creation import asarray


class _NoReadBacks(CommandHook):
    allows_deferral = True

    def read_back(self, storage: Storage, offset: int, size: int) -> None:
        raise UnsupportedError("this model can't be exported: it has a shape or a branch that depends on the data")


def export_graph(
    graph: Graph,
    examples: Sequence[Tensor],
    frozen: Sequence[bool],
    output_names: Sequence[str],
    folder: str | os.PathLike[str],
) -> None:
    """Exports a run on the default device, which is portable. The examples that are `frozen` stay on the host."""
    inputs: dict[str, Array] = {}
    given = list(examples)
    for k, value in enumerate(graph.inputs):
        if value and not frozen[k]:
            require_dtype(given[k].dtype)
            inputs[value.name] = asarray(given[k])
            given[k] = as_tensor(inputs[value.name])
    with only_hooks(_NoReadBacks()):
        run_graph(graph, given)  # this also builds the library's tables, whose uploads can't be recorded
    device().synchronize()
    with record() as step:
        results = [asarray(as_array(result)) for result in cast("list[Tensor]", run_graph(graph, given))]
        # An export wants all its ports used, even an input that the model ignores, or an output that is constant.
        used = step._recorder.storages()
        outputs = [array if array._storage in step._recorder.fresh else asarray(array.copy()) for array in results]
        for array in inputs.values():
            if array._storage not in used:
                asarray(array.copy())
    export_recording(step._recorder, folder, inputs, dict(zip(output_names, outputs, strict=True)), is_stateless=True)
