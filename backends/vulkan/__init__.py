"""GLSL, compiled to SPIR-V and run through Vulkan. `backend` is the way in.

- Code: `emitter`, its `spellings` and `matrices`; `glslang` compiles it.
- Discovery: `native` (bindings), `instance`, `physical`, `tile_shapes`.
- Driver: `device`, `stream`, `barriers`, `memory`, `transfers`, `program`, `statistics`, `recording`, `sharing`.
"""
