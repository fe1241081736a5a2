"""CUDA C++, compiled by NVRTC and run in a GPU's primary context. `backend` is the way in.

- Code: `emitter` and its `spellings`; `targets`; `compiler` (NVRTC) and `line_info`.
- Driver: `native` (bindings), `physical` (discovery), `device`, `stream`, `memory`, `program`, `graph`, `timers`,
  `sharing`.
"""
