"""NumPy on the device: `shoal.numpy`, and NumPy's own functions when they are given an array of either kind.

The machinery, each file resting on those before it:

- `promotion`: NumPy 2's types, and host data stored with them
- `element_functions`, `ufunc_loops`: a ufunc's call, as casts and one of the library's operators
- `ndarray`: the array
- `functions`: the table of functions, and the pattern that each follows
- `ufunc_methods`, `ufuncs`: the ufunc objects, with `reduce`, `at` and the rest
- `dispatch`: NumPy's protocols, and the contents of the public namespaces

The other files fill the table, and follow the chapters of NumPy's reference.
"""
