"""The front end: turns a Python function into IR by partial evaluation.

It interprets the function's syntax tree. What is known at compile time is computed on the spot, and the rest appends
statements to the IR. That one idea gives generics, functions as arguments, pruned branches and unrolling.

How a function becomes IR:

1. `entry` starts a compilation, whose state is a `context`. `source` finds the function's syntax tree (`from_text`
   supplies one for a string), and `syntax` finds the names that it binds.
2. `parameters` turns the arguments into `values`, as their `annotations` ask. `captures` does the same for globals and
   closure variables, and `buffers` for arrays. Each read from the host adds to the `guards` that later launches check.
3. `inlining` evaluates the body, and in turn that of every function that it calls:
   - Statements: `statements`, `variables`, `patterns`, `loops` and `ranges`. `control_flow` evaluates both sides of a
     branch, `joins` merges variables where paths meet, and `jumps` turns early exits into structured control flow.
   - Expressions: `expressions`, `operators`, `comparisons`, `complex_numbers`, `iteration` and `messages`.
     `conversions` has the rules for types, `weak` Python numbers that are known only at run time, `defaults` the types
     that those take alone, `enums` enumerations, and `tiles` the tiles of `shoal.matrix`.
   - Calls: `calls`, `methods` and `constructors`. The functions that the compiler knows are in `dsl/builtins/`.
   - Subscripts and attributes: `lvalues`, `attributes`, `indexing` and `slices`. `memory` emits the loads and stores.
4. `widening` recomputes in 64 bits the Python numbers that met a 64-bit type, and `dsl/analysis/` checks the result.

`grid_stride` wraps the body of a launch that is sized on the device.

Beside these, `size_limits` bounds the compile-time values that a program can build. Guards name what they check by
`access_paths`, and `fingerprints` and `guard_templates` carry them across processes. `reachability` finds what a
function can read without compiling it.
"""
