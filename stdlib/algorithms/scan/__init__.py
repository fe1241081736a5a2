"""Prefix scans, and the stream compactions and keyed operations that are built on them.

- `api`, `select`, `by_key`: the public functions. Each describes its work as a `ScanProblem`.
- `problems`, `by_key_problems`, `flags`: what the problems read, combine and write.
- `dispatch`: the policies, and the choice between the two algorithms.
- `kernels`, `look_back`: the single-pass scan with decoupled look-back.
- `reduce_then_scan`: the two-pass scan, for CPUs and for work in place. `strided_axis` is the same down columns.
- `span_scan`: one subgroup's scan of consecutive items, which all of these use.
"""
