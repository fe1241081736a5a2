"""Reverse-mode differentiation of a kernel, as a transform of its IR. `derivative.py` runs these stages in order.

| Module | Stage |
|---|---|
| `normal_form`, `unpacking` | Gives loops one exit, operations immutable operands, and floats their own accesses |
| `activity` | Finds what depends on the differentiated input, and refuses what has no derivative |
| `bases` | Finds the eigenvectors whose gradient has to be refused, at run time, if their values repeat |
| `restoring` | Decides, for each value that the reverse sweep may need, whether to recompute or to store it |
| `reverse`, `partials` | Writes the reverse sweep, which adds to a *shadow* of each memory |
| `stack` | Writes the kernel that stores values on a stack for each thread, and the pops in the reverse sweep |
| `affine`, `shadows` | For one launch: removes the atomics that its threads' addresses don't need |
| `slices`, `interchange`, `stencils` | Moves contended additions to kernels that sum them in registers |
| `summing_loops` | Reorders the loops that only sum, and shares their trips among more threads |
| `footprints` | Finds the bytes that a launch can reach, so that the tape keeps no others |
"""
