"""ONNX's standard interface to a runtime, through which its own tests run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from shoal.dsl.diagnostics import DeviceError
from shoal.onnx.model import Model, load
from shoal.runtime.device.api import Device
from shoal.runtime.device.api import device as find_device


class ShoalBackendRep(BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes the inputs in order or by name. The result can be indexed both ways too."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) > len(self.model.inputs):
                raise TypeError(f"the model takes {len(self.model.inputs)} inputs, not {len(listed)}")
            inputs = dict(zip(self.model.inputs, listed, strict=False))
        outputs = self.model(**inputs)
        return namedtupledict("Outputs", [*outputs])(*outputs.values())


class ShoalBackend(Backend):
    """A `device` is one of Shoal's specs, or ONNX's "CUDA". ONNX's default, "CPU", stands for Shoal's default."""

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **options: Any) -> ShoalBackendRep:
        return ShoalBackendRep(load(model, device=_device(device)))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        types = {name: helper.np_dtype_to_tensor_dtype(np.asarray(data).dtype) for name, data in given.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_tensor_value_info(name, code, None) for name, code in types.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid(node.domain, options.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device).run(given)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            _device(device)
        except (DeviceError, ValueError):
            return False
        return True


def _device(spec: str | Device) -> Device:
    return find_device(None if spec == "CPU" else spec.lower() if isinstance(spec, str) else spec)
