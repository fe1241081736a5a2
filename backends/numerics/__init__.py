"""One arithmetic on every backend: the passes that turn the language's operations into those that emitters spell.

- In order: `narrow` (8 and 16 bits), `arithmetic`, `int64_emulation`, `optimization_barrier`.
- `arithmetic` applies `integer_rules` and `float_rules` through `lowering`. They call functions in the kernel language:
  `polyfills/`, and the math library in `elementary/`.
"""
