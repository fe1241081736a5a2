"""Kernel code that the threads of a subgroup or a group run together, like CUB's warp and block primitives.

- `tile_load`: vector loads, in the striped arrangement.
- `reduce_scan`, `all_reduce`: reductions and scans of one value for each thread.
- `span_reduce`, `compensated_sum`: reductions of consecutive elements in memory.
- `group_merge_sort`, `merge_path`, `merge_segments`, `radix_digits`, `tile_policy`: the parts of the sorts.
- `mma`: matrix multiply-accumulate on a group's tiles. `matrix_tiles`: the tile type of `shoal.matrix`.
"""
