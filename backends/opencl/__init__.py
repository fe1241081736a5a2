"""OpenCL C, run through pyopencl's loader. `backend` is the way in.

- Code: `emitter` and its `spellings`. NVIDIA's inline PTX is in `clike/`.
- Driver: `native` (bindings), `physical` (discovery), `device`, `stream`, `memory`, `program`, `sharing`.
"""
