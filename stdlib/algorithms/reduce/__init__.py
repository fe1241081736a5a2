"""Reductions: of whole arrays, along axes, and of segments.

- `api`: the functions that take any operator. `numpy_api` and `variance`: those with NumPy's names.
- `dispatch`: sees an input as rows, and chooses among the `kernels`.
- `segmented`: the reduction of segments between offsets.
"""
