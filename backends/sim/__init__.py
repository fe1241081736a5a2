"""The simulator: a NumPy interpreter of the IR that checks for races.

- The device: `backend`, `driver`, `storage`, `sharing`, and `program`, which runs a launch a `batch` at a time.
- The interpreter: `routine` compiles statements to closures over `slots`. They come from `arithmetic`, `access`,
  `atomics`, `control`, `cooperation`, `matrices` and `debugger`.
- The checks: `sanitizer`, on `clock` and `shadow_memory`, and `watchdog`. `threads` and `element_names` word messages.
"""
