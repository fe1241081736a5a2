"""Devices, arrays and launches. Internal: the public names are in `shoal`.

- `device/`: opening a device, its memory pool, its kernels' errors, and hooks on its commands
- `array/`: `Array`, its layouts and types, and other libraries' arrays
- `graph/`: capturing commands, and replaying them
- `jit/`: `@kernel`, its cache of specialisations, launchers and the autotuner
- `autodiff/`: the tape and the backward pass
- `serialization/`: pickling arrays and kernels
"""

__shoal_trusted__ = True  # see `dsl/trust.py`
