"""NumPy's own functions, answered on the device when they are given an `Array`."""
