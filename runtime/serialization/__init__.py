"""Pickling of arrays, kernels and the functions that kernels call.

- `formats`: the format's version, arrays, and objects that go by name.
- `function_source`: a function as its source text and the values that it captures.
- `pickler`: the pickler that sends functions that way, nested inside any other.
- `callables`: kernels and elementwise functions.

Stored pickles name the `restore_` functions, so each goes on reading all its old formats.
"""
