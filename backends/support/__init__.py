"""What the hardware drivers share.

- Commands: `submission` (batching), `waiting`, `emulated_replay`, `paced_replay`, `timer_pool`.
- Memory: `staging` (transfers), `memory_budget`, `deferred_release`, `cuda` (exchange with other libraries).
"""
