"""Functions of elements, applied to whole arrays with broadcasting.

- `ufuncs`: `@elementwise`, and `apply`, which infers the result's type and launches
- `array_operators`: Python's operators and NumPy's ufuncs, with a fast path for contiguous operands
- `mask_arithmetic`: `+`, `*` and `abs` on booleans, where NumPy and the kernel language differ
"""
