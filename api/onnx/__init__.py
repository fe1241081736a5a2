"""Runs ONNX models on any device, and exports them to browsers. It needs the extra `onnx`.

| Step | Module |
|---|---|
| The file and its external data are read | `files` |
| Nodes become a `graph`, with functions inlined and constants folded | `importer` |
| Known subgraphs become fused nodes | `fusion`, by `patterns` |
| Each node calls one of the `operators`, on the host if all that it reads is there | `interpreter`, `tensors` |
| Types that no device has are held in wider ones | `narrow_types` |
| A repeated shape is recorded once, and then replayed | `replay` |
| A run on a portable device becomes a browser module | `exporting` |
"""

from importlib.util import find_spec as _find_spec

if _find_spec("onnx") is None:
    raise ModuleNotFoundError("shoal.onnx needs the onnx package: pip install 'shoal[onnx]'", name="onnx")

from shoal.onnx.backend_api import ShoalBackend as backend
from shoal.onnx.graph import Port
from shoal.onnx.model import Model, load

__all__ = ["Model", "Port", "backend", "load"]
__shoal_trusted__ = True
