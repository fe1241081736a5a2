"""IR-to-IR passes that make a kernel faster and leave its meaning alone.

- Every kernel: `propagation` and `dead_code`; `loop_rerolling` where the driver compiles slowly.
- Large non-cooperative launches: `coarsening`, sized by `launch_policy`. Its steps are `if_conversion`,
  `index_analysis`, `versioning`, `unroll_and_jam` and `store_merging`.
- Loops with bounds checks that are left: `loop_versioning`.
"""
