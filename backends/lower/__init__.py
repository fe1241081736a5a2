"""IR-to-IR passes that leave only what a target can spell.

- Tools: `rewrite` (the base of every pass), `queries`, `words`. `limits` refuses what a device can't run.
- The launch: `grid` and `ids` on the device, `dispatch` on the host, `params`.
- Errors and `print`: `loop_exit_on_error`, `error_buffer`.
- Memory, in order: `predication`, `split_accesses`, `atomics`, `bindings`. And `subgroups`.
"""
