"""NumPy's own functions, answered on the device when they are given an `Array` or a lazy view.

`dispatch` serves NumPy's protocols from the table in `core/operations.py`. The other files add their functions to that
table, and follow the chapters of NumPy's reference:

- `manipulation`: creating, reshaping, joining and rearranging arrays
- `mathematics`: products, differences, statistics and closeness
- `searching`: sorting, searching and counting
- `ufunc_methods`: `reduce`, `accumulate` and `at`
"""
