"""OpenCL C, run through pyopencl's loader. `backend` is the way in.

- Code: `emitter` and its `spellings` and `subgroups`. NVIDIA's inline PTX is in `clike/`.
- Driver: `native` (bindings), `physical` and `unregistered` (discovery), `device`, `stream`, `memory`,
  `program`, `sharing`.
"""
