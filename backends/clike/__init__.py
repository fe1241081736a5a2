"""The emitters' shared base. A C-like language is a `Dialect` and a table of spellings.

- `writer` emits statements, `expressions` values, `addresses` byte offsets, `comments` the Python lines behind them.
- `dialect` is what a language overrides, `forms` its templates and operator precedence, `names` its identifiers.
- `c_dialect` is the base of OpenCL C and CUDA C++, and `ptx` and `tensor_cores` are their inline assembly.
- `variables` (liveness and expression folding) and `memory_usage` are the analyses that they need.
"""
