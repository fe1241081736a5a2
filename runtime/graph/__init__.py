"""`command_graph` captures commands for replay, like a CUDA graph; `recording` and `profiling` are for users."""
