"""Arrays on a device.

- `arrays`: `Array`; `numpy_protocols`: its operators and NumPy's dispatch; `printing`: its `repr`
- `upcalls`: the seam through which those reach the library
- `layout`: shapes, strides and the arithmetic of views
- `dtypes`: element types, and converting host data to them
- `transfers`: uploads, downloads, clears and copies
- `output_overlap`: the check that a call's outputs don't alias
- `interop/`: other libraries' arrays
"""
