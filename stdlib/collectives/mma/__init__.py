"""Matrix multiply-accumulate (MMA) on a group's tiles, under `matmul` and `shoal.matrix`.

`layouts` says where operands and accumulators lie, `tile_loads` brings operands into shared memory, and `accumulators`
multiplies them by `ptx_mma`, `warpgroup_mma`, `cooperative_matrix` or `simt`.
"""
