"""Functions that the compiler implements itself. Each is a host stub, and a rule registered with `registry.compiles`.

- Python's and NumPy's: `python`, `mathematics`, `reductions`, `geometry`, `linear_algebra`, `complex_functions`.
- Kernel code behind those: `special_functions`, `decompositions`, `spectral_derivatives`.
- The language's: `threads` (ids, barrier), `lanes` (subgroups), `storage` (shared, local), `atomic`, `bits`.
- `shoal.intrinsics`: `metaprogramming`, `assumptions`, `alignment`, `native` (instructions), `tiles` (tensor cores).
- `derivatives`: choosing a value's derivative.
"""
