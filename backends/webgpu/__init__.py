"""WGSL, run through wgpu. `backend` is the way in.

- Code: `emitter` and its `spellings`.
- Driver: `native` (bindings), `physical` and `probe` (discovery), `device`, `stream`, `memory`, `program`, `recording`.
- `abort_guard` survives the calls in which wgpu aborts the process.
"""
