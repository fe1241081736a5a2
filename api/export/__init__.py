"""`Recording.export`: a recording as a browser module, whose runtime is in `web/`.

`plans` makes the library's calls again for each of the `targets`, on a `planner`. `half_check` guards the use of `f16`.
`bundle` builds the manifest from `steps`, `shaders`, `messages` and `ports`, and `output_folder` writes it. Liveness
analysis, in `buffer_usage` and `write_coverage`, finds the bytes that must be saved as weights.
"""
