"""Matrix multiplication, with kernels for large matrices, for skinny ones and for CPUs."""
