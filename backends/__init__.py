"""The compiler's back end and the drivers: IR in, running program out. Internal.

- `build`: the list of passes, which gives a `build_result`. `interface`: what a backend provides.
  `registry`: every backend.
- `lower/` (meaning), `numerics/` (arithmetic), `optimize/` (speed), `workarounds/` (drivers' faults): the passes.
- `clike/`: the emitters' shared base. `support/`: the drivers'. `error_records`: the layout of the error buffer.
- `adjoint/`: reverse-mode differentiation of a kernel's IR.
- `vulkan/`, `opencl/`, `webgpu/`, `cuda/`, `sim/`: one backend each.
"""

__shoal_trusted__ = True  # see `dsl/trust.py`
