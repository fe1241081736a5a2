"""Just-in-time compilation: from `@kernel` to a launch.

- `kernels`: `Kernel` and `Launch`, with `grids` for their shapes and `argument_binding` for keywords and defaults.
- `specializations`: each kernel's cache, which tries its launchers in turn and compiles when none applies.
- `launcher`: the generated Python that launches one specialisation, after the checks that `guard_codegen` writes.
- `kernel_code`: a specialisation's IR and builds. `background_builds` and `build_queue`: those for a new size.
- `stored_compilations`, with `cache_keys` and `ir_codec`: what the disk cache keeps for the next process.
- `host_arrays` and `foreign_arguments`: NumPy's arrays, and other libraries', as arguments.
- `tensor_launcher` and `tensor_calls`: CUDA tensors, in place, in a launch and in a library call.
- `result_types`: what a function returns, for the library.
- `generated_source`: `Kernel.source`.
- `autotuner` and `autotune_timing`: choosing options by timing them.
"""
