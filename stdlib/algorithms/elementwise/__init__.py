"""Functions of elements, applied to whole arrays with broadcasting.

- `ufuncs`: `@elementwise`, and `apply`, which infers the result's type and launches
- `array_operators`: Python's operators and NumPy's ufuncs, which are fused where they can be
- `mask_arithmetic`: `+`, `*` and `abs` on booleans, where NumPy and the kernel language differ
"""
