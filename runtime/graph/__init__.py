"""`command_graph` captures commands for replay, like a CUDA graph; `recording` is for users."""
