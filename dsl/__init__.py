"""The kernel language, from Python source to IR. It knows no driver.

- `front/` compiles a function's syntax tree, `builtins/` the calls that have no source; `ir/` is what they give, and
  `analysis/` checks it.
- `scalars`, `types`, `vectors`, `structs`: value types. `arguments`: array types. `target`: what a device can do.
- `language` and `intrinsics` gather the public builtins. `trust` marks Shoal's own kernel code.
- `complex_math`: the functions of complex numbers, in the kernel language.
- `diagnostics`: errors and source positions. `gc_pause`: a speed-up for compiling.
"""

import time

IMPORTED_NS = time.time_ns()  # a source file that has changed since then may not be the one that is running
__shoal_trusted__ = True  # see `dsl/trust.py`
