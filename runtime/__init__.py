"""Devices, arrays and launches. Internal: the public names are in `shoal`.

- `device/`: opening a device, its memory pool, its kernels' errors, and hooks on its commands
- `array/`: `Array`, its layouts and types, and other libraries' arrays
- `graph/`: recording and profiling commands
- `jit/`: `@kernel`, its cache of specialisations, launchers and the autotuner
- `serialization/`: pickling arrays and kernels
"""

__shoal_trusted__ = True  # see `dsl/trust.py`
