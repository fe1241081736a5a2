"""OpenCL C, run through pyopencl's loader. `backend` is the way in.

- Code: `emitter` and its `spellings`; `ptx` and `matrices` for NVIDIA.
- Driver: `native` (bindings), `physical` (discovery), `device`, `stream`, `memory`, `program`, `sharing`.
"""
