"""Command graphs: commands that are captured as they run, to be issued again, like CUDA graphs.

- `command_graph`: the capture
- `rebindable_graph`: its replay on other arrays, for the library's call cache
- `recording`: `record`, for users. `pooled_recording` is one whose temporaries share memory.
- `predication`: commands that the device can skip, for `replay_while`
- `call_log`, `snapshots`: the library calls behind the commands, which an export plans again
"""
