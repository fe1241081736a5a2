"""Command hooks for users: `recording` captures commands for replay, like a CUDA graph, and `profiling` times them."""
